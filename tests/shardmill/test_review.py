"""Deciding on the pages, reloading, saving and building again, in a real browser."""

import csv
import json
import re
import shutil
import zipfile

import annotated
import pytest
from helpers import assert_shows_pictures, build, edited, encoded, index, noise, photo, photo_folders, put, stripes

import beam_pipeline

AWKWARD = '=1+1/<img src=x onerror="document.title=1">, it\'s é.jpg'


@pytest.fixture
def fixes(tmp_path):
    return put(tmp_path / "fixes/corrections.csv", "source,action\ndog/3.jpg,drop").parent


@pytest.fixture
def report(src, out, fixes):
    photo_folders(src, 4)
    put(src / AWKWARD, edited(photo(("cat", 0)), "halved"))
    put(src / "dog/copy.jpg", edited(photo(("dog", 1)), "grey"))
    build(src, out, corrections=fixes)
    return (out / "v1/report.html").as_uri()


def card(page, name):
    return page.locator(".card", has_text=name).first


def save(page, folder):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(folder / download.value.suggested_filename)
    return folder / download.value.suggested_filename


def dropped(out):
    return {row["source"] for row in index(out) if row["status"] == "dropped"}


def test_decisions_outlast_a_reload_and_two_saves(page, report, src, out, fixes):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390 and "80×60" in card(page, AWKWARD).inner_text()
    for name in ("dog/copy.jpg", "dog/1.jpg"):
        card(page, name).get_by_text("Drop", exact=True).click()
    card(page, AWKWARD).locator("input").fill("Caat")
    assert "new class. Did you mean “cat”?" in page.inner_text("#bar")
    card(page, AWKWARD).locator("input").fill('@new, "one"')
    page.reload()
    assert "3 of 5 looked at, 3 to save" in page.inner_text("#bar")
    first = save(page, fixes)
    card(page, "dog/1.jpg").get_by_text("Keep").click()
    assert len(save(page, fixes).read_text().splitlines()) == 2 and page.locator("#save").is_disabled()
    assert page.title() == "Dataset version 1" and all(url.startswith(("file:", "data:", "blob:")) for url in requests)
    assert not any(
        cell.startswith(("=", "@")) for row in csv.reader(first.read_text("utf-8-sig").splitlines()) for cell in row
    )
    build(src, out)
    assert dropped(out) == {"dog/3.jpg", "dog/copy.jpg"}
    assert {row["source"]: row["label"] for row in index(out)}[AWKWARD] == '@new, "one"'


def test_an_old_page_undoes_nothing_and_a_new_one_takes_back(page, report, src, out, fixes):
    put(fixes / "colleague.csv", "source,action\ndog/copy.jpg,drop")
    build(src, out)
    page.goto(report)
    card(page, "dog/copy.jpg").get_by_text("Keep").click()
    card(page, "cat/0.jpg").get_by_text("Drop", exact=True).click()
    save(page, fixes)
    build(src, out)
    assert dropped(out) == {"dog/3.jpg", "dog/copy.jpg", "cat/0.jpg"}
    page.goto((out / "v3/report.html").as_uri())
    assert "Dropped" in card(page, "dog/3.jpg").inner_text()
    card(page, "dog/3.jpg").get_by_text("Take back").click()
    save(page, fixes)
    manifest = build(src, out)
    assert dropped(out) == {"dog/copy.jpg", "cat/0.jpg"} and "took back 1 correction" in " ".join(manifest.notes)
    assert not any("withdraws" in warning or "match nothing" in warning for warning in manifest.warnings)


def test_the_keyboard_the_filters_and_the_original(page, report):
    page.goto(report)
    page.locator(".card").first.focus()
    page.keyboard.press("PageDown")
    assert "0 of 5" in page.inner_text("#bar")
    for key in "dkk":
        page.keyboard.press(f"Control+{key}")
        focused, bar = page.locator(":focus").bounding_box(), page.locator("#bar").bounding_box()
        assert focused["y"] + focused["height"] <= bar["y"]
    assert "3 of 5 looked at, 1 to save" in page.inner_text("#bar")
    card(page, "dog/1.jpg").press("Enter")
    page.wait_for_function("document.querySelector('dialog[open] img').naturalWidth == 160")
    assert page.get_attribute("dialog img", "src").endswith("/dog/1.jpg")
    page.keyboard.press("Escape")
    page.select_option("#class-filter", "dog")
    assert card(page, "dog/1.jpg").is_visible() and not card(page, "cat/0.jpg").is_visible()


def test_labels_for_new_pictures_go_into_a_build(page, trained, exported, out, tmp_path):
    with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
        for number in range(2):
            archive.writestr(f"{number}.png", encoded(stripes("rows", ("new", number))))
    put(tmp_path / "loose/=doubt.png", stripes("rows", 0) // 2 + stripes("columns", 0) // 2)
    summary = beam_pipeline.predict(exported, [tmp_path / "new.zip", tmp_path / "loose"], tmp_path / "predicted")
    page.goto(f"file://{summary['report']}")
    assert "=doubt.png" in page.locator(".card").first.inner_text()
    page.locator(".card").first.focus()
    page.keyboard.type("mêlé\ndark")
    for key in ("Escape", "Control+Enter", "Control+d"):
        page.keyboard.press(key)
    (folder := tmp_path / "labels").mkdir()
    assert [json.loads(line)["label"] for line in save(page, folder).read_text().splitlines()] == ["mêlé", "rows", None]
    assert page.locator("#save").is_disabled()
    page.locator(".card .group").first.fill("ward 3")
    assert json.loads(save(page, folder).read_text())["group"] == "ward 3"
    manifest = build([trained[0] / "images", folder], out, table_encoding="cp1252")
    assert manifest.records == 63 and manifest.labels == ["columns", "mêlé", "rows"]
    assert {row["label"]: row["group"] for row in index(out)}["mêlé"] == "ward 3"

    page.locator(".card .group").first.fill("ward 4")
    inputs = [tmp_path / "new.zip", tmp_path / "loose"]
    put(tmp_path / "loose/later.png", stripes("rows", "later"))
    beam_pipeline.predict(exported, inputs, tmp_path / "predicted", labelled=folder)
    page.reload()  # The dropped image is not offered again, and what was decided about one that has left is not saved.
    assert page.locator(".card").count() == 1 and "does not save your 1 about" in page.inner_text("#bar")
    page.locator(".card").press("Control+Enter")
    assert [json.loads(line)["path"] for line in save(page, folder).read_text().splitlines()] == [
        str(tmp_path / "loose/later.png")
    ]


def test_the_keyboard_makes_no_wrong_decision(page, report, fixes):
    def decisions():
        return page.locator(".card").evaluate_all("all => all.map(one => one.dataset.action ?? '')")[:4]

    page.goto(report)
    page.locator(".card").first.focus()
    page.keyboard.type("duck\n")
    page.keyboard.press("Escape")
    for key in ["Control", *"ddddd"]:
        page.keyboard.down(key)
    for key in ("d", "Control"):
        page.keyboard.up(key)
    assert decisions() == ["relabel", "drop", "", ""]
    page.keyboard.press("Control+z")
    assert decisions() == ["relabel", "", "", ""]
    page.locator(".card").first.focus()
    page.keyboard.type("goo")
    page.keyboard.press("Escape")
    for _ in range(4):
        page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "save"
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["action"], row["new_label"]) == ("relabel", "duck")


def test_real_keys_in_a_real_window_decide_only_what_was_meant(window, report):
    page, xdotool = window

    def after(*words):
        xdotool(*words)
        page.wait_for_timeout(300)
        return page.locator(".card").evaluate_all(
            "all => all.map(one => one.querySelector('input')?.value || one.dataset.action || '')"
        )

    page.goto(report)
    page.locator(".card").first.focus()
    count = page.locator(".card").count()
    assert after("type", "do")[0] == "do" and page.inner_text("#completions") == "dog"
    assert after("key", "Escape") == [""] * count and page.locator("#save").is_disabled()
    assert after("type", "dress")[:2] == ["dress", ""]
    assert after("key", "ctrl+z") == [""] * count
    assert after("key", "d", "Down", "Return", "t", "a", "k", "e")[:3] == ["dog", "take", ""]
    # A Cyrillic layout has another letter on the key of Z.
    page.locator(":focus").dispatch_event("keydown", {"key": "я", "code": "KeyZ", "ctrlKey": True})
    assert after("key", "Return", "ctrl+z")[:2] == ["dog", ""] and page.locator("dialog[open]").count()
    after("key", "Escape")
    page.locator(".card").last.focus()  # It is a correction in use.
    after("type", "to take back")
    assert "1 of 5 looked at, 1 to save" in page.inner_text("#bar")
    assert after("key", "ctrl+b")[-1] == "undo"


def test_an_older_page_can_drop_a_picture_again(page, report, src, out, fixes):
    def press(version, button):
        page.goto((out / f"v{version}/report.html").as_uri())
        card(page, "dog/copy.jpg").get_by_text(button, exact=True).locator("visible=true").click()
        save(page, fixes)
        build(src, out)
        return "dog/copy.jpg" in dropped(out)

    assert [press(1, "Drop"), press(2, "Take back"), press(1, "Drop")] == [True, False, True]


def test_each_record_is_pictured_or_counted_once_and_two_labels_can_be_found(page, src, out):
    for number in range(30):
        for name in ("train/cat/a", "test/dog/b" if number < 2 else "test/cat/b"):
            put(src / f"{name}{number}.png", noise(number))
    put(src / "train/dog/own.png")
    build(src, out, near_duplicates=False, duplicates="keep")
    page.goto((out / "v1/report.html").as_uri())
    text = page.inner_text("body")
    assert re.findall(r"(\d+) of these records are shown under", text) == ["4", "60"] and "left out" not in text
    page.check("#two-labels-filter")
    page.reload()
    assert page.locator(".card:visible").count() == 4


def test_a_cell_of_the_confusion_matrix_leads_to_its_pictures(page, trained):
    page.goto((trained[0] / "run/report.html").as_uri())
    assert "most confused pair is columns and rows" in page.inner_text("body")
    page.locator("figure img").first.press("Enter")
    assert page.locator("dialog[open]").count()
    page.keyboard.press("Escape")
    page.click("td a")
    assert "rows taken for columns" in page.inner_text(":target") and "<b>mislabelled.png" in page.inner_text(":target")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("make", [annotated.voc, annotated.masks])
def test_a_picture_is_enlarged_with_its_annotations(page, src, out, make):
    build(make(src, range(6)), out, near_duplicates=False)
    page.goto((out / "v1/report.html").as_uri())
    sample = page.locator("img[src^='data:image/svg']").first
    sample.click()
    page.wait_for_function("document.querySelector('dialog[open] img').naturalWidth > 0")
    enlarged = page.locator("dialog[open] img")
    assert enlarged.get_attribute("src") == sample.get_attribute("src")
    assert enlarged.bounding_box()["width"] > sample.bounding_box()["width"]


@pytest.mark.parametrize(("target", "typed", "stored"), [("tags", "b, c", '["b", "c"]'), ("number", "2.5", "2.5")])
def test_tags_and_a_number_can_be_corrected_on_the_page(page, src, out, tmp_path, target, typed, stored):
    table = annotated.table(src, annotated.tags_of if target == "tags" else float)
    shutil.copy(src / "images/0.jpg", src / "images/1.jpg")  # Copies get cards.
    build(table, out, target=target)
    assert_shows_pictures(page, out / "v1/report.html")
    card(page, "images/1.jpg").locator("input").fill(typed)
    page.keyboard.press("Enter")
    build(table, out, corrections=save(page, tmp_path))
    assert {row["source"]: row["label"] for row in index(out)}["images/1.jpg"] == stored
