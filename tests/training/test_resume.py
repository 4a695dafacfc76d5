"""Stored weights load whole, or not at all."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import spikeloom
from spikeloom import InputError, nn
from spikeloom.base import storage
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.training.resume import restore, snapshot
from spikeloom.training.tracing.storing import restore_model
from tests.conftest import ROOT

VERSION_1 = ROOT / "tests" / "fixtures" / "version1"
MISFITS = {
    "readout.bias is missing": lambda arrays: {name: arrays[name] for name in arrays.keys() - {"readout.bias"}},
    "the model has no units": lambda arrays: arrays | {"units": np.ones(2)},
    r"readout.bias is \[1\], not \[3\]": lambda arrays: arrays | {"readout.bias": np.ones(1, np.float32)},
}


@pytest.mark.parametrize("message", MISFITS)
def test_weights_that_do_not_fit_are_named_and_change_nothing(message):
    model, other = (nn.SpikeNet(7, 3, 6, (4, 2)) for _ in range(2))
    before = snapshot(model)
    with pytest.raises(InputError, match=message):
        restore(model, MISFITS[message](snapshot(other)))
    np.testing.assert_equal(snapshot(model), before)
    restore(model, snapshot(other))
    np.testing.assert_equal(snapshot(model), snapshot(other))


@pytest.mark.parametrize("message", MISFITS)
def test_a_runs_model_does_not_load_with_them(message):
    stored = Run(VERSION_1 / "spikenet").checkpoint.model
    with pytest.raises(InputError, match=message):
        restore_model(replace(stored, state=MISFITS[message](stored.state)))


def test_only_an_unfinished_training_may_lack_its_gains():
    stored = Run(VERSION_1 / "gsat").checkpoint.model
    with pytest.raises(InputError, match=r"layer1\.gain is missing; layer2\.gain is missing"):
        restore_model(replace(stored, state={name: a for name, a in stored.state.items() if "gain" not in name}))


@pytest.mark.parametrize(
    ("model", "lost", "message"),
    [
        ("spikenet", "model/layer2.neighbours.weight", "layer2.conv.neighbour_weight is missing"),
        ("spikenet", "best/readout.bias", "readout.bias is missing"),
        ("gsat", "model/trained.layer1.bias", "trained.layer1.bias is missing"),
    ],
)
def test_a_training_does_not_resume_without_a_weight_and_keeps_its_state(tmp_path, model, lost, message):
    run = shutil.copytree(VERSION_1 / f"unfinished-{model}", tmp_path / "run")
    path = run / ".training" / staging.STATE
    stored = storage.load(path, "training state")
    del stored.arrays[lost]
    checksum = storage.save(path, "training state", stored.content, stored.arrays)
    with pytest.raises(InputError, match=f"do not fit the model: {message}$"):
        spikeloom.train(VERSION_1 / "graph", run, resume=True)
    assert storage.load(path, "training state").checksum == checksum
