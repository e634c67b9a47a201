"""Makes what was written the current version. Doing it twice is harmless."""

import dataclasses
import datetime
import hashlib
import logging

import msgspec

from beam_pipeline import up_to_date
from beam_pipeline.dataset import stamps, versions
from beam_pipeline.job import Job
from beam_pipeline.sources.recipe import recipe_file
from beam_pipeline.steps.plan import sketch_files
from beam_pipeline.steps.plan.statistics import commonest
from beam_pipeline.steps.plan.version_plan import VersionPlan
from beam_pipeline.steps.publish import checks, correction_notes, leaks, reader_metadata, report, unused_files
from beam_pipeline.steps.reconcile import corrections
from beam_pipeline.steps.reconcile.correction_matching import Outcome
from beam_pipeline.steps.write.shards import Written, WrittenIndex, WrittenShard
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import stored_corrections, upgrade
from shardmill.format.index import Conflict, Flag
from shardmill.format.inventory import Inventory
from shardmill.format.manifest import MANIFEST, Dataset, Listing, Manifest, SourceInfo, Split
from shardmill.targets.annotated import Repair
from shardmill.text import abbreviate, csv_text

CHANGES = ("added", "changed", "renamed", "removed", "unchanged")
_MOST_SHAPES = 100
_LOG = logging.getLogger(__name__)


def publish(job: Job, results: list[Written]) -> list[str]:
    """Returns the folder of the version that is now current."""
    (plan,) = (item for item in results if isinstance(item, VersionPlan))
    written = [item for item in results if not isinstance(item, VersionPlan)]
    _LOG.info("Write: %d files are ready.", len(written))
    version = job.claim.version if plan.is_new else job.claim.after
    if plan.is_new and not _is_published(job):
        try:
            with versions.finishing(job.claim):
                _publish(job, plan, written)
        except (OSError, ShardmillError):
            if not _is_published(job):  # Otherwise the runner ran this step twice, and the other run got there first.
                raise
    if written and versions.is_held(job.claim):
        stamps.replace(job.output, job.build_id, [] if plan.is_new else [item.file for item in written])
    if plan.is_new:
        sketch_files.delete_earlier(job)
    elif job.previous:
        _note_unchanged(job, plan, job.previous)
    versions.release(job.claim)
    if job.options.keep and version:
        versions.prune(job.claim.root, version, job.options.keep)
    _LOG.info("Publish: version %s of %s is current.", version, job.output)
    return [job.path(f"v{version}")]


def _note_unchanged(job: Job, plan: VersionPlan, current: Manifest) -> None:
    """Ends a build that made no version. Its launcher, and any build that ends early, repeat the noted warnings."""
    inventory = unused_files.take_inventory(job, plan.stats)
    new = (one for one in unused_files.warnings(inventory, job.source, job.options) if one not in current.warnings)
    listing = _listing(job, plan, inventory) or Listing(paths=[], hash="")  # This matches no input.
    stamps.note_listing(job.output, current, msgspec.structs.replace(listing, warnings=[*job.warnings, *new]))
    if not storage.at(job.output).stat(path := job.path(f"v{current.version}/{recipe_file.NAME}")):
        storage.write(path, job.recipe.as_yaml().encode())  # The version is from before recipes.


def _is_published(job: Job) -> bool:
    """Whether this build has published. A released claim leaves a manifest behind only if it has."""
    folder = job.claim.root if versions.is_held(job.claim) else job.claim.folder
    present = storage.at(folder).stat(storage.join(folder, MANIFEST))
    return present is not None and job.claim.made(Dataset.open(folder).manifest)


def _publish(job: Job, plan: VersionPlan, written: list[WrittenShard | WrittenIndex]) -> None:
    store, current = storage.at(job.claim.root), job.path(MANIFEST)
    replaced = store.read_if_present(current)
    if (Manifest.from_json(replaced, current).version if replaced else None) != job.claim.after:
        raise _overtaken(job)
    if not versions.is_held(job.claim):
        raise ShardmillError(f"{job.claim.folder} was cleared while this build ran. Run the build again.")

    shards = sorted((item for item in written if isinstance(item, WrittenShard)), key=lambda item: item.shard.path)
    parts = sorted((item for item in written if isinstance(item, WrittenIndex)), key=lambda item: item.name)
    index = {f"v{job.claim.version}/index/part-{number:05}.parquet": part.file for number, part in enumerate(parts)}
    sketches = sketch_files.to_publish(job)
    files = index | {item.shard.path: item.file for item in shards} | {path: one.path for path, one in sketches.items()}
    list(store.each(lambda path: store.link(files[path], job.path(path)), files))

    outcome = correction_notes.completed(job, plan.stats.input_labels, corrections.read_outcome(job))
    manifest = _manifest(job, plan, shards, list(index), outcome)
    if job.finds_near_duplicates and all(one.is_complete for one in sketches.values()):
        sizes = {path: one.entries * sketch_files.ENTRY.itemsize for path, one in sketches.items()}
        manifest = dataclasses.replace(manifest, sketches=sizes)
    thumbnails = {order: uri for item in shards for order, uri in item.thumbnails.items()}
    entries = outcome.in_use
    own_files = {
        "rejected.csv": csv_text([("source", "reason"), *plan.stats.rejects]).encode(),
        recipe_file.NAME: job.recipe.as_yaml().encode(),
        "report.html": report.page(manifest, plan.stats, thumbnails, entries),
        **({stored_corrections.NAME: stored_corrections.content(entries)} if entries else {}),
        **reader_metadata.files(manifest),
        MANIFEST: manifest.to_json(),
    }
    for name, data in own_files.items():
        storage.write(storage.join(job.claim.folder, name), data)
    if not store.compare_and_swap(current, replaced, own_files[MANIFEST]):
        raise _overtaken(job)


def _overtaken(job: Job) -> ShardmillError:
    return ShardmillError(
        f"Another build published to {job.claim.root} while this one ran, so this one published nothing. "
        "Run it again if its input differs."
    )


def _manifest(job: Job, plan: VersionPlan, shards: list[WrittenShard], index: list[str], outcome: Outcome) -> Manifest:
    stats, splits = plan.stats, {}
    for name in plan.splits:
        own = [item.shard for item in shards if item.split == name]
        classes = {label: stats.classes[name][label] if own else 0 for label in plan.labels}
        splits[name] = Split(sum(shard.records for shard in own), stats.split_bytes[name], classes, own)
    content = [(item.split, item.shard.fingerprint) for item in shards]
    found_leaks, inventory = leaks.find_leaks(job, stats), unused_files.take_inventory(job, stats)
    changes = {change: stats.changes[change] for change in CHANGES}
    # A record is also removed when its file is still there, and has been dropped or rejected.
    carried_over = sum(changes[change] for change in ("changed", "renamed", "unchanged"))
    changes["removed"] = max(0, (job.previous.records if job.previous else 0) - carried_over)
    return Manifest(
        version=job.claim.version,
        build_id=job.claim.build_id,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        fingerprint=hashlib.sha256(repr(content).encode()).hexdigest(),
        rows_hash=plan.rows_hash,
        compression=job.options.compression,
        labels=plan.labels,
        splits=splits,
        schema=job.source.schema,
        columns=job.source.columns,
        encodings=dict(sorted(stats.encodings.items())),
        shapes=commonest(stats.shapes, _MOST_SHAPES),
        shape_range=dict(zip(("min", "max"), stats.extremes, strict=False)),
        options=job.options.recorded(),
        source=msgspec.to_builtins(_source_info(job, plan, inventory)),
        index=index,
        rejected=stats.rejected,
        passed_over=inventory.passed_over(),
        inventory=inventory,
        changes=changes,
        conflicts=stats.counts(sorted(Conflict.__members__)),
        warnings=[
            *job.warnings,
            *(leak.message for leak in found_leaks),
            *outcome.warnings,
            *checks.warnings(plan, job.options),
            *unused_files.warnings(inventory, job.source, job.options),
        ],
        notes=[*job.notes, *outcome.notes, *_emptied_classes(job, plan)],
        leaks=found_leaks,
        groups={name: stats.groups[name] for name in plan.splits if job.is_grouped},
        flagged=stats.counts(Flag.__members__),
        dropped=dict(+stats.dropped),
        relabelled=stats.relabelled,
        searched_for_near_duplicates=job.finds_near_duplicates,
        target=plan.target.name,
        histograms=plan.target.histograms(stats.target_counts),
        repairs=stats.counts(Repair.__members__),
        format_version=upgrade.DATASET.version,
    )


def _listing(job: Job, plan: VersionPlan, inventory: Inventory) -> Listing | None:
    """Returns the listing by which a later build may end early, if there is one."""
    return None if plan.stats.unwatched else up_to_date.listing_to_keep(job, inventory.found)


def _source_info(job: Job, plan: VersionPlan, inventory: Inventory) -> SourceInfo:
    recorded, by_input = job.recorded_input(), plan.stats.by_input
    return SourceInfo(
        **msgspec.structs.asdict(recorded),
        split=job.split,
        grouped=job.is_grouped,
        corrections=job.corrections_fingerprint,
        listing=_listing(job, plan, inventory),
        containers_to_list=sorted(plan.stats.origins_with_drops),
        unused_in_containers={
            name: found for name, found in unused_files.unused_by_origin(job, plan.stats).items() if name
        },
        without_own_split=plan.stats.without_own_split if job.split == "input" else 0,
        records={name: {split: by_input[name, split] for split in plan.splits} for name in recorded.inputs},
    )


def _emptied_classes(job: Job, plan: VersionPlan) -> list[str]:
    """Names the classes that have no records, but only in the first version in which they have none."""
    before, per_label = job.previous, plan.stats.per_label
    known = set(before.labels).difference(before.present_labels) if before else set()
    # A gap in the ids of masks is named by its number, and is no class.
    names = (label for label in plan.labels if plan.target.is_one_class or not label.isdigit())
    empty = [label for label in names if not per_label[label] and label not in known and job.source.has_labels]
    return [f"Classes that keep their ids but have no records: {abbreviate(empty)}."] if empty else []
