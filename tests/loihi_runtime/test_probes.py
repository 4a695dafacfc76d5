"""`doctor --chip`, against the stand-in."""

import re

import pytest

import spikeloom
from spikeloom.loihi_runtime import probes
from spikeloom.loihi_runtime.assumptions import PROBES
from spikeloom.loihi_runtime.board import Board
from spikeloom.loihi_runtime.hardware import Chip
from spikeloom.loihi_runtime.probes import run_probes
from tests.conftest import ROOT
from tests.tables import command

REFUSED = "width", "fork"  # where these fail, the graph does not compile


@pytest.fixture(autouse=True)
def no_other_back_end(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("spikeloom.commands.diagnosis.BACKENDS", [])


def test_all_hold_on_a_chip_that_is_as_we_assume(standin):
    found = spikeloom.doctor(chip=True)["chip"]
    assert {name: probe["holds"] for name, probe in found.items()} == dict.fromkeys(PROBES, True)
    assert not any("of 0 spikes" in probe["found"] for probe in found.values())


@pytest.mark.parametrize("name", [name for name in PROBES if name not in REFUSED])
def test_each_notices_when_its_assumption_fails(standin, monkeypatch, name):
    monkeypatch.setenv("STANDIN_BREAKS", name)
    monkeypatch.setattr(probes, "PROBES", {name: PROBES[name]})
    found = dict(run_probes(Chip(Board(), None)))[name]
    assert (found["holds"], bool(re.fullmatch(r"[1-9][\d,]* of [\d,]+ spikes differ", found["found"]))) == (False, True)


@pytest.mark.parametrize("name", REFUSED)
def test_a_graph_that_is_refused_ends_the_probes_and_keeps_what_they_found(standin, monkeypatch, name):
    monkeypatch.setenv("STANDIN_BREAKS", name)
    monkeypatch.setattr(probes, "PROBES", {probe: PROBES[probe] for probe in ("timing", name, "graded")})
    result = command("doctor", "--chip")
    assert (result.status, "differ" in result.err + result.out) == (3, False)
    assert all(text in result.err for text in (f"probe `{name}`. Before it: timing holds.", PROBES[name].remedy))


def test_the_command_says_what_to_do(standin, monkeypatch):
    monkeypatch.setenv("STANDIN_BREAKS", "graded")
    monkeypatch.setattr(probes, "PROBES", {name: PROBES[name] for name in ("timing", "graded")})
    result = command("doctor", "--chip")
    assert result.status == 1
    assert all(text in result.out for text in ("timing     holds", "graded     DOES NOT HOLD", "--input-threshold 1"))


def test_a_chip_is_needed_and_a_board_is_not_ignored():
    lines = ["--chip"], ["--partition", "p"], ["--time-limit", 9], ["--chip", "--wait-limit", 0]
    assert [command("doctor", *flags).status for flags in lines] == [3, 2, 2, 2]


def test_the_docs_list_each_assumption_with_its_probe():
    section = (
        (ROOT / "docs" / "reference" / "loihi.md").read_text().partition("## Assumptions")[2].partition("\n## ")[0]
    )
    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(PROBES)
