"""Makes Ctrl-C and SIGTERM end a command in the same way, wherever they land."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # Schedulers stop a job with SIGTERM.
_RETRY_SECONDS = 0.05


@contextlib.contextmanager
def as_keyboard_interrupt(ends_process: bool) -> Iterator[None]:
    """Once either signal has arrived, the block can end only in KeyboardInterrupt.

    Beam and compiled libraries wrap an exception that passes through them in one of their own, so the type of the
    exception does not tell. If the process ends after the block, signals stay ignored while Python shuts down.
    """
    arrived = False
    report_unraisable = sys.unraisablehook

    def interrupt(*_: object) -> None:
        nonlocal arrived
        arrived = True
        raise KeyboardInterrupt

    def try_again(unraisable: Any) -> None:
        """Raises the interrupt again if it landed in a finaliser, where Python prints and drops it."""
        if not arrived:
            report_unraisable(unraisable)
        elif unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGTERM]).start()

    # A shell starts its background jobs with Ctrl-C ignored, and they must stay so.
    before = {number: signal.getsignal(number) for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    sys.unraisablehook = try_again
    try:
        for number in before:
            signal.signal(number, interrupt)
        yield
    except Exception:
        if arrived:
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if ends_process else handler)
        sys.unraisablehook = report_unraisable


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Holds Ctrl-C back until the block ends. A process that starts inside the block never receives it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
