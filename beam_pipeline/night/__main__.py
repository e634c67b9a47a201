"""What `deploy/night.sh INPUT WORKSPACE [STEP]` runs. It takes its options from the environment, and prints all."""

import os
import sys

from beam_pipeline.night import options, steps
from beam_pipeline.night.history import Outcome
from beam_pipeline.night.workspace import Workspace
from shardmill.cli import exit_status
from shardmill.errors import UsageError
from shardmill.options import non_negative_number, parsed

NOTHING_NEW = 99  # Airflow skips the later tasks on this status.


def main(input: str, folder: str, step: str = "") -> int:
    """Runs a night or one of its steps, and returns the exit status."""
    if step not in ("", *steps.STEPS):
        raise UsageError(f"There is no step {step!r}. The steps are {', '.join(steps.STEPS)}.")
    wanted = options.NightOptions(
        [input],
        build_flags=(os.environ.get("BUILD_FLAGS") or f"--size={options.DEFAULT_SIZE}").split(),
        train_flags=(os.environ.get("TRAIN_FLAGS") or f"--model={options.DEFAULT_MODEL}").split(),
        max_drop=parsed("max_drop", os.environ.get("MAX_DROP") or options.DEFAULT_MAX_DROP, non_negative_number),
        is_shown=True,
    )
    record = steps.run(Workspace(folder), wanted, step or None)
    return NOTHING_NEW if (step, record.outcome) == ("build", Outcome.UNCHANGED) else record.exit_status


if __name__ == "__main__":
    sys.exit(exit_status(lambda: main(*sys.argv[1:4]), ends_process=True))
