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
    words = [piece for word in beam_args for piece in word.split("=", 1)]
    named = [value for flag, value in itertools.pairwise(words) if flag == "--runner"] or ["direct"]
    return _BY_NAME.get(named[-1].rpartition(".")[2].lower().removesuffix("runner"), RunnerKind.OTHER)
