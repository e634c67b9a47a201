"""What a version must hold, worked out from the model by the rules in docs/updating.md and docs/cleaning.md."""

import collections

from histories.model import renamed


def expected_records(nights):
    """Returns the choices, and the scenes about which the model cannot say.

    A choice is an annotation and some items. Exactly one of those is a record, and it has that annotation.
    """
    rules, unsure = _matched_rules(nights)
    sound = [item for _, item in nights.items if not item.damage]
    by_class = {item: renamed(nights.target, item.annotation, nights.class_rules) for item in sound}
    drops_duplicates = nights.options["duplicates"] == "drop"
    if drops_duplicates:
        unsure |= _share_with_copies(nights, rules, by_class)
    choices = collections.defaultdict(list)
    for item in sound:
        annotation = rules[item].new if item in rules else by_class[item]
        if annotation is not None and item.picture.scene not in unsure:
            choices[annotation, item.picture.scene if drops_duplicates else item].append(item)
    return [(annotation, _held_out(items)) for (annotation, _), items in choices.items()], unsure


def _held_out(items):
    return [item for item in items if item.part == "test"] or items


def _matched_rules(nights):
    """Returns each item's correction, and the scenes where one has several twins that it could follow."""
    places = {(input.name, input.source(item)): item for input, item in nights.items}
    rules, unsure = {}, set()
    for rule in nights.image_rules:
        named = places.get(rule.place)
        twins = [item for item in places.values() if item.picture == rule.picture and item.damage in ("", "annotation")]
        if not rule.picture:
            found = [named] if named else []
        else:
            found = [named] if named in twins and not named.damage else twins
        if len(found) > 1:
            unsure.add(rule.picture.scene)
        rules |= dict.fromkeys(found, rule)
    return rules, unsure


def _share_with_copies(nights, rules, by_class):
    """Gives an item's correction to its copies of the same label. Returns the scenes where that is not plain."""
    unsure, owners = set(), collections.defaultdict(list)
    for item in rules:
        owners[item.picture.scene].append(item)
    for scene, (owner, *other_owners) in owners.items():
        copies = [item for item in by_class if item.picture.scene == scene and item is not owner]
        if copies and (other_owners or owner.damage):
            unsure.add(scene)
        else:
            rules |= {item: rules[owner] for item in copies if by_class[item] == by_class[owner]}
    return unsure
