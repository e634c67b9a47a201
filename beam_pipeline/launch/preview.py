"""`build --preview`: how the input would be read. It writes nothing, and does not load Beam."""

import dataclasses
import os
from typing import Any

from beam_pipeline.job import Request
from beam_pipeline.options import Flags
from beam_pipeline.sources import base
from beam_pipeline.sources.recipe.recipe_file import Recipe
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import InputRow, Status
from beam_pipeline.steps import ingest
from beam_pipeline.steps.plan.statistics import Statistics
from beam_pipeline.steps.plan.version_plan import VersionPlan
from beam_pipeline.steps.publish import checks, unused_files
from shardmill.errors import Rejected
from shardmill.format import inventory
from shardmill.format.inventory import Inventory
from shardmill.images import pictures
from shardmill.targets import TARGETS, AnnotatedTarget
from shardmill.text import printable

_EXAMPLES = 10


@dataclasses.dataclass(frozen=True)
class Preview:
    """The split of an example is empty where the build would choose it."""

    reading: str
    split: str
    notes: list[str]
    warnings: list[str]
    examples: list[dict[str, str]]
    recipe: Recipe

    def as_dict(self) -> dict[str, Any]:
        """Returns the result for programs."""
        return vars(self) | {"recipe": self.recipe.as_dict()}

    def as_text(self) -> str:
        """Returns the result as text for the terminal."""
        chosen = "all" if self.split == "none" else "split by the build"
        lines = [
            f"  {one['source']} -> {one['label'] or 'no label'}, {one['split'] or chosen}" for one in self.examples
        ]
        split = {"input": "The input's own split would be kept.", "none": "Nothing would be held out."}
        return "\n".join(
            printable(line)
            for line in (
                self.reading,
                *lines,
                split.get(self.split, f"It would be split {self.split}."),
                *self.notes,
                *(f"Warning: {warning}" for warning in self.warnings),
                "The recipe:",
                *(f"    {line}" for line in self.recipe.as_yaml().splitlines()),
                "Nothing was written.",
            )
        )


def make_preview(inputs: list[Any], output: str | os.PathLike[str] | None, flags: Flags) -> Preview:
    """Returns how the inputs would be read. With an output, it keeps to the last version as the build would."""
    request = Request.from_inputs(inputs, output, flags)
    target = request.source.target
    unread = f"its {target.name}" if isinstance(target, AnnotatedTarget) else ""
    examples = [
        {
            "source": source,
            "label": target.describe(label) or unread,
            "split": "test" if is_held_out else split if request.split == "input" else "",
        }
        for source, label, split, is_held_out in base.sample_evenly(list(request.source.examples()), _EXAMPLES)
    ]
    warnings = [*request.warnings, *(f"In a sample: {warning}" for warning in _sample_warnings(request))]
    return Preview(request.opening_line, request.split, list(request.notes), warnings, examples, request.recipe)


def _sample_warnings(request: Request) -> list[str]:
    """Decodes a few images, and runs those of the build's checks that do not need all the rows."""
    source, read, reasons = request.source, [], []
    for image in source.sampled_images():
        try:
            read.append(ingest.image_columns(pictures.prepare(image, request.options)))
        except Rejected as reason:
            reasons.append(str(reason))
    stats = Statistics.from_rows(rows.update(InputRow.new(len(read), status=Status.PRESENT), read), TARGETS["class"])
    stats.classes = {"": source.sampled_classes()}
    others = Inventory(
        unused=inventory.grouped((name, "") for one in source.inputs.values() for name in one.sampled_other_files())
    )
    plan = VersionPlan(stats, sorted(stats.per_label) if source.has_labels else [], [], source.target, source.columns)
    rejects = (
        [f"{len(reasons)} of {len(read) + len(reasons)} images would be rejected, one as {reasons[0]}."]
        if reasons
        else []
    )
    return [
        *rejects,
        *checks.warnings(plan, request.options, checks.SAMPLE_CHECKS),
        *unused_files.warnings(others, source, request.options),
    ]
