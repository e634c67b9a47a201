"""`shardmill night` as an Airflow 3 DAG. Copy it into your DAGs folder, and set the Variables that it names.

Airflow needs an environment of its own, so the task runs Shardmill in the checkout's `.venv`.
"""

import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

# Values reach the command through the environment, so that the shell never reads them as commands.
SETTINGS = {
    "CHECKOUT": "{{ var.value.shardmill_checkout }}",
    "INPUT": "{{ var.value.shardmill_input }}",
    "WORKSPACE": "{{ var.value.shardmill_workspace }}",
    "OPTIONS": "{{ var.value.get('shardmill_options', '') }}",  # Such as: --inbox=/data/inbox --keep=14
}
# The options are divided at spaces, and `set -f` keeps their words from being read as patterns.
COMMAND = """set -f
"$CHECKOUT/.venv/bin/shardmill" night --verbose --input="$INPUT" --workspace="$WORKSPACE" $OPTIONS"""

with DAG(
    "shardmill_night", schedule="0 2 * * *", start_date=datetime.datetime(2026, 1, 1), catchup=False, max_active_runs=1
):
    BashOperator(task_id="night", bash_command=COMMAND, env=SETTINGS, append_env=True)
