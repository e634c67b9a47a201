"""Loads TensorFlow quietly, with the settings that have to be made first."""

import contextlib
import ctypes
import functools
import importlib
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def load_tensorflow(verbose: bool) -> None:
    """Imports TensorFlow. It must be called before anything else does."""
    os.environ["KERAS_BACKEND"] = "tensorflow"  # These commands feed and export through TensorFlow.
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on processors without AVX-512, where it still trains half again as fast.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()
    preload_cusolver()
    if verbose:
        importlib.import_module("tensorflow")
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with native_log_hidden():
        importlib.import_module("tensorflow").config.list_physical_devices()


@contextlib.contextmanager
def native_log_hidden() -> Iterator[None]:
    """Hides what native code writes to stderr. TensorFlow writes its first lines before it reads its log level."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _keep_freed_memory() -> None:
    """Makes glibc keep freed memory. It would hand each step's tensors back, and fault them in again in the next."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@functools.cache
def preload_cusolver() -> bool:
    """Loads cuSOLVER. TensorFlow 2.21 does not search the folder in which pip puts it, and then lists no GPU.

    Returns whether this was done before TensorFlow was imported.
    """
    libraries = (path for folder in sys.path for path in Path(folder).glob("nvidia/cusolver/lib/libcusolver.so.*"))
    if library := next(libraries, None):
        with contextlib.suppress(OSError):  # `devices` explains a GPU that stays unseen.
            ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    return "tensorflow" not in sys.modules
