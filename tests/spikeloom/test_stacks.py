import re
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import spikeloom
from spikeloom.nn import Linear, Neurons
from tests.tables import command


@pytest.mark.parametrize("is_binary", [False, True])
def test_a_stack_converts_verifies_and_deploys(tmp_path, standin, is_binary):
    torch.manual_seed(0)
    samples = (torch.rand(7, 60, 12) < 0.4).float() if is_binary else torch.randn(7, 60, 12) * 3
    first = Neurons(tau=2, threshold=0.3, threshold_decay=1, threshold_gain=0)
    layers = [nn.Sequential(Linear(12, 20), first), nn.Dropout(), Linear(20, 5, bias=False)]
    model = nn.Sequential(*layers, Neurons(threshold=0.2), *[Linear(5, 4)] * (not is_binary)).eval()
    labels = model(samples).sum(0).argmax(1)
    assert len(labels.unique()) > 1
    assert spikeloom.convert_stack(model, samples, tmp_path, labels=labels)["float"]["micro_f1"] == 1
    assert [check["mismatches"] for check in spikeloom.verify(tmp_path)["verify"].values()] == [0, 0, 0]
    assert spikeloom.deploy(tmp_path)["deploy"]["loihi"]["simulator"]["mismatches"] == 0
    summary = spikeloom.report(tmp_path)
    assert (summary["integer"]["micro_f1"] >= 0.9, summary["arithmetic"]) == (True, "chip")
    assert (summary["energy"]["work_per_node"]["graded"] == 0) == is_binary


def test_a_model_that_the_chips_arithmetic_would_lose_gets_it_all_the_same_with_a_warning(tmp_path):
    torch.manual_seed(0)
    samples = (torch.rand(8, 200, 12) < 0.4).float()
    model = nn.Sequential(
        Linear(12, 20), Neurons(tau=4, threshold=0.1, threshold_gain=0.3), Linear(20, 5, bias=False)
    ).eval()
    forced = spikeloom.convert_stack(model, samples, tmp_path)
    assert (forced["arithmetic"], "answers differently" in forced["data"]["warnings"][0]) == ("chip", True)


def test_a_loader_holds_only_one_int8_copy_of_long_samples():
    samples = np.random.default_rng(0).random((40, 4_000, 256), np.float32)
    tracemalloc.start()
    try:
        loader = spikeloom.nn.SampleLoader(samples)
        for other in loader.other_scales():
            assert other.graph.whole.features.max() < 127
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < samples.nbytes
    assert (loader.graph.whole.features[-1] == np.rint(samples[-1] * np.float64(127 / samples.max().item()))).all()


def test_expanded_samples_make_the_run_that_repeated_ones_make(tmp_path):
    torch.manual_seed(0)
    held = torch.randn(30, 5).expand(6, -1, -1)
    model = nn.Sequential(Linear(5, 9), Neurons(tau=2, threshold=0.3), Linear(9, 2))
    runs = []
    for name, samples in ("held", held), ("repeated", held.contiguous()):
        spikeloom.convert_stack(model, samples, tmp_path / name)
        runs.append(spikeloom.load(tmp_path / name))
    assert [len(run.graph.whole.features) for run in runs] == [1, 6]
    first, second = (run.spikes(range(30))["layer1"] for run in runs)
    assert 0 < first.mean() < 1
    assert np.array_equal(first, second)
    assert torch.equal(*(next(iter(run.loader("test")))[0] for run in runs))
    assert [check["mismatches"] for check in spikeloom.verify(tmp_path / "held")["verify"].values()] == [0, 0, 0]


def test_formats_that_training_has_outgrown_leave_a_warning_in_the_run(tmp_path):
    torch.manual_seed(0)
    samples = torch.randn(6, 40, 5)
    loader = spikeloom.nn.SampleLoader(samples)
    model = spikeloom.nn.quantize(nn.Sequential(Linear(5, 9), Neurons(), Linear(9, 2)), loader)
    model[0].weight.data *= 30
    kept = spikeloom.convert_model(model, loader, tmp_path / "kept")
    assert "layer1 are outside the chip's range" in kept["data"]["warnings"][0]
    lowered = spikeloom.convert_stack(model, samples, tmp_path / "lowered", calibration=samples)
    assert "outgrown" in lowered["data"]["warnings"][0]


def test_samples_need_no_labels(tmp_path):
    spikeloom.convert_stack(nn.Sequential(Linear(3, 2), Neurons()), torch.randn(4, 5, 3), tmp_path)
    assert "micro_f1" not in spikeloom.report(tmp_path)["integer"]


class Doubled(Linear):
    def forward(self, values):
        return 2 * super().forward(values)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Linear(3, 2), nn.ReLU()], r"model\[1\] is a ReLU"),
        ([Doubled(3, 2), Neurons()], r"model\[0\] is a Doubled"),
        ([Linear(3, 2), Linear(2, 2), Neurons()], r"model\[1\] \(Linear\) is out of place"),
        ([Linear(4, 2), Neurons()], "it is given 3"),
        ([Linear(3, 2)], "no Neurons"),
    ],
)
def test_what_cannot_convert_is_refused_by_name(tmp_path, layers, message):
    with pytest.raises(spikeloom.InputError, match=message):
        spikeloom.convert_stack(nn.Sequential(*layers), torch.randn(4, 5, 3), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_stack_can_train_quantized(tmp_path):
    torch.manual_seed(0)
    samples = torch.randn(6, 40, 5)
    loader = spikeloom.nn.SampleLoader(samples)
    model = spikeloom.nn.quantize(nn.Sequential(Linear(5, 9), Neurons(tau=3, threshold=0.3), Linear(9, 2)), loader)
    spikeloom.convert_model(model, loader, tmp_path)
    run = spikeloom.load(tmp_path)
    assert (run.spikes(range(40))["layer1"][:, :, 0] == model[:2](samples).detach().numpy()).all()
    torch.testing.assert_close(run.model(samples), model(samples))


def test_a_sequence_models_user_reads_of_samples_time_steps_and_accuracy(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(Linear(20, 32), Neurons(tau=2), Linear(32, 4))
    spikeloom.convert_stack(model, 3 * torch.rand(12, 64, 20), tmp_path, labels=torch.arange(64) % 4)
    results = [
        command(*line) for line in (["deploy", tmp_path, "--dry-run"], ["verify", tmp_path], ["report", tmp_path])
    ]
    page = re.sub(r"<style>.*?</style>|<[^>]*>", " ", (tmp_path / "report.html").read_text(), flags=re.DOTALL)
    assert "64 samples, 12 time steps, 4 classes" in results[-1].out
    assert "Accuracy" in page
    for text in page, *(result.out + result.err for result in results):
        found = re.findall(
            r"(?i).{0,30}\b(?:nodes?|trees?|snapshots?|micro-f1)\b.{0,30}", text.replace(str(tmp_path), "")
        )
        assert found == []
    summary = spikeloom.report(tmp_path)
    assert summary["integer"]["accuracy"] == summary["integer"]["micro_f1"]
    assert [summary["data"][key] for key in ("samples", "steps", "nodes", "snapshots")] == [64, 12, 64, 12]
