"""How both command lines parse flags and end."""

import argparse
import io
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from shardmill.errors import ShardmillError, UsageError, suggestion
from shardmill.options import switch

INTERRUPTED = 130


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._switches: set[str] = set()

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def add_switch(self, flag: str, help: str) -> None:
        """A switch that also takes `=true`, which is all that a Flex Template can pass."""
        self.add_argument(flag, nargs="?", const=True, default=False, type=switch, metavar="true", help=help)
        self._switches.add(flag)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """argparse would take the DIR of `verify --json DIR` for the switch's value."""
        words = list(sys.argv[1:] if args is None else args)
        for place, (word, following) in enumerate(itertools.pairwise(words)):
            if word in self._switches and following.lower() not in ("true", "false"):
                words[place] = f"{word}=true"
        return super().parse_known_args(words, namespace)


def refuse_unknown(words: list[str], known: Iterable[str]) -> None:
    """Fails on the first word that no parser took. `known` holds option names without dashes."""
    if words:
        word = words[0].partition("=")[0]
        raise UsageError(f"Unknown argument {word}.{suggestion(word, (f'--{name}' for name in known))}")


def exit_status(command: Callable[[], int]) -> int:
    """Runs a command, and turns the failures that users can act on into a message and a status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may lack a label's letters.
    # Schedulers stop a job with SIGTERM, which should clean up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return command()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ShardmillError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to try again.", file=sys.stderr)
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)
