"""Stored runs in the simulator's arithmetic. The release of format 5 recorded what is expected of them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.conversion.files import fingerprint, load_checkpoint, save_checkpoint
from spikeloom.migrations.checkpoints import decode_checkpoint
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify, layer_spikes
from tests.conftest import ROOT
from tests.tables import command, contents

STORED = ROOT / "tests" / "fixtures" / "version5-simulator"
VERSION_1 = STORED.with_name("version1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
IN_FLOAT = json.loads(STORED.with_name("released-float-logits.json").read_text())
ADVICE = "`spikeloom convert RUN --out NEW`"


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_keeps_its_network_spikes_and_logits(name):
    run, expected = Run(STORED / name), EXPECTED[name]
    network, source, samples = run.checkpoint.quantize(), run.data.whole, run.data.split.test[:8]
    assert run.is_converted == (name != "unconverted")
    assert fingerprint(network) == expected["network"]
    assert classify(network, source, samples)[0].tolist() == expected["logits"]
    spikes = layer_spikes(network, source, samples)
    assert {f"layer{layer}": np.packbits(spikes[layer]).tobytes().hex() for layer in spikes} == expected["spikes"]


@pytest.mark.parametrize("name", EXPECTED)
def test_it_is_simulated_verified_and_reported(copy, name):
    run, expected = copy(name), EXPECTED[name]
    spikeloom.simulate(run)
    assert list(spikeloom.verify(run, backend="native")["verify"]) == ["native"]
    summary = spikeloom.report(run)
    assert {key: summary["integer"][key] for key in expected["integer"]} == pytest.approx(expected["integer"])
    assert (summary["firing"], summary["arithmetic"]) == (expected["firing"], "simulator")
    assert "convert RUN --out NEW" in (run / "report.html").read_text()


def test_it_runs_on_batched_lava_and_not_on_the_chips_graph(copy, caplog):
    checks = spikeloom.verify(copy("leaky"))["verify"]
    assert {name: check["mismatches"] for name, check in checks.items()} == {"native": 0, "lava": 0}
    assert "Nothing is verified on lava-stock" in caplog.text


@pytest.mark.parametrize("name", ["leaky", "unconverted", "gsat"])
def test_it_predicts_as_it_did(copy, name):
    table = spikeloom.predict(copy(name), VERSION_1 / "later.csv")
    np.testing.assert_allclose(table["confidence"], EXPECTED[name]["confidence"], atol=1e-9)


def test_it_scores_events_as_it_did(copy, tmp_path):
    run = copy("streamnet")
    spikeloom.stream(run, STORED / "later.csv", tmp_path / "live.csv")
    for table in spikeloom.predict(run, STORED / "later.csv"), pd.read_csv(tmp_path / "live.csv"):
        np.testing.assert_allclose(table["score"], EXPECTED["streamnet"]["scores"], rtol=1e-9)


@pytest.mark.parametrize("name", EXPECTED)
def test_its_model_loads_in_float_with_its_weights(name):
    trained, stored = spikeloom.load(STORED / name), Run(STORED / name).checkpoint.model.state
    model, loader = trained.model, trained.loader("test")
    np.testing.assert_equal({key: tensor.numpy() for key, tensor in model.state_dict().items()}, stored)
    logits = model(loader.inputs(loader.nodes[:32])).detach()
    expected = IN_FLOAT[f"{STORED.name}/{name}"]
    np.testing.assert_allclose(logits.sum(0) if logits.ndim == 3 else logits, expected, atol=1e-4)


def test_a_checkpoint_that_is_stored_again_keeps_its_network(tmp_path):
    save_checkpoint(tmp_path / "again", Run(STORED / "leaky").checkpoint)
    checkpoint, _ = load_checkpoint(tmp_path / "again", lambda *file: decode_checkpoint(*file, settings={}))
    assert fingerprint(checkpoint.quantize()) == EXPECTED["leaky"]["network"]


def test_whatever_needs_the_chips_graph_refuses_it_and_changes_nothing(copy, tmp_path):
    run = copy("leaky")
    before = contents(run)
    for line in ["deploy", run], ["deploy", run, "--dry-run"], ["simulate", run, "--backend", "lava-stock"]:
        result = command(*line)
        assert (result.status, ADVICE in " ".join(result.err.split())) == (2, True)
    with pytest.raises(InputError, match=ADVICE):
        spikeloom.lava_graph(run)
    assert contents(run) == before
    with pytest.raises(InputError, match=ADVICE):
        spikeloom.convert(run, nir=tmp_path / "network.nir")
    assert ADVICE in spikeloom.convert(copy("unconverted"))["fit"]["problem"]


@pytest.mark.parametrize("name", EXPECTED)
def test_converted_anew_it_runs_on_the_chips_graph(copy, tmp_path, name):
    assert spikeloom.convert(copy(name), out=tmp_path / "new")["arithmetic"] == "chip"
    check = spikeloom.deploy(tmp_path / "new", dry_run=True, nodes=4)["deploy"]["dry_run"]["simulator"]
    assert check["mismatches"] == 0 < check["spikes"]


def test_converting_anew_leaves_the_old_run_and_counts_the_changed_answers(tmp_path):
    run = shutil.copytree(VERSION_1 / "spikenet", tmp_path / "old")
    old = spikeloom.report(run)
    assert "appears to round differently" in (run / "report.html").read_text()
    before = contents(run)
    assert "answers differently on 0 of 96" in command("convert", run, "--out", tmp_path / "new").err
    assert command("convert", run, "--out", run, "--overwrite").status == 2
    assert contents(run) == before
    new = spikeloom.report(tmp_path / "new")
    assert (old["arithmetic"], new["arithmetic"]) == ("simulator", "chip")
    assert (old["integer"]["micro_f1"], new["integer"]["micro_f1"]) == (1, 1)
    assert "appears to round differently" not in (tmp_path / "new" / "report.html").read_text()
