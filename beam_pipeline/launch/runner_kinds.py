"""Which kind of runner Beam's arguments ask for. This is known before Beam is loaded, and decided only here."""

import enum
import itertools


class RunnerKind(enum.Enum):
    """The runners that a launch treats differently."""

    LOCAL = enum.auto()  # Runs in this process, with our own pool of workers.
    DATAFLOW = enum.auto()  # The job outlives this process.
    OTHER = enum.auto()


_BY_NAME = {
    **dict.fromkeys(("direct", "fnapi", "switchingdirect"), RunnerKind.LOCAL),
    "dataflow": RunnerKind.DATAFLOW,
}


def runner_kind(beam_args: list[str]) -> RunnerKind:
    """Returns the kind of runner that Beam's arguments name.

    Beam takes a runner's name in any case, with or without `Runner`, or its class with the module's path.
    """
    name = (named_runners(beam_args) or ["direct"])[-1]
    return _BY_NAME.get(name.rpartition(".")[2].lower().removesuffix("runner"), RunnerKind.OTHER)


def named_runners(beam_args: list[str]) -> list[str]:
    """Returns each value of --runner."""
    words = [piece for word in beam_args for piece in word.split("=", 1)]
    return [value for flag, value in itertools.pairwise(words) if flag == "--runner"]
