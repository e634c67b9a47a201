"""Stops a build that read too little to be worth publishing."""

from beam_pipeline import rows
from beam_pipeline.ingest import Ingested
from beam_pipeline.job import Job
from beam_pipeline.staging import EXAMPLES, Part
from shardmill.errors import ShardmillError
from shardmill.text import printable


def admit(job: Job, ingested: list[Ingested]) -> list[Part]:
    parts = [part for unit in ingested for part in unit.parts]
    accepted, rejected = (sum(part.count(status) for part in parts) for status in (rows.PRESENT, rows.REJECTED))
    if not accepted and not rejected:
        raise ShardmillError(f"{job.source.root} holds nothing to build from. Check --input. Nothing was published.")
    if not accepted or rejected > job.options.rejects_allowed(accepted + rejected):
        examples = sorted(example for part in parts for example in part.rejects)[:EXAMPLES]
        raise ShardmillError(
            f"{rejected:,} of {accepted + rejected:,} inputs were rejected"
            + (f", which is more than --max_rejected={job.options.max_rejected}" if accepted else "")
            + ". Nothing was published. For example:\n"
            + "".join(f"  {printable(source)}: {printable(reason)}\n" for source, reason in examples)
            + ("Fix them, or raise --max_rejected." if accepted else "Fix them and build again.")
        )
    if job.previous and accepted * 2 < job.previous.records and not job.options.force:
        raise ShardmillError(
            f"This build has {accepted:,} records and version {job.previous.version} has {job.previous.records:,}. "
            f"Is all of {job.source.root} there, and its disk mounted? If the loss is meant, add --force. "
            "Nothing was published."
        )
    return parts
