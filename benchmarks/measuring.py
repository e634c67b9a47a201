"""Times a whole process tree, and prints how a figure stands against its target."""

import contextlib
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float  # The resident memory of all its processes together, sampled ten times a second.
    own_cpu: float = 0  # That of the first process alone, when it was last sampled.


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _resident(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.Error):
        return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
    return 0


def measure(*words: object, program: str = sys.executable) -> Cost:
    """Runs Python, or another program, with these arguments."""
    began, cpu_before, peak, own_cpu = time.perf_counter(), _children_cpu(), 0, 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([program, *map(str, words)], stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, _resident(process))
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                own_cpu = sum(process.cpu_times()[:2])
                process.wait(0.1)
        wall = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, words))} failed:\n{log.read().decode()[-3000:]}")
    return Cost(wall, _children_cpu() - cpu_before, peak / 1e6, own_cpu)


def build_words(images: object, output: object, *flags: str) -> list[str]:
    return ["-m", "beam_pipeline", "build", f"--input={images}", f"--output={output}", "--split=70/30", *flags]


def build(images: object, output: object, *flags: str) -> Cost:
    return measure(*build_words(images, output, *flags))


def fresh_build(images: object, scratch: Path, *flags: str) -> Cost:
    shutil.rmtree(scratch / "dataset", ignore_errors=True)
    return build(images, scratch / "dataset", *flags)


def against(name: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    met = value >= at_least if at_least else value <= at_most
    print(f"  {name}: {value:.2f} (target {target}: {'met' if met else 'MISSED'})", flush=True)
