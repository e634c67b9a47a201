"""Runs the command line, and signals itself just before its Nth change to the output: faulty_build.py SIGNAL N ..."""

import os
import signal
import sys

from beam_pipeline.cli import main

name, left = sys.argv[1], int(sys.argv[2])


def count_down(event, arguments):
    global left
    if event in ("os.rename", "os.link", "os.rmdir") and str(arguments[0]).startswith(sys.argv[-1]):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.Signals[name])


signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit it as ignored.
sys.addaudithook(count_down)
del sys.argv[1:3]
sys.exit(main())
