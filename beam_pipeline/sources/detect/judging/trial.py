"""What the checks are given."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.recipe.parts import Part


class Trial(NamedTuple):
    """A proposal, and the reader that has tried it on the sample."""

    sample: Sample
    parts: Sequence[Part]
    reader: Reader[Any]

    @property
    def is_label_guessed(self) -> bool:
        options = self.sample.options
        return (
            self.reader.has_labels and self.reader.target.is_one_class and not (options.labels or options.label_column)
        )

    @property
    def keeps_own_split(self) -> bool:
        return len(self.reader.subsets - {""}) > 1 and not self.sample.options.split
