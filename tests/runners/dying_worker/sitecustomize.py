"""Kills the first worker that opens a file from within the module that the link $KILL_IN names."""

import contextlib
import os
import signal
import sys
import traceback


def die_once(event, arguments):
    if event == "open" and ".staging-" in str(arguments[0]):
        with contextlib.suppress(FileNotFoundError):
            module = os.readlink(os.environ["KILL_IN"])
            if any(frame.f_globals["__name__"] == module for frame, _ in traceback.walk_stack(None)):
                os.unlink(os.environ["KILL_IN"])
                os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(die_once)
