"""The `sh` and `python` blocks of the README and the docs run, in order, and with them every example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import spikeloom
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """`make` is left to CI, which is started with it."""
    found = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if not code.startswith("make")]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in blocks(page):
        line = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
        assert result.returncode == 0, f"{code}\n{result.stderr}"


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    names = [*spikeloom.__all__, *spikeloom.nn.__all__, *spikeloom.extend.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


def test_every_example_is_run():
    code = "".join(code for page in PAGES for _, code in blocks(page))
    assert [path.name for path in (ROOT / "examples").glob("*.py") if f"examples/{path.name}" not in code] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
