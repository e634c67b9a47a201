"""What the last version knows about one input."""

import dataclasses
from collections.abc import Mapping

import msgspec

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.staging import rows
from shardmill.format import index, upgrade
from shardmill.format.manifest import Dataset, InputInfo, Manifest


@dataclasses.dataclass(frozen=True)
class LastVersion:
    """The default stands for a first build."""

    spec: InputSpec = InputSpec()
    label_method: str | None = None  # Of a folder, as --labels says it.
    split: str = ""
    labels: frozenset[str] = frozenset()
    dataset: Dataset | None = None
    prefix: str = ""  # What the names of this input's images begin with in the index.

    @classmethod
    def of_input(
        cls, dataset: Dataset | None, path: str | None, is_alone: bool, options: BuildOptions
    ) -> "LastVersion":
        """Finds an input in a version. One that stands alone may have moved, and others go by their path."""
        if dataset is None:
            return cls()
        manifest, info = dataset.manifest, dataset.manifest.source_info
        inputs = {f"{name}/": one for name, one in info.inputs.items()} or {"": info}
        for prefix, one in inputs.items():
            if one.path == path or (is_alone and not prefix):
                # Under another --image_root, the names in the index do not say where the images lie.
                names = dataset if manifest.options["image_root"] == options.image_root else None
                return cls(
                    stored_spec(manifest, one), one.labels, info.split, frozenset(manifest.labels), names, prefix
                )
        return cls()

    def has_name_collisions(self, tree: Tree, new_names: Mapping[str, str]) -> bool:
        """Whether looking for images elsewhere would give the label of one of the last version's to another file.

        `new_names` maps where the specification looks for an image to where it would be looked for instead. A file with
        the old one's size and stamp has only been moved.
        """
        changed = {self.prefix + old: new for old, new in new_names.items() if old != new}
        for path in self.dataset.manifest.index if self.dataset and changed else ():
            known = index.read(self.dataset.path(path), ["source", "size", "stamp"])  # type: ignore[union-attr]
            earlier = list(rows.tuples(rows.select(known, "source", *changed), "source", "size", "stamp"))
            files = tree.find([changed[source] for source, *_ in earlier])
            moved = {
                row[0]
                for row, file in zip(earlier, files, strict=True)
                if not file or file.stamp and file[1:3] == row[1:]
            }
            if any(source not in moved for source, *_ in earlier):
                return True
        return False


def stored_spec(manifest: Manifest, info: InputInfo) -> InputSpec:
    """Returns the specification of one of a version's inputs, whichever release stored it."""
    columns = [column.name for column in manifest.columns]
    fields = upgrade.input_spec(info.kind, info.spec, manifest.labels, columns, manifest.has_images)
    return msgspec.convert(fields, InputSpec)
