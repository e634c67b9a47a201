import csv
import io

import pandas as pd
from helpers import build, noise, put

from beam_pipeline.cli import main
from beam_pipeline.tools import diff


def test_each_kind_of_change_is_named(src, out, capsys, monkeypatch):
    monkeypatch.setattr(diff, "PARTITION_ROWS", 10)
    before = {name: (name, "cat", "train") for name in "abcdefgh"} | {
        "twin": ("a", "cat", "train"),
        "i": ("i", "cat", "eval"),
    }
    after = before | {
        "=new": ("new", "dog", "eval"),
        "b": ("edit", "cat", "train"),
        "c": ("c", "dog", "train"),
        "d": ("d", "cat", "eval"),
    }
    after |= {"e2": after.pop("e"), "f": before["g"], "g": before["f"]}
    del after["twin"]
    for records in (before, after):
        rows = [(put(src / f"{name}.png", noise(seed)).name, *rest) for name, (seed, *rest) in records.items()]
        pd.DataFrame(rows, columns=["path", "label", "split"]).to_csv(src / "labels.csv", index=False)
        build(src / "labels.csv", out)
    assert main(["diff", f"{out}/v1", f"{out}/v2", "--csv"]) == 0
    assert sorted(list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:]) == [
        ["added", "'=new.png", "", "dog, eval"],
        ["changed", "b.png", "", "its image"],
        ["moved", "d.png", "train", "eval"],
        ["relabelled", "c.png", "cat", "dog"],
        ["removed", "twin.png", "cat, train", ""],
        ["renamed", "e2.png", "e.png", "e2.png"],
        ["renamed", "f.png", "g.png", "f.png"],
        ["renamed", "g.png", "f.png", "g.png"],
    ]
    main(["diff", f"{out}/v1", str(out), "--head=1"])
    assert "Renamed: 3\n  e2.png (e.png -> e2.png)\n  and 2 more" in capsys.readouterr().out
    main(["diff", f"{out}/v2", str(out)])
    assert "same records" in capsys.readouterr().out
    assert "=new.png" in (out / "v2/report.html").read_text().partition("New in this version")[2]


def test_a_further_input_renames_nothing_in_the_summary(pets, out, tmp_path):
    build(pets, out)
    (pets / "cat/0.png").rename(pets / "cat/first.png")
    changes = build([pets, put(tmp_path / "more/cat/new.png").parent.parent], out).changes
    assert changes == {"added": 1, "changed": 0, "renamed": 1, "removed": 0, "unchanged": 19}
