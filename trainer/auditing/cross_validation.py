"""`train --folds`: a score that rests on all the records of a small dataset, and not on its eval split alone."""

import itertools

import numpy as np
import pyarrow.compute as pc

from shardmill.errors import ShardmillError
from shardmill.format import index
from shardmill.format.manifest import Dataset
from trainer.auditing import out_of_fold
from trainer.devices import Devices
from trainer.input import truths
from trainer.run import runs


def cross_validate(run: runs.Run, dataset: Dataset, count: int, devices: Devices) -> None:
    """Trains the run's kind of model once for each fold, and stores the scores in the run. A test split is left out."""
    if (stored := run.cross_validation()) and stored.get("folds") == count:
        return
    rows = index.split_rows(dataset, None, [*out_of_fold.COLUMNS, "split"])
    rows, record, objective = rows.filter(pc.not_equal(rows["split"], "test")), run.record, run.objective()
    targets, scores = objective.targets(rows["label"]), []
    blocks = out_of_fold.predict(dataset, rows, record.train_options, record.shape, count, devices)
    for _, fold in itertools.groupby(blocks, lambda block: block.fold):
        places, answers = [], []
        for block in fold:
            records = truths.read(dataset, rows.take(block.rows), record.shape, record.fit)
            places.append(block.rows)
            answers.append(objective.judge(block.outputs, records)[0])
        scores.append(objective.value(targets[np.concatenate(places)], np.concatenate(answers)))
    if len(scores) < 2:
        raise ShardmillError(f"The groups of {dataset.folder} share their images, so it cannot be cut into folds.")
    found = {"metric": objective.metric, "folds": count, "examples": len(rows), "scores": scores}
    found |= {"mean": float(np.mean(scores)), "std": float(np.std(scores, ddof=1))}
    run.write_json(runs.CROSS_VALIDATION, found)
