"""The inputs and corrections of one seed, and the things that happen to them."""

import dataclasses
import itertools
import json
import os
import random

from helpers import build, put

from histories import forms
from histories.model import ImageRule, Item, Picture, random_annotation, renamed

# The target, the form of the first input and its archive, and the form of an input that is added later.
SCENARIOS = [
    ("class", forms.Folders, "", forms.Folders),
    ("tags", forms.JsonTags, "", forms.JsonTags),
    ("number", forms.Parquet, "", forms.Table),
    ("boxes", forms.Voc, "", forms.Yolo),
    ("mask", forms.ColourMasks, "", forms.GreyMasks),
    ("class", forms.PartOfAWebDataset, "", forms.TFRecords),
    ("boxes", forms.Yolo, ".zip", forms.Coco),
    ("mask", forms.GreyMasks, ".tar", forms.BlackAndWhiteMasks),
    ("class", forms.AbsoluteTable, "", forms.Parquet),
    ("tags", forms.TFRecords, "", forms.Parquet),
    ("class", forms.Folders, ".zip", forms.Table),
    ("tags", forms.SpacedTags, "", forms.SpacedTags),
    ("number", forms.Table, ".tar.gz", forms.WebDataset),
    ("boxes", forms.Coco, "", forms.Voc),
    ("mask", forms.UnnamedMasks, "", forms.ColourMasks),
    ("class", forms.TFRecords, "", forms.WebDataset),
    ("tags", forms.SemicolonTags, ".zip", forms.SemicolonTags),
    ("class", forms.Parquet, "", forms.Folders),
    ("boxes", forms.Yolo, "", forms.Yolo),
    ("mask", forms.GreyMasks, "", forms.UnnamedMasks),
    ("class", forms.Folders, ".tar.gz", forms.Folders),
    ("tags", forms.Parquet, "", forms.WebDataset),
    ("number", forms.WebDataset, "", forms.AbsoluteTable),
    ("class", forms.Table, "", forms.Table),
    ("mask", forms.BlackAndWhiteMasks, "", forms.GreyMasks),
]
EVENTS = """add remove restore rename copy copy copy edit replace annotate move damage damage mend lose_a_day
    correct correct withdraw correct_a_class correct_a_class withdraw_a_class
    add_a_class reorder_the_classes rename_a_class toggle_duplicates add_an_input touch""".split()


class Nights:
    """Each event changes the model, and `write` brings the disk into line with it."""

    def __init__(self, home, seed):
        self.home, self.draw = home, random.Random(seed)
        self.target, form, archive, self.second_form = SCENARIOS[seed % len(SCENARIOS)]
        kind = ["plain", "groups", "parts", "plain"][seed % 4]
        self.has_parts = kind == "parts" and form.can_have_parts
        self.has_groups = kind == "groups" and bool(form.group_options)
        self.options = {"target": self.target, "duplicates": self.draw.choice(["keep", "drop"])}
        if self.has_groups:
            self.options |= form.group_options
            if self.second_form.group_options != form.group_options:  # One flag serves all the inputs.
                self.second_form = form
        self.numbers, self.written, self.removed = itertools.count(seed * 1000 + 1), {}, []
        self.inputs, self.image_rules, self.class_rules, self.replaced = [], [], {}, set()
        self._start(form(home, "pets", self.target, archive), 8)

    def _start(self, input, count):
        self.inputs.append(input)
        self.options |= input.options
        for part, name in itertools.product(["train", "test"], input.classes[:2] or ["1.5", "20.25"]):
            others = {"tags": input.classes[2:], "boxes": [""] * 3, "mask": input.classes[-2:] + [name]}
            annotation = renamed(self.target, (name, *others.get(self.target, [])), {})
            self._new(input, annotation=annotation, part=part * self.has_parts, day=0, is_fixed=True)
        for _ in range(count):
            self._new(input)

    def _new(self, input, **given):
        number, draw = next(self.numbers), self.draw
        item = Item(
            number,
            Picture(number, number % 3 == 0),
            random_annotation(self.target, input.classes, draw),
            draw.randrange(3),
        )
        item.group = f"p{draw.randrange(8)}" * self.has_groups
        item.part = draw.choice(["train", "train", "test"]) * self.has_parts
        input.items.append(dataclasses.replace(item, **given))

    def _new_like(self, item, input, **given):
        """A picture never leaves its group, since the rules for a split would then collide."""
        fits = self.target == "number" or set(item.annotation) <= {*input.classes, ""}
        same = {"annotation": item.annotation} if fits and self.draw.random() < 0.6 else {}
        if self.target in ("boxes", "mask") and fits and not same:  # The same classes, elsewhere.
            same = {"annotation": tuple(self.draw.sample(item.annotation, len(item.annotation)))}
        self._new(input, **{"picture": item.picture, "group": item.group} | same | given)

    @property
    def items(self):
        return [(input, item) for input in self.inputs for item in input.items]

    def source(self, input, item):
        return f"{input.name}/" * (len(self.inputs) > 1) + input.source(item)

    def _pick(self):
        """Corrected, damaged and copied items are chosen more often, since most can go wrong with them."""
        free = [(input, item) for input, item in self.items if not item.is_fixed]
        corrected, scenes = {rule.place for rule in self.image_rules}, [item.picture.scene for _, item in free]
        weights = [
            1
            + 4 * bool((input.name, input.source(item)) in corrected or item.damage)
            + scenes.count(item.picture.scene)
            for input, item in free
        ]
        return self.draw.choices(free, weights)[0]

    def add(self):
        self._new(self.draw.choice(self.inputs))

    def remove(self):
        input, item = self._pick()
        input.items.remove(item)
        self.removed.append(item)

    def restore(self):
        if self.removed:
            self._new_like(self.removed.pop(), self.draw.choice(self.inputs))

    def rename(self):
        self.remove()
        self.restore()

    def copy(self):
        self._new_like(self._pick()[1], self.draw.choice(self.inputs))

    def edit(self):
        input, item = self._pick()
        picture = item.picture._replace(edition=item.picture.edition + 1)
        if self.draw.random() < 0.5:
            item.picture = picture
        else:
            self._new_like(item, input, picture=picture)

    def replace(self):
        """A correction with no digest would stop the build, so it is withdrawn."""
        _, item = self._pick()
        item.picture = item.picture._replace(scene=next(self.numbers))
        self.replaced.add(item)
        self.image_rules = [rule for rule in self.image_rules if rule.picture or item.name not in rule.place[1]]

    def annotate(self):
        input, item = self._pick()
        item.annotation = random_annotation(self.target, input.classes, self.draw)

    def move(self):
        _, item = self._pick()
        item.day, item.part = self.draw.randrange(3), {"train": "test", "test": "train", "": ""}[item.part]

    def damage(self):
        input, item = self._pick()
        self._damage(input, item, self.draw.choice(input.damages))

    def _damage(self, input, item, damage):
        """Most files stay, since a fresh build looks for a table's images elsewhere if half of them are missing."""
        if sum(one.damage == "missing" for one in input.items) * 3 < len(input.items) or damage != "missing":
            item.damage = damage

    def lose_a_day(self):
        day = self.draw.choice([1, 2])
        for input, item in self.items:
            if item.day == day and "missing" in input.damages:
                self._damage(input, item, "missing")

    def mend(self):
        """Whoever mends a file may well take back the correction that dropped it."""
        for input, item in self.items:
            if item.damage and self.draw.random() < 0.5:
                place = input.name, input.source(item)
                self.image_rules = [rule for rule in self.image_rules if rule.place != place]
            item.damage = ""

    def correct(self):
        input, item = self._pick()
        needs_no_digest = input.has_lasting_names and self.draw.random() < 0.4 and item not in self.replaced
        picture = None if needs_no_digest else item.picture
        new, cell = None, ""
        if self.target in ("class", "tags", "number") and self.draw.random() < 0.6:
            new = random_annotation(self.target, [*input.classes, "lynx"], self.draw) or ("lynx",)
            cell = json.dumps(new) if self.target == "tags" and self.draw.random() < 0.3 else input.cell(new)
        label = item.annotation[0] if self.target == "class" else ""
        row = self.source(input, item), label, "relabel" if new else "drop", cell, picture.digest if picture else ""
        rule = ImageRule((input.name, input.source(item)), picture, new, row)
        # One file may not say two things about an image.
        self.image_rules = [old for old in self.image_rules if old[:2] != rule[:2]] + [rule]

    def withdraw(self):
        del self.image_rules[:1]

    def correct_a_class(self):
        if classes := self.draw.choice(self.inputs).classes:
            one, other = self.draw.sample(classes, 2)
            choices = [{one: "puma"}, {one: "7"}, {one: other}, {one: other, other: one}]
            if "" not in self.class_rules.values():  # Two drops could leave no record.
                choices += [{one: ""}, {one: other, other: ""}]
            self.class_rules |= self.draw.choice(choices)

    def withdraw_a_class(self):
        self.class_rules = dict(list(self.class_rules.items())[1:])

    def _listing_inputs(self):
        """One of the inputs that have a list of classes, if any has."""
        found = [input for input in self.inputs if input.classes and input.names_its_classes]
        return self.draw.sample(found, min(1, len(found)))

    def _unused_name(self, input):
        return self.draw.choice([name for name in "ant bee elk fox hen ram yak".split() if name not in input.classes])

    def add_a_class(self):
        for input in self._listing_inputs():
            name = self._unused_name(input)
            input.classes.insert(self.draw.randrange(len(input.classes) + 1), name)
            self._new(input, annotation=random_annotation(self.target, [name, input.classes[0]], self.draw))

    def reorder_the_classes(self):
        for input in self._listing_inputs():
            self.draw.shuffle(input.classes)

    def rename_a_class(self):
        """Where the files hold ids, only the list of names changes."""
        for input in self._listing_inputs():
            one, other = self.draw.sample(input.classes, 2)
            names = self.draw.choice([{one: self._unused_name(input)}, {one: other, other: one}])
            input.classes = [names.get(name, name) for name in input.classes]
            for item in input.items:
                item.annotation = renamed(self.target, item.annotation, names)

    def toggle_duplicates(self):
        self.options["duplicates"] = {"keep": "drop", "drop": "keep"}[self.options["duplicates"]]

    def add_an_input(self):
        if len(self.inputs) == 1:
            input = self.second_form(self.home, "more", self.target)
            input.classes.reverse()
            self._start(input, 2)

    def touch(self):
        for path in self.draw.sample(sorted(self.written), min(4, len(self.written))):
            os.utime(path)

    def write(self):
        """Leaves alone the files whose content is the same. Returns whether any was not."""
        rows = [("source", "label", "action", "new_label", "digest")]
        rows += [("", name, "relabel" if new else "drop", new, "") for name, new in self.class_rules.items()]
        rows += [rule.row for rule in self.image_rules]
        files = {path: data for input in self.inputs for path, data in input.on_disk().items()}
        files[self.home / "fixes.csv"] = forms.as_csv(rows)
        for path in self.written.keys() - files.keys():
            path.unlink()
            if not any(path.parent.iterdir()):
                os.removedirs(path.parent)
        for path, data in files.items() - self.written.items():
            put(path, data)
        before, self.written = self.written, files
        return files != before

    def build(self, output):
        paths, corrections = [input.path for input in self.inputs], self.home / "fixes.csv"
        return build(paths, output, corrections=corrections, force=True, max_rejected="100%", **self.options)
