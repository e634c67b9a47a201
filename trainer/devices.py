"""Chooses the CPU or the GPUs, and the precision that suits them."""

import contextlib
import dataclasses
import glob
import importlib.util
import os
import re
import sys
from typing import Any

import tensorflow as tf

from shardmill.errors import ShardmillError
from trainer import startup

_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


@dataclasses.dataclass(frozen=True)
class Devices:
    """Where and how training computes."""

    name: str
    strategy: tf.distribute.Strategy
    precision: str = "float32"  # Mixed precision is far slower on a CPU without the instructions for it.
    jit: bool = False

    def __post_init__(self) -> None:
        # Keras skips a step that overflows float16 only on a single device. On several, NaN reaches the weights.
        if self.precision == "mixed_float16" and self.strategy.num_replicas_in_sync > 1:
            object.__setattr__(self, "precision", "float32")

    @property
    def description(self) -> str:
        """The same in words."""
        replicas = self.strategy.num_replicas_in_sync
        return f"{self.name}, {self.precision}" + (f", {replicas} replicas" if replicas > 1 else "")

    @property
    def is_gpu(self) -> bool:
        """Whether the work is done on one or more GPUs."""
        return self.name != "CPU"

    def in_use(self) -> contextlib.AbstractContextManager[object]:
        """Keeps work on the CPU if that was asked for. Hiding the GPUs would outlast the call."""
        return (
            tf.device("/CPU:0")
            if not self.is_gpu and tf.config.list_logical_devices("GPU")
            else contextlib.nullcontext()
        )


def choose(wanted: str) -> Devices:
    """Returns the devices for auto, cpu or gpu.

    A program that has used TensorFlow already keeps its own settings of the GPUs.
    """
    gpus = tf.config.get_visible_devices("GPU")
    with contextlib.suppress(RuntimeError, ValueError):  # The GPUs are in use, or have a memory limit.
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    if gpus and wanted != "cpu":
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        capability = min(detail.get("compute_capability", (0, 0)) for detail in details)
        precision = "mixed_bfloat16" if capability >= (8, 0) else "mixed_float16" if capability >= (7, 0) else "float32"
        names = ", ".join(detail.get("device_name", "unnamed") for detail in details)
        built_for = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", [])
        if warning := unsupported(details, built_for):
            print(f"Warning: {warning}", file=sys.stderr)
        # XLA cannot compile the exchange of gradients between GPUs.
        strategy = _strategy("GPU")
        return Devices(f"GPU ({names})", strategy, precision, jit=strategy.num_replicas_in_sync == 1)
    if wanted == "gpu":
        raise ShardmillError(f"--device=gpu, but TensorFlow sees no GPU. {_why_unseen()}")
    if wanted == "auto" and has_nvidia_card():
        print(
            f"Warning: this machine has an NVIDIA card, but TensorFlow cannot see it. {_why_unseen()}", file=sys.stderr
        )
    return Devices("CPU", _strategy("CPU"))


def unsupported(details: list[dict[str, Any]], built_for: list[str]) -> str | None:
    """Says so if a card's generation is not among those that TensorFlow was built for, which are named as sm_90."""
    generations = [int(re.sub(r"\D", "", name)) // 10 for name in built_for]
    for detail in details if generations else ():
        major, minor = detail.get("compute_capability", (max(generations), 0))
        if not min(generations) <= major <= max(generations):
            return (
                f"TensorFlow {tf.__version__} was not built for the {detail.get('device_name', 'card')} (compute "
                f"capability {major}.{minor}). It may compile for half an hour, or fail. If so, give --device=cpu."
            )
    return None


def _strategy(kind: str) -> tf.distribute.Strategy:
    names = [device.name for device in tf.config.list_logical_devices(kind)]
    return tf.distribute.MirroredStrategy(names) if len(names) > 1 else tf.distribute.get_strategy()


def _has_driver() -> bool:
    return any(map(os.path.exists, ("/proc/driver/nvidia/version", "/usr/lib/wsl/lib/libcuda.so.1")))


def has_nvidia_card() -> bool:
    """Whether the machine has one, even if TensorFlow cannot see it."""

    def starts(device: str, file: str, text: str) -> bool:
        with open(f"{device}/{file}") as attribute:
            return attribute.read().startswith(text)

    devices = glob.glob("/sys/bus/pci/devices/*")
    return _has_driver() or any(
        starts(at, "vendor", _NVIDIA_VENDOR) and starts(at, "class", _DISPLAY_CLASS) for at in devices
    )


def _why_unseen() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it: unset that."
    if not has_nvidia_card():
        return "No NVIDIA card was found. In a container, start it with --gpus=all."
    if not _has_driver():
        return "NVIDIA's driver is not loaded: install it, and check with nvidia-smi."
    if not importlib.util.find_spec("nvidia"):
        return 'The CUDA libraries are missing. In the checkout, run: pip install ".[gpu]"'
    if not startup.preload_cusolver():
        return "TensorFlow was imported before cuSOLVER was loaded. Put `from trainer import train` above that import."
    return "The driver may be too old for these CUDA libraries. --verbose shows which one fails to load."
