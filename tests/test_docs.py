import re
import runpy

import pytest
from helpers import ROOT, build, command, label_folders

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE) for page in PAGES}


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLES[page]], ids=lambda page: page.name)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    label_folders("pets", cat=10, dog=10)
    build("pets", "data/pets")
    build("pets", "data/pets-tfds", compression="none", encoding="jpeg")
    done = command("-c", "\n".join(EXAMPLES[page]))
    assert done.returncode == 0, done.stderr


def test_the_options_page_follows_the_options():
    assert (ROOT / "docs/options.md").read_text() == runpy.run_path(str(ROOT / "scripts/make_options_page.py"))[
        "page"
    ]()


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_the_module_map_names_every_folder():
    text = (ROOT / "docs/architecture.md").read_text()
    folders = [
        path.parent for top in ("beam_pipeline", "shardmill", "trainer") for path in (ROOT / top).rglob("__init__.py")
    ]
    assert [folder for folder in folders if f"{folder.name}/" not in text] == []
