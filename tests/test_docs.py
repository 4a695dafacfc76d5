"""The manual's `sh` and `python` blocks run, and with them every example. Its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import spikeloom
from tests.conftest import ROOT

README = ROOT / "README.md"
DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    """Return a page's runnable blocks. `make` is left to CI, which is started with it."""
    found = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if not code.startswith("make")]


def continued(page):
    """Return the page whose files this one uses, if there is one."""
    link = re.search(r"This\s+page\s+continues\s+\[[^]]*\]\(([^)]*)\)", page.read_text())
    return link and (page.parent / link[1]).resolve()


def with_continuations(page):
    return [page, *(later for other in MANUAL if continued(other) == page for later in with_continuations(other))]


def links(page):
    """Return the file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found]


def shell_lines(page):
    lines = [line for language, code in blocks(page) if language == "sh" for line in code.splitlines()]
    return [line.partition("#")[0].strip() for line in lines]


FIRST_PAGES = [page for page in MANUAL if blocks(page) and not continued(page)]


@pytest.mark.parametrize("first", FIRST_PAGES, ids=name)
def test_the_commands_run(first, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for page in with_continuations(first):
        for language, code in blocks(page):
            line = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            result = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
            assert result.returncode == 0, f"{name(page)}\n{code}\n{result.stderr}"


def test_every_page_with_commands_is_run():
    run = {page for first in FIRST_PAGES for page in with_continuations(first)}
    assert [name(page) for page in MANUAL if blocks(page) and page not in run] == []


def test_the_readmes_commands_are_those_of_the_first_tutorial():
    """They run there, which saves training the same network twice."""
    assert {language for language, _ in blocks(README)} == {"sh"}
    tutorial = shell_lines(DOCS / "tutorials" / "classify-nodes.md")
    assert [line for line in tutorial if line in shell_lines(README)] == shell_lines(README)


def test_the_reference_lists_every_public_name():
    reference = (DOCS / "reference" / "api.md").read_text()
    names = [*spikeloom.__all__, *spikeloom.nn.__all__, *spikeloom.extend.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


def test_every_example_is_run():
    code = "".join(code for page in MANUAL for _, code in blocks(page))
    assert [path.name for path in (ROOT / "examples").glob("*.py") if f"examples/{path.name}" not in code] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(MANUAL) - {target for target, _ in links(index)} == {index}


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *MANUAL], ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
