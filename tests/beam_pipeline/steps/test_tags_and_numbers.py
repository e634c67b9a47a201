import collections

import annotated
import numpy as np
import pandas as pd
import pytest
from helpers import build, build_on_beam, index, listed, noise, put, rejects

import beam_pipeline
import trainer


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a b", "b", ""], ["a,b", "b", ""]),
        (['"sea lion, seal"', "sea lion"], ["sea lion,seal", "sea lion"]),
        (["a|b", "b;a"], ["a,b", "a,b"]),
        (["\"['a b', 'c']\"", "[]"], ["a b,c", ""]),
    ],
)
def test_a_cell_is_divided_into_tags(src, tmp_path, cells, expected):
    request, found = listed(annotated.table(src, cells.__getitem__, range(len(cells))), tmp_path, target="tags")
    assert [",".join(request.source.target.classes(row["label"])) for row in found] == expected


def test_tags_are_inherited_corrected_and_read_back(src, out, tmp_path):
    build_on_beam(annotated.table(src, annotated.tags_of), out, target="tags")
    rules = put(tmp_path / "fix.csv", "source,label,action,new_label\nimages/0.jpg,,relabel,green|new\n,blue,drop,")
    labels = build_on_beam(annotated.table(src, annotated.tags_of, range(12)), out, corrections=rules).labels
    expected = {f"images/{n}.jpg": set(annotated.tags_of(n).split()) - {"blue"} for n in range(12)}
    found = {name: {labels[n] for n in np.flatnonzero(row)} for name, (_, row) in annotated.records(out).items()}
    assert found == expected | {"images/0.jpg": {"green", "new"}}
    assert next(iter(trainer.load(out, batch_size=2)))[1].shape == (2, 4)
    assert beam_pipeline.read_dataframe(out)["label"][0] == "green, new"


def test_numbers_come_from_a_column_or_a_name(src, out, tmp_path):
    table = annotated.table(src, lambda number: ['"1,5"', "", "-1"][number] if number < 3 else number * 1e5)
    build_on_beam(table, out, target="number", max_rejected=2)
    assert sorted(rejects(out)) == ["images/0.jpg", "images/1.jpg"]
    assert sorted(value[0] for _, value in annotated.records(out).values()) == [-1, *(n * 1e5 for n in range(3, 10))]
    _, found = listed(src / "images", tmp_path, target="number", labels=r"(?P<label>\d+)\.jpg")
    assert sorted(row["label"] for row in found) == list("0123456789")


def frame(folder, labels):
    paths = [str(put(folder / f"{number}.png", noise(number))) for number in range(len(labels))]
    return pd.DataFrame({"path": paths, "label": labels})


def test_rare_tags_get_their_share(src, out):
    chosen = np.random.default_rng(0).random((200, 30)) < 0.5 / np.arange(1, 31)
    labels = [[f"t{place}" for place in np.flatnonzero(row)] for row in chosen]
    splits = build_on_beam(frame(src, labels), out, target="tags").splits
    counts = [(held, held + splits["train"].classes[name]) for name, held in splits["eval"].classes.items()]
    assert splits["eval"].records == 60 and all(0 < held < total for held, total in counts if total >= 4)
    assert np.mean([abs(held / total - 0.3) for held, total in counts if total >= 5]) < 0.06


def test_numbers_are_stratified_by_range(src, out):
    build_on_beam(frame(src, [float(number**2) for number in range(200)]), out, target="number")
    held = collections.Counter(int(float(row["label"]) ** 0.5) // 20 for row in index(out) if row["split"] == "eval")
    assert held.total() == 60 and len(held) == 10 and set(held.values()) <= {5, 6, 7}


def test_a_number_far_from_all_others_is_named(src, out):
    manifest = build_on_beam(frame(src, [1e9, *(number % 4 for number in range(30))]), out, target="number")
    assert "very far from all the others" in manifest.warnings[0] and "/0.png (1e+09)" in manifest.warnings[0]


def test_multi_hot_lists_that_are_forced_through_draw_a_warning(src, out):
    table = annotated.table(src, lambda number: f'"{[int(number % 3 == place) for place in range(3)]}"')
    assert any("multi-hot" in warning for warning in build(table, out, target="tags", force=True).warnings)
