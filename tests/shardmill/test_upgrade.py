"""A later release is played by adding an option, a column or a migration to today's."""

import dataclasses
import json
import shutil

import pyarrow as pa
import pytest
from helpers import ROOT, put

from shardmill import ShardmillError
from shardmill.format import index, manifest, upgrade
from shardmill.format.manifest import Dataset, Manifest
from shardmill.images.options import ImageOptions
from shardmill.options import option, switch
from trainer.options import TrainOptions
from trainer.run import runs

DATASET, RUN = ROOT / "tests/released/format-1", ROOT / "tests/released/format-1-killed-run"


def with_new_option(kind):
    field = ("sharpen", bool, option(True, switch, ""))
    return dataclasses.make_dataclass(kind.__name__, [field], bases=(kind,), frozen=True)


def test_an_older_dataset_gets_a_new_option(monkeypatch):
    monkeypatch.setattr(manifest, "ImageOptions", with_new_option(ImageOptions))
    assert Dataset.open(DATASET).manifest.options["sharpen"] is True


def test_an_older_index_gets_new_columns(monkeypatch):
    monkeypatch.setattr(index, "SCHEMA", pa.schema([*index.SCHEMA, ("note", pa.string()), ("rank", pa.int64())]))
    rows = pa.concat_tables(index.records(Dataset.open(DATASET), ["label", "note", "rank"])).to_pylist()
    assert len(rows) == 20 and {"label": "cat", "note": "", "rank": 0} in rows


def test_an_older_run_has_the_options_of_the_same_command_today(monkeypatch):
    later = with_new_option(TrainOptions)
    monkeypatch.setattr("trainer.run.upgrade.TrainOptions", later)
    assert runs.Run(RUN).record.options == dataclasses.asdict(later(preset="quick", steps=30, batch_size=8))


def test_a_field_that_a_later_release_added_is_passed_over():
    fields = json.loads((DATASET / "manifest.json").read_text()) | {"novelty": 1}
    assert Manifest.from_json(json.dumps(fields).encode(), "") == Dataset.open(DATASET).manifest


@pytest.mark.parametrize("stored, steps", [(1, "ab"), (2, "b"), (3, "")])
def test_migrations_run_in_order_from_the_stored_version(stored, steps):
    later = upgrade.Format((lambda old: {"steps": old["steps"] + "a"}, lambda old: {"steps": old["steps"] + "b"}))
    assert later.upgraded({"format_version": stored, "steps": ""}, "") == {"format_version": 3, "steps": steps}


@pytest.mark.parametrize(
    "folder, name, read", [(DATASET, "manifest.json", Dataset.open), (RUN, "run.json", lambda at: runs.Run(at).record)]
)
def test_a_newer_format_is_refused(out, folder, name, read):
    shutil.copytree(folder, out)
    put(out / name, json.dumps(json.loads((out / name).read_text()) | {"format_version": 99}))
    with pytest.raises(ShardmillError, match="format version 99.*Upgrade Shardmill"):
        read(out)
