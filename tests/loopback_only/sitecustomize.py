"""Loaded by every Python process of a test run: nothing may contact another machine or a metadata server."""

import gc
import sys

LOOPBACK = ("127.0.0.1", "localhost", "::1", b"127.0.0.1", b"localhost", None)


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        raise OSError(f"A test tried to reach {host}.")


sys.addaudithook(refuse_other_hosts)
gc.set_threshold(100_000)  # Loading TensorFlow and Beam makes many objects and little garbage.
