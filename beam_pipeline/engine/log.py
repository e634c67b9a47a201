"""Shows or hides what Beam and other libraries report while a command runs."""

import contextlib
import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def to_stderr(shown: bool) -> Iterator[None]:
    """Sends the log to stderr, or hides it and the warnings of libraries. Both are as before when the block ends."""
    root, handler = logging.getLogger(), logging.StreamHandler()
    level, hidden_up_to = root.level, root.manager.disable
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            if not shown:
                logging.disable(logging.CRITICAL)
                warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(hidden_up_to)
        root.setLevel(level)
        root.removeHandler(handler)


def silence_runner() -> None:
    """Hides, for the rest of the process, what a portable runner's threads print and what it logs at exit.

    They print a traceback for each error that the command reports anyway, and one for each connection that closes.
    """
    logging.disable(logging.CRITICAL)
    sys.stderr = _MainThreadOnly(sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)


class _MainThreadOnly(io.TextIOWrapper):
    def write(self, text: str) -> int:
        return super().write(text) if threading.current_thread() is threading.main_thread() else len(text)
