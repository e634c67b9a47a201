"""How both command lines parse flags and end."""

import argparse
import dataclasses
import functools
import io
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from shardmill import commands, interrupts
from shardmill.errors import ShardmillError, UsageError, suggestion
from shardmill.options import Options, parsed, switch

REFUSED, INTERRUPTED = 3, 130  # Exit statuses. The first is for a model that the gate does not pass.
# A line that begins so is advice for whoever typed the command. A night leaves it out.
HINT, NEXT = "Hint: ", "Next: "


class Parser(argparse.ArgumentParser):
    """Raises UsageError rather than exiting, and knows our switches and options."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._switches: set[str] = set()

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    @functools.cached_property
    def _verbs(self) -> Any:
        return self.add_subparsers(dest="command", required=True, metavar="VERB", prog=self.prog)

    def add_verb(self, name: str, note: str = "") -> "Parser":
        """Adds one of the verbs of `shardmill`, whose help begins with its examples."""
        summary, examples = commands.VERBS[name].summary, commands.examples(name)
        return self._verbs.add_parser(
            name,
            help=summary,
            usage=argparse.SUPPRESS,
            description="\n".join(["Examples:" if examples[1:] else "Example:", *examples, "", summary, note]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    @functools.cached_property
    def less_common(self) -> "argparse._ArgumentGroup":
        """The flags that the help lists last."""
        return self.add_argument_group("less common options")

    def add_switch(self, flag: str, help: str, group: "argparse._ArgumentGroup | None" = None) -> None:
        """Adds a switch that also takes `=true`, which is all that a Flex Template can pass."""
        checked = functools.partial(parsed, flag.removeprefix("--"), parse=switch)
        (group or self).add_argument(flag, nargs="?", const=True, type=checked, metavar="true", help=help)
        self._switches.add(flag)

    def add_options(self, options: type[Options]) -> None:
        """Adds a flag for each option. The values stay text here, and the options' class checks them."""
        for field in dataclasses.fields(options):
            group = self.less_common if field.metadata["rare"] else None
            text = field.metadata["help"].replace("%", "%%")
            if field.metadata["parse"] is switch:
                self.add_switch(f"--{field.name}", text, group)
            else:
                default = "" if field.default is None else f" (default: {field.default})".replace("%", "%%")
                (group or self).add_argument(
                    f"--{field.name}", help=text + default, action="append" if field.metadata["repeatable"] else "store"
                )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parses as argparse does, but never takes the DIR of `verify --json DIR` for the switch's value."""
        words = list(sys.argv[1:] if args is None else args)
        for place, (word, following) in enumerate(itertools.pairwise(words)):
            if word in self._switches and following.lower() not in ("true", "false"):
                words[place] = f"{word}=true"
        return super().parse_known_args(words, namespace)


def refuse_unknown(words: list[str], known: Iterable[str], otherwise: str = "") -> None:
    """Fails on the first word that no parser took. `known` holds option names without dashes.

    The message ends with the nearest of those, and with the text `otherwise`.
    """
    if words:
        word = words[0].partition("=")[0]
        flags = (f"--{name}" for name in known if name != "command")
        raise UsageError(f"Unknown argument {word}.{suggestion(word, flags)}{otherwise}")


def exit_status(command: Callable[[], int], ends_process: bool) -> int:
    """Runs a command, and turns the failures that users can act on into a message and a status.

    `ends_process` is true when the command is the whole program, and false when another program calls it.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may lack a label's letters.
    try:
        with interrupts.as_keyboard_interrupt(ends_process):
            return command()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ShardmillError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt as interrupt:
        advice = getattr(interrupt, "__notes__", ["Run the same command to try again."])
        print("Interrupted.", *advice, file=sys.stderr)
        exec("")  # An interrupt inside an `exec`, as in a dataclass, makes Python die by SIGINT until the next `exec`.
        return INTERRUPTED
