"""`doctor --chip`, against the stand-in."""

import re

import pytest

import spikeloom
from spikeloom.loihi_runtime import probes
from spikeloom.loihi_runtime.hardware import Board, Chip
from spikeloom.loihi_runtime.probes import PROBES, run_probes
from tests.conftest import ROOT
from tests.tables import command


@pytest.fixture(autouse=True)
def no_other_back_end(monkeypatch):
    monkeypatch.setattr("spikeloom.steps.diagnosis.BACKENDS", [])


def test_all_hold_on_a_chip_that_is_as_we_assume(standin):
    found = spikeloom.doctor(chip=True)["chip"]
    assert {name: probe["holds"] for name, probe in found.items()} == dict.fromkeys(PROBES, True)
    assert not any("of 0 spikes" in probe["found"] for probe in found.values())


@pytest.mark.parametrize("name", PROBES)
def test_each_notices_when_its_assumption_fails(standin, monkeypatch, name):
    monkeypatch.setenv("STANDIN_BREAKS", name)
    monkeypatch.setattr(probes, "PROBES", {name: PROBES[name]})
    assert not dict(run_probes(Chip(Board(), None)))[name]["holds"]


def test_the_command_says_what_to_do(standin, monkeypatch):
    monkeypatch.setenv("STANDIN_BREAKS", "graded")
    monkeypatch.setattr(probes, "PROBES", {name: PROBES[name] for name in ("timing", "graded")})
    result = command("doctor", "--chip")
    assert result.status == 1
    assert all(text in result.out for text in ("timing     holds", "graded     DOES NOT HOLD", "--input-threshold 1"))


def test_a_chip_is_needed_and_a_board_is_not_ignored():
    assert [command("doctor", *flags).status for flags in (["--chip"], ["--partition", "p"])] == [3, 2]


def test_the_docs_list_each_assumption_with_its_probe():
    section = (ROOT / "docs" / "loihi.md").read_text().partition("## Assumptions")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(PROBES)
