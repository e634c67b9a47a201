"""Marking pictures in the report and saving the marks, in a real browser."""

import csv
import shutil

import pytest
from helpers import build, edited, index, photo, photo_folders, put
from playwright.sync_api import sync_playwright

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
AWKWARD = '=1+1/<img src=x onerror="document.title=1">, it\'s é.jpg'


@pytest.fixture
def page():
    if not BROWSER:
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)
        yield browser.new_page(viewport={"width": 390, "height": 800})
        browser.close()


def test_marks_become_a_corrections_file_that_keeps_the_earlier_ones(page, src, out, tmp_path):
    photo_folders(src, 4)
    put(src / AWKWARD, edited(photo(("cat", 0)), "halved"))
    put(src / "dog/copy.jpg", edited(photo(("dog", 1)), "grey"))
    file = put(tmp_path / "corrections.csv", "source,action\ndog/3.jpg,drop")
    build(src, out, corrections=file)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((out / "v1/report.html").as_uri())
    assert [heading for heading in page.locator("h2").all_inner_texts() if "records" in heading] == [
        "Copies under two labels (2 records)",
        "Near-duplicates (4 records)",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    awkward, copy, regretted = (
        page.locator("figure", has_text=name) for name in (AWKWARD, "dog/copy.jpg", "dog/1.jpg")
    )
    assert "80×60" in awkward.inner_text()
    copy.locator("select").select_option("drop")
    regretted.locator("select").select_option("drop")
    regretted.locator("select").select_option("")
    awkward.locator("select").select_option("relabel")
    assert page.locator("#save").is_disabled()
    awkward.locator("input").fill('@new, "one"')
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file)
    assert page.title() == "Dataset version 1" and all(url.startswith(("file:", "data:", "blob:")) for url in requests)

    cells = [cell for row in csv.reader(file.read_text("utf-8-sig").splitlines()) for cell in row]
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    build(src, out)
    rows = {row["source"]: row for row in index(out)}
    assert {source for source, row in rows.items() if row["status"] == "dropped"} == {"dog/3.jpg", "dog/copy.jpg"}
    assert rows[AWKWARD]["label"] == '@new, "one"'
