"""Detects the layout of a tree of images from a sample of it, or names the flags that would settle an ambiguity."""

import collections
import dataclasses
import posixpath

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.folders import masks, name_labels, packaging, structure
from beam_pipeline.sources.detect.folders.layout import LABEL, Layout
from beam_pipeline.sources.detect.proposals import WITHOUT_LABELS, Doubt, Offer, Proposal, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.recipe import regexes
from beam_pipeline.sources.words import ANY
from shardmill.text import abbreviate

_MASKS, _NO_LABELS, _OUTSIDE = "they are masks", "they have no labels", "they lie outside the dataset's own folders"
_OTHER_SET = "they are another held-out set than the one beside them"
_BY_LAST_FOLDERS = offer("reads them all as one", labels="(?P<split>[^/]+)/(?P<label>[^/]+)/[^/]+$")


def propose(sample: Sample) -> Proposal:
    """Returns the parts that read a tree of images by its folders or its names."""
    asked = "none" if sample.options.is_unlabelled else sample.options.labels
    top = packaging.unpacked(sample)
    # With --labels=folder, the folders at the top are classes unless they plainly wrap or split the data.
    start = top if asked == "folder" and _only_leaves(top) else structure.unwrapped(top)
    subsets = structure.subsets(start, asked)
    extra, _ = words.extra_subsets(subset.name for subset in subsets)
    left_out = {subset.path: _OTHER_SET for subset in subsets if subset.name in extra}
    subsets = {folder: subset for folder, subset in subsets.items() if folder.name not in extra}
    ranked = sorted(
        subsets, key=lambda subset: (not structure.holds_labels(subset), subsets[subset] != "train", -subset.total)
    )
    roots = structure.pieces(structure.unwrapped(ranked[0]) if subsets else start)
    labels = asked or _method(sample, roots[0], has_subsets=bool(subsets))
    if labels == "folder":
        layout = _by_folder(sample.tree, start, roots, subsets, ranked, is_forced=bool(asked))
    else:
        layout = _by_name(sample.tree, labels, [top] if asked and not subsets else roots, subsets, ranked)
    has_copies = sample.groups_copies(sample.top.image_paths(20))
    layout = dataclasses.replace(layout, left_out=_left_out(top, layout) | left_out, groups_copies=has_copies)
    return Proposal(layout.parts(), list(map(Doubt, layout.warnings())))


def _only_leaves(folder: Folder) -> bool:
    return not any(one.with_images for one in folder.with_images)


def _method(sample: Sample, root: Folder, has_subsets: bool) -> str:
    """Returns where the labels are, when no flag says so."""
    by_name, classes = name_labels.method(root.images), structure.inner(root)
    if classes and (by_name == "filename" or (by_name and not root.is_nested)):
        raise Doubt(
            f"{sample.tree.path(root.path)} holds both files named {regexes.FORMS[by_name]} "
            f"({abbreviate(root.images[:2])}) and folders of images ({abbreviate([one.name for one in classes], 2)}).",
            [
                offer("takes the labels from the names", labels=by_name),
                offer("takes them from the folders", labels="folder"),
            ],
        )
    if classes and (len(classes) > 1 or root.is_nested or len(root.images) < classes[0].total):
        _check_classes(sample, classes)
        return "folder"
    described = masks.recognised(sample.tree, sample.top)
    if by_name and not described:
        return by_name
    offers = [WITHOUT_LABELS]
    if method := by_name or ("prefix" if name_labels.possible_prefixes(root.images) else None):
        offers.append(offer("takes the labels from the names", labels=method))
    if described:
        raise Doubt(f"{sample.path} holds images with {described}, which cannot be read or paired with them.", offers)
    may_be_one_class = not (has_subsets or root.path) and words.could_be_a_class(posixpath.basename(sample.path))
    hint = " If this folder is one class of several, give the folder above it as --input." if may_be_one_class else ""
    raise Doubt(
        f"The images in {sample.tree.path(root.path)} have no labels: they are not in label folders, no table "
        f"beside them gives any, and names such as {abbreviate(sorted(root.images)[:2])} do not plainly hold "
        f"one.{hint}",
        [*offers, *field_offers(sample, root.images)],
    )


def field_offers(sample: Sample, names: list[str]) -> list[Offer]:
    """Returns an offer for each field of the files' names that could be the label."""
    found = name_labels.field_regexes(names, must_repeat=sample.options.target != "number").items()
    return [offer(f"takes field {number} of the names", labels=regex) for number, regex in found]


def _check_classes(sample: Sample, classes: list[Folder]) -> None:
    """Stops at folders that stand where classes would, but look like something else."""
    shared = structure.shared_folders(classes)
    suspects = [one for one in classes if words.is_structural(one.name)]
    suspects += [one for one in classes if structure.is_container_name(one.name) and len(one.with_images) > 1]
    if len(shared) > 1 and all(words.tokens(one.name) & words.VARIANTS for one in classes):
        suspects = classes
    if structure.subsets_below(classes):
        subsets = [subset for one in classes for subset in structure.inner(one) if words.subset(subset.name) == "train"]
        suspects = classes if len(structure.shared_folders(subsets)) > 1 else suspects
    elif len(classes) == 2 and not shared:
        # A train/ with folders inside, beside one other folder: a subset or a class?
        suspects += [one for one in classes if words.subset(one.name) == "train" and words.is_subset(one.name)
                     and one.is_nested and len(one.with_images) > 1]  # fmt: skip
    if suspects:
        names = abbreviate([one.name for one in classes], 4)
        alone = [offer("reads that folder alone", input=sample.as_input(one.path)) for one in dict.fromkeys(suspects)]
        raise Doubt(
            f"The folders {names} of {sample.path} do not look like classes.",
            [
                *alone[:6],
                *([_BY_LAST_FOLDERS] if structure.subsets_below(classes) else []),
                offer("takes them as classes all the same", labels="folder"),
            ],
        )


def _by_folder(
    tree: Tree, start: Folder, roots: list[Folder], subsets: dict[Folder, str], ranked: list[Folder], is_forced: bool
) -> Layout:
    classes = [one for root in roots for one in structure.inner(root)]
    if not subsets and (below := structure.subsets_below(classes)):
        return Layout("folder", {f"{start.path}{LABEL}/{name}/": subset for name, subset in sorted(below.items())})

    spelled = collections.defaultdict(set)
    for one in classes:
        spelled[structure.folded(one.name)].add(base.label_name(one.name))
    found, left_out, spellings = dict.fromkeys(roots, subsets[ranked[0]] if ranked else ""), {}, {}
    for subset in ranked[1:]:
        for root in structure.pieces(structure.unwrapped(subset, spelled)):
            names = [base.label_name(one.name) for one in structure.inner(root)]
            # A test subset often has one folder, such as `unknown`, only because some loaders need one.
            if not names or (len(names) == 1 and structure.folded(names[0]) not in spelled):
                left_out[root.path + "".join(f"{one.name}/" for one in structure.inner(root))] = _NO_LABELS
                continue
            found[root] = subsets[subset]
            for name in names:
                usual = spelled.get(structure.folded(name), set())
                if len(usual) == 1 and usual.isdisjoint(names):
                    spellings[name] = min(usual)
    if not is_forced:
        left_out |= {one.path: _reason(root, one) for root in found for one in _not_inner(root)}
        left_out |= {f"{root.path}{LABEL}/{place}": _MASKS for root in found for place in _masks_within(tree, root)}
    places = {f"{root.path}{LABEL}/": subset for root, subset in found.items()}
    return Layout("folder", places, left_out, spellings)


def _not_inner(folder: Folder) -> list[Folder]:
    inside = set(structure.inner(folder))
    return [one for one in folder.with_images if one not in inside]


def _masks_within(tree: Tree, root: Folder) -> set[str]:
    """Returns the places, relative to a label's folder, that hold masks."""
    classes = structure.inner(root)
    folders = {f"{found.name}/" for one in classes for found in masks.mask_folders(one.with_images)}
    return folders | {
        folder.path.removeprefix(one.path) + names
        for one in classes
        for folder in one.walk()
        if (names := masks.mask_names(tree, folder))
    }


def _by_name(tree: Tree, labels: str, roots: list[Folder], subsets: dict[Folder, str], ranked: list[Folder]) -> Layout:
    found, left_out = dict.fromkeys(roots, ""), {}
    if subsets:
        seen = {subset: _labels_of(subset, labels) for subset in ranked}
        usual = next(filter(None, seen.values()), set())
        is_guess = labels == "prefix"  # Nearly any name has some prefix, so it must be one that the main subset has.
        unlabelled = [subset for subset in ranked if usual and not (seen[subset] & usual if is_guess else seen[subset])]
        found = {subset: subsets[subset] for subset in ranked if subset not in unlabelled}
        left_out = {subset.path: _NO_LABELS for subset in unlabelled}
    for folder in (folder for root in found for folder in root.walk()):
        if labels in ("none", "prefix"):  # A regex may be meant to match them.
            left_out |= {one.path: _MASKS for one in masks.mask_folders(folder.with_images)}
            if names := masks.mask_names(tree, folder):
                left_out[folder.path + names] = _MASKS
    return Layout(labels, {root.path: subset for root, subset in found.items()}, left_out)


def _labels_of(subset: Folder, labels: str) -> set[str]:
    return set() if labels == "none" else set(name_labels.labels_in(subset.image_paths(200), labels))


def _reason(parent: Folder, folder: Folder) -> str:
    if folder in masks.mask_folders(parent.with_images):
        return _MASKS
    return _OUTSIDE if structure.holds_labels(folder) and not words.says_unlabelled(folder.name) else _NO_LABELS


def _left_out(top: Folder, layout: Layout) -> dict[str, str]:
    """Returns what the layout names already, and the images that lie off the way to its places."""
    left_out = dict(layout.left_out)
    ends = {place.partition(LABEL)[0] for place in layout.places}
    tops = {"", *(end[: place + 1] for end in ends for place, letter in enumerate(end) if letter == "/")}
    for folder in top.walk():
        if folder.path in tops and not folder.path.startswith(tuple(ends)):
            if folder.images:
                left_out[folder.path + (folder.images[0] if len(folder.images) == 1 else ANY)] = _NO_LABELS
            for one in folder.with_images:
                if one.path not in tops and not any(place.startswith(one.path) for place in layout.left_out):
                    left_out[one.path] = _reason(folder, one)
    return dict(sorted(left_out.items()))
