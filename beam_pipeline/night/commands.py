"""Runs the two programs' commands for a night, each as a process of its own."""

import dataclasses
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import IO

from shardmill.cli import HINT, NEXT
from shardmill.errors import ShardmillError, UsageError

_LINES_OF_A_CRASH = 10


@dataclasses.dataclass(frozen=True)
class Commands:
    """All that a command prints goes to the `log`, and with `is_shown` to stdout too."""

    log: IO[str]
    lock: int  # A command inherits it. So if only the night is killed, no other starts until the command has ended.
    is_shown: bool

    def run(self, *words: object, also_fine: int = 0) -> list[str]:
        """Runs a package with these arguments, and returns the lines that it printed. Raises if it fails."""
        status, lines = self.start_and_wait([str(word) for word in words])
        if status in (0, also_fine):
            return lines
        start = next((place for place, line in enumerate(lines) if line.startswith("error: ")), None)
        cause = "\n".join(lines[start:] if start is not None else lines[-_LINES_OF_A_CRASH:]).removeprefix("error: ")
        ending = "was killed, perhaps for lack of memory" if status < 0 else "failed"
        raise (UsageError if status == 2 else ShardmillError)(f"`{words[1]}` {ending}. {cause}")

    def start_and_wait(self, words: Sequence[str]) -> tuple[int, list[str]]:
        """Returns a command's exit status and its lines."""
        lines = []
        with subprocess.Popen(
            [sys.executable, "-u", "-m", *words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[self.lock],
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    lines.append(line.rstrip("\n"))
                    self.say(lines[-1], is_for_people=not lines[-1].startswith(('{"', HINT, NEXT)))
            except BaseException:
                process.terminate()
                process.communicate()
                raise
        return process.returncode, lines

    def say(self, line: str, is_for_people: bool = True) -> None:
        """Adds a line to the log. JSON and the hints of a step go only there."""
        print(line, file=self.log, flush=True)
        if self.is_shown and is_for_people:
            print(line, flush=True)
