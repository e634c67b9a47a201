"""All that only the runs of older releases need. shardmill/format/upgrade.py says how a format may change."""

from typing import Any

from shardmill.format import upgrade
from shardmill.images.options import ImageOptions
from trainer.options import TrainOptions
from trainer.run import splits

FORMAT = upgrade.Format((dict,))  # Version 2 only added the targets other than `class`.


def record_fields(stored: upgrade.Fields, path: str) -> upgrade.Fields:
    """Returns the fields of a `run.json` as today's release has them."""
    fields: upgrade.Fields = {"as_first_released": True} | FORMAT.upgraded(stored, path)
    return fields | {
        "options": upgrade.options(TrainOptions, fields["options"]),
        "recipe": {"keeps_loss": False, "activation": None} | fields["recipe"],
        "provenance": {"dataset": {name: fields[name] for name in ("version", "fingerprint")}}
        | fields.get("provenance", {}),
        "image_options": upgrade.options(ImageOptions, fields["image_options"]),
    }


def is_calibrated(record: Any) -> bool:
    """Whether the run is to be calibrated. One that the first release began ends as it would have then."""
    return not record.as_first_released


def unlearnt_labels(record: Any) -> list[str]:
    """Returns the classes that a run had no training records of, if its dataset is still there to say."""
    if not (dataset := record.own_version()):
        return []
    counts = dataset.split(splits.for_training(dataset.manifest)).classes
    return [label for label in record.labels if not counts[label]]


def architecture(record: Any, today: Any) -> Any:
    """Returns the architecture that an unfinished run's checkpoint fits."""
    from trainer.models import pretrained

    return _FirstReleaseBackbone() if record.as_first_released and today is pretrained else today


class _FirstReleaseBackbone:
    """It took a transformer at its own size, on unscaled pixels, and at the full learning rate."""

    def __init__(self) -> None:
        from trainer.models import pretrained

        self.recipe, self.compile = pretrained.recipe, pretrained.compile_as_given

    def network(self, recipe: Any, sample: Any) -> Any:
        import keras

        from trainer.models import backbones, pretrained

        pixels = keras.Input(tuple(recipe.task.shape))
        backbone, scaling = backbones.load(recipe.options.backbone)
        features = backbones.pooled(backbones.last_layer(backbone, pixels, *(scaling or (1.0, 0.0))))
        return pretrained.with_head(recipe, pixels, features)


def clusters(record: Any, sources: Any) -> Any:
    """Returns the cluster of each source in predictions that have none. Without the dataset, each stands alone."""
    import pyarrow.compute as pc

    from shardmill.format import index

    if not (dataset := record.own_version()):
        return sources
    rows = index.split_rows(dataset, None, ["source", "cluster"])
    return pc.coalesce(rows["cluster"].take(pc.index_in(sources, rows["source"].combine_chunks())), sources)
