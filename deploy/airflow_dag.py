"""The steps of night.sh as an Airflow 3 DAG. Copy it into your DAGs folder, and set the Variables that it names.

Airflow needs an environment of its own, so each task runs Shardmill in the checkout's `.venv`.
"""

import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

# Values reach the script through the environment, so that the shell never reads them as commands.
SETTINGS = {
    "CHECKOUT": "{{ var.value.shardmill_checkout }}",
    "INPUT": "{{ var.value.shardmill_input }}",
    "WORKSPACE": "{{ var.value.shardmill_workspace }}",
    "BUILD_FLAGS": "{{ var.value.get('shardmill_build_flags', '') }}",
    "TRAIN_FLAGS": "{{ var.value.get('shardmill_train_flags', '') }}",
    "MAX_DROP": "{{ var.value.get('shardmill_max_drop', '') }}",
}

with DAG(
    "shardmill_night", schedule="0 2 * * *", start_date=datetime.datetime(2026, 1, 1), catchup=False, max_active_runs=1
):
    chain(
        *(
            BashOperator(
                task_id=step,
                bash_command=f'"$CHECKOUT/deploy/night.sh" "$INPUT" "$WORKSPACE" {step}',
                env=SETTINGS,
                append_env=True,
            )
            for step in ("build", "train", "gate", "export")
        )
    )
