"""A table that names each image and its mask, as a `metadata.jsonl` may."""

import dataclasses
from collections.abc import Iterator, Mapping

from beam_pipeline.sources import words
from beam_pipeline.sources.annotations import documents, masks
from beam_pipeline.sources.annotations.documents import Entry
from beam_pipeline.sources.annotations.reader import AnnotationSet, Pair
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.table import column_types, table_files
from beam_pipeline.sources.table.image_paths import PathPattern
from shardmill.images import image_names


@dataclasses.dataclass
class MaskTable(masks.MaskFiles, documents.DocumentReader):
    """The `documents` have the patterns that lead to the images, and `mask_patterns` those that lead to the masks."""

    columns: dict[str, tuple[str, str]]  # By table: that of the images, and that of the masks.
    mask_patterns: dict[str, list[PathPattern]]
    encoding: str

    title = "masks that a table names"

    @property
    def folders(self) -> list[str]:
        return [*super().folders, *(pattern.folder for name in self.documents for pattern in self.mask_patterns[name])]

    def entries(self, tree: Tree, document: str) -> Iterator[Entry]:
        return iter(())  # The table holds no annotation itself.

    def rows(self, tree: Tree, document: str) -> Iterator[tuple[str, str]]:
        """Yields the image and the mask of each row, as the table names them."""
        for chunk in table_files.read(tree, document, self.encoding):
            yield from zip(*(column_types.names_in(chunk, name) for name in self.columns[document]), strict=True)

    def pairs(self, tree: Tree, files: Mapping[str, File]) -> Iterator[Pair]:
        find = documents.file_finder(files)
        for document, patterns in self.documents.items():
            for image, mask in self.rows(tree, document):
                if found := find(mask, self.mask_patterns[document]):
                    yield Pair(
                        find(image, patterns) or f"{image} in {document}", files[found], words.subset_in_path(document)
                    )


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the tables with two columns of image files, one of which is named for masks."""
    tree, reader, found = scope.sample.tree, MaskTable({}, {}, {}, scope.sample.options.table_encoding), []
    for name, first in documents.tables(scope):
        starts = {
            one: column_types.names_in(first[:20], one)
            for one in first.column_names
            if column_types.is_text(first[one])
        }
        of_files = [
            one for one in starts if set(map(image_names.extension, starts[one])) & image_names.IMAGE_EXTENSIONS
        ]
        of_masks = [one for one in of_files if words.tokens(one) & masks.OF_MASKS]
        if len(of_masks) != 1 or len(of_files) != 2:
            continue
        reader.columns[name] = next(one for one in of_files if one not in of_masks), of_masks[0]
        mask_of = dict(reader.rows(tree, name))
        images = documents.located(scope, name, dict.fromkeys(mask_of, ""))
        located = documents.located(scope, name, dict.fromkeys(mask_of.values(), ""), may_keep=False)
        if images and located and images.sample[0].image != located.sample[0].image:
            reader.mask_patterns[name] = located.patterns
            pairs = zip(images.sample, located.sample, strict=False)  # Only the kind of mask is judged by them.
            found.append(images._replace(sample=[pair._replace(annotation=File(mask.image)) for pair, mask in pairs]))
    result = documents.chosen(found, reader)
    return result and masks.with_coding(scope, reader, result)
