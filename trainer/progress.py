"""Shows that work goes on: a bar on a terminal or in a notebook, and otherwise a plain line now and then."""

import sys
import threading
import time

from tqdm import tqdm

QUIET_SECONDS = 20.0


def say(text: str) -> None:
    """Prints a line of progress, above the bar if there is one."""
    tqdm.write(text, file=sys.stderr)
    sys.stderr.flush()


class Progress:
    """Use it in a `with` block. Work of unknown length has no `total`."""

    def __init__(self, doing: str, total: int = 0, done: int = 0, unit: str = "images") -> None:
        self._doing, self._total, self._done, self._unit = doing, total, done, unit
        self._began = self._last_line = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._ended = threading.Event()
        is_shown = sys.stderr.isatty() or "ipykernel" in sys.modules
        layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} {unit}, {remaining} left" if total else "{desc}: {elapsed}"
        self._bar = tqdm(
            desc=doing, total=total, initial=done, unit=unit, bar_format=layout, leave=False, disable=not is_shown
        )
        self._clock = threading.Thread(target=self._keep_talking, daemon=True)

    def __enter__(self) -> "Progress":
        self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._clock.join()
        self._bar.close()

    def advance(self, count: int) -> None:
        """Counts work that is done."""
        self._done += count
        if self._first is None:  # It included compiling, so it says nothing about the time left.
            self._first = time.monotonic(), self._done
            self._bar.n = self._bar.last_print_n = self._bar.initial = self._done
            self._bar.start_t = self._bar.last_print_t = time.time()
        else:
            self._bar.update(count)

    def say(self, text: str) -> None:
        """Prints a line, which puts off the next plain one."""
        self._last_line = time.monotonic()
        say(text)

    def _keep_talking(self) -> None:
        """Runs in a thread, since one step of a large model can take a minute."""
        while not self._ended.wait(min(1.0, QUIET_SECONDS)):
            if not self._bar.disable:
                self._bar.refresh()
            elif time.monotonic() - self._last_line >= QUIET_SECONDS:
                self.say(self._line())

    def _line(self) -> str:
        now = time.monotonic()
        parts = [f"{self._done:,} of {self._total:,} {self._unit}"] if self._total else []
        parts.append(f"{now - self._began:.0f} s so far")
        if self._first and self._done > self._first[1]:
            left = (self._total - self._done) * (now - self._first[0]) / (self._done - self._first[1])
            parts.append(f"about {tqdm.format_interval(left)} left")
        return f"{self._doing}: {', '.join(parts)}"
