"""Corrections that come in several files."""

import pytest
from helpers import build, index, label_folders, put

from beam_pipeline import corrections_file
from beam_pipeline.cli import main
from beam_pipeline.corrections_file import CorrectionEntry
from beam_pipeline.steps.reconcile import correction_matching
from beam_pipeline.steps.reconcile.correction_matching import Candidate
from shardmill import ShardmillError
from shardmill.format.stored_corrections import Correction

HEADER = "source,label,action,new_label,in_use\n"


def effects(folder, **files):
    for name, rows in files.items():
        put(folder / f"{name}.csv", HEADER + rows)
    return [(one.source or one.label, one.effect) for one, *_ in corrections_file.read(str(folder), "/")]


def test_a_later_file_wins_and_stray_files_are_passed_over(tmp_path):
    for name in ("~$a.csv", ".~lock.a.csv#", "README.txt", "report.html"):
        put(tmp_path / name, "no table")
    found = effects(tmp_path, b="x,,relabel,dog,\n,junk,keep,,", a="x,,drop,,\n,junk,drop,,\ny,,drop,,\ny,,keep,,")
    assert found == [("y", "keep"), ("x", "relabel dog"), ("junk", "keep")]
    put(tmp_path / "c.xlsx", "a workbook")
    with pytest.raises(ShardmillError, match="c.xlsx is not a table"):
        effects(tmp_path)


def test_an_audits_copies_undo_nothing_unless_they_were_edited(tmp_path):
    audit = "x,,drop,,drop\ny,,relabel,cat,relabel dog\nz,,,,drop"
    found = effects(tmp_path, a="x,,relabel,dog,\ny,,drop,,\nz,,drop,,", b=audit)
    assert dict(found) == {"x": "relabel dog", "y": "relabel cat", "z": "keep"}


@pytest.mark.parametrize(
    "rows, today, dropped",
    [
        (["a - drop", "a P keep"], "a", ""),
        (["a P keep", "a - drop"], "a", "a"),
        (["a P drop", "b P keep"], "b", ""),
        (["a P drop", "b P keep"], "c", ""),
        (["b P drop", "a P keep"], "b", "b"),
    ],
)
def test_keep_finds_the_same_image_as_the_row_that_it_takes_back(rows, today, dropped):
    cells = (row.split() for row in rows)
    rules = [
        CorrectionEntry(Correction(source, "", action, "", digest.strip("-")), 2) for source, digest, action in cells
    ]
    matches, _ = correction_matching.match(rules, [Candidate(today, "P", 0, "cat", b"")], [])
    assert "".join(row.source for row in matches) == dropped


def test_the_flag_repeats_is_inherited_and_a_withdrawal_is_counted(pets, out, tmp_path, capsys):
    first, second = (
        put(tmp_path / "1.csv", HEADER + "cat/0.png,,drop,,\ncat/1.png,,relabel,dgo,"),
        put(tmp_path / "2.csv", HEADER + ",dog,drop,,"),
    )
    words = ["build", f"--input={label_folders(pets, ant=4)}", f"--output={out}", "--workers=1"]
    assert main([*words, f"--corrections={first}", f"--corrections={second}"]) == 0
    assert sum(row["status"] == "dropped" for row in index(out)) == 11
    assert build(pets, out).version == 1
    main([*words, f"--corrections={second}"])
    text = capsys.readouterr().out
    assert "withdraws 2 corrections" in text and "have no records: dgo" in text
    put(pets / "cat/new.png")
    main(words)
    assert "dgo" not in capsys.readouterr().out
