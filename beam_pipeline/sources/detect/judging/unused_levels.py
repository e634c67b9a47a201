"""A level of folders that a recipe leaves unused may be the class, half of it, or a group."""

from collections.abc import Iterator, Sequence

from beam_pipeline.sources import words
from beam_pipeline.sources.detect.folders import packaging, structure
from beam_pipeline.sources.detect.judging.trial import Trial
from beam_pipeline.sources.detect.proposals import Doubt, Offer, offer
from beam_pipeline.sources.detect.tables import group_hints
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.recipe.parts import Part, one_or_list
from shardmill.text import abbreviate

_BELOW_THE_LABEL = "{label}/**/*"
_FEWEST_GROUPS = 4
_UPPER, _LOWER, _BOTH = "{upper}", "{lower}", "{upper}/{lower}"
_CHOICES = {  # The meaning, the label and the group.
    "inner": ("takes the labels from the inner folders", _LOWER, None),
    "both": ("makes a class of each pair of folders", _BOTH, None),
    "inner_groups": ("keeps the inner folders of each name in one split", _UPPER, _LOWER),
    "outer_groups": ("takes the inner folders as labels, and keeps each outer one in one split", _LOWER, _UPPER),
}


def below_the_labels(trial: Trial) -> Iterator[Doubt]:
    """Yields a doubt if most label folders hold further folders whose names could say something."""
    inner = _inner_folders(trial) if trial.is_label_guessed else {}
    nested = {label: names for label, names in inner.items() if names}
    names = sorted(set[str]().union(*nested.values()))
    is_declined = trial.sample.options.group == "none" and all(map(_is_one_of_a_group, names))
    if len(nested) * 2 > len(inner) > 1 and len(names) > 1 and not is_declined:
        are_shared = len(names) < sum(map(len, nested.values()))
        groups = ["inner_groups"] if not are_shared else ["outer_groups"] if len(nested) >= _FEWEST_GROUPS else []
        yield Doubt(
            f"The label folders of {trial.sample.path} ({abbreviate(sorted(nested), 3)}) hold further folders "
            f"({abbreviate(names, 3)}), whose names may be the classes, a part of them, or groups.",
            [_choice(trial.parts, name) for name in (*groups, "inner", "both")],
        )


def plain_groups(trial: Trial) -> Sequence[Part]:
    """Returns parts with groups, if one of two levels has names such as `patient_12` and the other has not."""
    inner = _inner_folders(trial) if trial.is_label_guessed and trial.sample.options.may_group else {}
    if trial.reader.has_groups or not (len(inner) > 1 and all(inner.values())):
        return []
    levels = list(inner), [name for names in inner.values() for name in names]
    are_outer, are_inner = (all(map(_is_one_of_a_group, names)) and len(names) >= _FEWEST_GROUPS for names in levels)
    return _choice(trial.parts, "outer_groups" if are_outer else "inner_groups").parts if are_outer != are_inner else []


def _is_one_of_a_group(name: str) -> bool:
    return any(map(str.isdigit, name)) and any(map(group_hints.is_named_as_group, words.tokens(name)))


def _inner_folders(trial: Trial) -> dict[str, set[str]]:
    """Returns the folders directly inside each label's folder, but for those such as `images` and `2024`."""
    texts = (text for part in trial.reader.parts for text in part.patterns if text.endswith(_BELOW_THE_LABEL))
    deeper, found = [text.replace(_BELOW_THE_LABEL, "{label}/{lower**}/*") for text in texts], dict[str, set[str]]()
    for captured in filter(
        None, (patterns.first_match(deeper, path) for path in trial.reader.sample["source"].to_pylist())
    ):
        label, name = captured["label"], captured["lower"].partition("/")[0]
        names = found.setdefault(label, set())
        if name and words.could_be_a_class(name) and structure.folded(name) != structure.folded(label):
            names.add(name)
    return found


def _choice(parts: Sequence[Part], name: str) -> Offer:
    meaning, label, group = _CHOICES[name]

    def deeper(part: Part) -> Part:
        files = one_or_list(text.replace(_BELOW_THE_LABEL, f"{_BOTH}/**/*") for text in part.patterns)
        return part.but(files=files, label=label, group=group, rename={})

    return Offer({"choice": name}, meaning, list(map(deeper, parts)))


def of_archives(trial: Trial) -> Iterator[Doubt]:
    """Yields a warning if archives that are read as one have names that could be labels."""
    pieces = packaging.pieces(trial.sample) if trial.parts[0].files and trial.is_label_guessed else []
    names = [one.name for one in pieces]
    if len(set(map(words.tokens, names))) > 1 and not all(map(words.is_packaging, names)):
        above = "^" + "[^/]+/" * (pieces[0].path.count("/") - 1)
        yield Doubt(
            f"The archives {abbreviate(names, 3)} hold the same folders, so their names are not used.",
            [offer("takes the labels from the archives' names", labels=f"{above}(?P<label>[^/]+)/")],
        )
