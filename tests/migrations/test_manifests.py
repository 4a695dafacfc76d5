"""Manifests, data files and results of earlier formats become ordinary ones."""

import shutil

import pytest

import spikeloom
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.samples import SampleData
from spikeloom.graphs.settings import DataSettings
from spikeloom.graphs.snapshots import whole_timeline
from spikeloom.migrations.data import upgrade_timeline
from spikeloom.runs.folder import Run
from tests.conftest import ROOT
from tests.tables import command, contents, graph_tables

FIXTURES = ROOT / "tests" / "fixtures"
VERSION_1 = FIXTURES / "version1"
NOTE = "training goes on in the chip's"


@pytest.mark.parametrize(
    "options",
    [{}, {"snapshots": "year"}, {"snapshots": 3}, {"snapshots": 9}, {"snapshots": 3, "snapshot_by": "time"}],
    ids=str,
)
def test_a_timeline_that_was_stored_in_words_gets_its_spacing(options):
    settings = DataSettings.parse(options)
    timeline = whole_timeline(read_dataset(graph_tables()[0], settings), settings).recent(2)
    in_words = {key: value for key, value in timeline.to_json().items() if key not in ("spacing", "period")}
    assert timeline.spacing != "fixed"
    assert upgrade_timeline(in_words | {"rule": timeline.description}) == timeline.to_json()


def test_decisions_and_messages_are_taken_out_of_the_description():
    manifest = Run(FIXTURES / "version4" / "rare-by-time").manifest
    assert manifest.decision_rule.keys() == {"metric", "class_weights", "positive_class", "calibration"}
    assert any("the split is by time" in note for note in manifest.notes)
    assert not manifest.description.keys() & {*manifest.decision_rule, "notes", "warnings"}
    assert (manifest.kind, manifest.settings["align_features"]) == ("snapshots", False)


@pytest.mark.parametrize("name", ["version1/stack", "version5/imported"])
def test_samples_that_were_stored_as_a_graph_open_as_samples(name, tmp_path):
    run = shutil.copytree(FIXTURES / name, tmp_path / "run")
    assert isinstance(Run(run).data, SampleData)
    text = command("report", run).out
    assert ("time steps" in text, "accuracy" in text, "node" in text, "tree" in text) == (True, True, False, False)
    shutil.copytree(run, tmp_path / "before")
    spikeloom.convert(run, out=tmp_path / "new")
    assert contents(run) == contents(tmp_path / "before")
    assert (Run(tmp_path / "new").data.whole.features == Run(run).data.whole.features).all()


def test_only_training_on_leaves_the_simulators_arithmetic(tmp_path, caplog):
    caplog.set_level("INFO", "spikeloom")
    spikeloom.update(VERSION_1 / "spikenet", VERSION_1 / "later.csv", tmp_path / "moved", epochs=0)
    assert (spikeloom.report(tmp_path / "moved")["arithmetic"], NOTE in caplog.text) == ("simulator", False)
    assert Run(tmp_path / "moved").manifest.schema == Run(VERSION_1 / "spikenet").manifest.schema

    spikeloom.update(VERSION_1 / "spikenet", VERSION_1 / "later.csv", tmp_path / "trained", epochs=1)
    assert (spikeloom.report(tmp_path / "trained")["arithmetic"], NOTE in caplog.text) == ("chip", True)


def test_a_resumed_training_of_version_1_can_be_resumed_again(tmp_path):
    run = shutil.copytree(VERSION_1 / "unfinished-spikenet", tmp_path / "run")
    spikeloom.train(VERSION_1 / "graph", run, resume=True)
    assert spikeloom.train(VERSION_1 / "graph", run, resume=True, epochs=5)["training"]["epochs"] == 5


def test_a_report_of_an_earlier_release_is_replaced_and_a_users_file_is_not(run):
    data_file = run / "report.json"
    data_file.write_text('{\n "name": "run",\n "data": {\n  "nodes": 240\n }\n}\n')
    spikeloom.report(run)
    assert data_file.read_text().startswith('{\n "kind": "report"')
    spikeloom.report(run)
    data_file.write_text('{"kind": "my notes", "version": 1}')
    with pytest.raises(spikeloom.InputError, match="did not write this file"):
        spikeloom.report(run)
