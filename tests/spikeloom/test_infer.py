"""New samples and lasting state: `infer`, and `predict` on an array."""

import copy
import json
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import mean_absolute_error, r2_score

import spikeloom
from spikeloom import InputError, nn
from spikeloom.conversion.files import fingerprint, load_network
from spikeloom.nn import CountReadout, LeakyReadout, Linear, Neurons, Recurrent, SampleLoader, StepReadout, quantize
from spikeloom.runs.folder import Run
from spikeloom.sim import sequences
from spikeloom.sim.executor import classify

FIXTURES = Path(__file__).parents[1] / "fixtures"
STEPS = 12


def values(steps, batch, seed=0):
    return torch.rand(steps, batch, 5, generator=torch.Generator().manual_seed(seed))


class Adaptive(torch.nn.Module):
    """Recurrent adaptive neurons with unlike time constants, whose second layer reads the input too."""

    def __init__(self, readout=None):
        super().__init__()
        torch.manual_seed(0)
        adapting = {"threshold": 0.3, "threshold_baseline": 0.3, "threshold_decay": 0.98, "threshold_gain": 0.05}
        self.first, self.second, self.skip = Linear(5, 8), Linear(8, 6), Linear(5, 6)
        self.hidden = Recurrent(Neurons(tau=torch.tensor([3.0, 6.0] * 4), tau_syn=2.0, **adapting), 8)
        self.last = Neurons(tau=torch.tensor([2.0, 4.0] * 3), reset="subtract", **adapting)
        self.readout = readout or Linear(6, 3)
        self.first.weight.data.abs_()
        self.second.weight.data.abs_()
        self.skip.weight.data.abs_()

    def forward(self, x):
        return self.readout(self.last(self.second(self.hidden(self.first(x))) + self.skip(x)))


def converted(model, out, **options):
    quantize(model, SampleLoader(values(STEPS, 16)))
    spikeloom.convert_stack(model, values(STEPS, 10, seed=1), out, **options)
    return spikeloom.load(out)


def random_cuts(steps, count, seed=0):
    inner = np.random.default_rng(seed).choice(np.arange(2, steps), count, replace=False)
    return list(pairwise([0, 1, *sorted(inner.tolist()), steps]))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    labels = ["cat", "dog", "ant", "dog", "cat"] * 2
    return converted(Adaptive(), tmp_path_factory.mktemp("infer") / "run", labels=labels, classes=["ant", "cat", "dog"])


def stored_copy(name, folder):
    return shutil.copytree(FIXTURES / name, folder / "run")


@pytest.mark.parametrize("name", [None, "version1/stack", "version5-simulator/stack"])
def test_calls_cut_at_random_give_what_one_call_gives(run, name, tmp_path):
    run = spikeloom.load(stored_copy(name, tmp_path)) if name else run
    own = run.loader("test").inputs(np.arange(3))
    samples = own.repeat(300 // len(own) + 1, 1, 1)[:300]
    whole, parts, state = run.infer(samples), [], None
    for first, last in random_cuts(300, 20):
        parts.append(run.infer(samples[first:last], state))
        parts[-1].state.save(tmp_path / "state")
        state = run.load_state(tmp_path / "state")
    for layer, spikes in whole.spikes.items():
        assert 0 < spikes.mean() < 1
        for kind in "spikes", "potentials", "thresholds":
            joined = np.concatenate([getattr(part, kind)[layer] for part in parts])
            np.testing.assert_array_equal(joined, getattr(whole, kind)[layer])
    np.testing.assert_array_equal(parts[-1].logits, whole.logits)
    np.testing.assert_allclose(whole.outputs.sum(0), whole.logits)


@pytest.mark.parametrize("name", ["version1/stack", "version5-simulator/stack", "version5/imported"])
def test_a_stored_run_infers_its_own_logits_and_keeps_its_results(name, tmp_path):
    path = stored_copy(name, tmp_path)
    opened, loaded = Run(path), spikeloom.load(path)
    nodes = opened.data.split.test
    expected = classify(opened.network, opened.data.whole, nodes)[0] * opened.network.scale
    np.testing.assert_array_equal(loaded.infer(loaded.loader("test").inputs(nodes)).logits, expected)
    assert fingerprint(opened.network) == fingerprint(load_network(path / "network.safetensors"))
    assert opened.result("fit")


@pytest.mark.parametrize(
    "readout",
    [
        lambda: Linear(6, 3),
        lambda: CountReadout(6, 3),
        lambda: CountReadout(6, 3, mean=True),
        lambda: LeakyReadout(6, 3, [0.9, 0.5, 0.0]),
    ],
)
def test_logits_are_the_quantized_models_for_any_length(readout, tmp_path):
    model = Adaptive(readout())
    run = converted(model, tmp_path / "run")
    for steps in 3, STEPS, 50:
        samples = values(steps, 4, seed=2)
        expected = run.model(samples).detach()
        expected = expected.sum(0) if expected.ndim == 3 else expected
        np.testing.assert_allclose(run.infer(samples).logits, expected, rtol=1e-4, atol=1e-4)
    network = load_network(tmp_path / "run" / "network.safetensors")
    assert (network.chain.gather.shape, round(network.chain.gather.unit)) == ((5,), 127)
    own = classify(network, run.graph.whole, np.arange(10))[0] * network.scale
    np.testing.assert_array_equal(run.infer(values(STEPS, 10, seed=1)).logits, own)


def test_a_step_readout_takes_only_its_own_length(tmp_path):
    model = Adaptive(StepReadout(6, 3, STEPS))
    run = converted(model, tmp_path / "run")
    result = run.infer(values(STEPS, 2))
    np.testing.assert_allclose(result.logits, model(values(STEPS, 2)).detach(), atol=1e-5)
    for steps, state in (STEPS + 1, None), (STEPS, result.state):
        with pytest.raises(InputError, match="weights for each of 12 steps"):
            run.infer(values(steps, 2), state)


@pytest.mark.parametrize("options", [{"tau": 4.0, "threshold_decay": 0.9, "v_reset": -0.1}, {"threshold_decay": 0.5}])
def test_potentials_and_thresholds_are_in_the_models_units(options, tmp_path):
    linear = Linear(1, 1, bias=False)
    linear.weight.data.fill_(1)
    model = torch.nn.Sequential(linear, Neurons(threshold=2.0, threshold_gain=0.5, reset="subtract", **options))
    samples = torch.full((20, 1, 1), 0.05)
    samples[10] = 12.7 if "tau" in options else 1.27
    samples[:10] = samples[11:] = samples[10] / 127 * 2
    spikeloom.convert_stack(model, samples, tmp_path / "run")
    result = spikeloom.load(tmp_path / "run").infer(samples)
    spikes, potentials, thresholds = (
        getattr(result, k)["layer1"].ravel() for k in ("spikes", "potentials", "thresholds")
    )
    decay, tau, rest = options["threshold_decay"], options.get("tau", 1), options.get("v_reset", 0)
    np.testing.assert_allclose(thresholds[1:], decay * thresholds[:-1] + 0.5 * spikes[:-1], rtol=1e-5)
    np.testing.assert_allclose(potentials[0], rest + samples[0].item() / tau, atol=0.02)
    assert spikes[10]
    assert (spikes == (potentials > thresholds))[np.abs(potentials - thresholds) > 0.01].all()


def test_a_state_never_changes_and_serves_only_its_own_run_and_batch(run, tmp_path):
    state = run.infer(values(30, 2)).state
    before = copy.deepcopy(state)
    first, second = (run.infer(values(9, 2, seed=3), state) for _ in range(2))
    np.testing.assert_array_equal(first.potentials["layer2"], second.potentials["layer2"])
    assert all((state.arrays[name] == array).all() for name, array in before.arrays.items())
    assert (state.steps, first.state.steps) == (30, 39)
    with pytest.raises(InputError, match="batch of 2, but the samples are a batch of 3"):
        run.infer(values(9, 3), state)
    with pytest.raises(InputError, match="another network"):
        converted(Adaptive(CountReadout(6, 3)), tmp_path / "other").infer(values(9, 2), state)
    with pytest.raises(InputError, match="earlier result's"):
        run.infer(values(9, 2), first)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="is not a saved state"):
        state.save(tmp_path / "notes")


def test_bad_input_is_counted_or_refused(run, tmp_path, caplog):
    samples = values(5, 2)
    samples[0, 0, :3] = 4
    assert run.infer(samples).clipped == 3
    assert "3 input values were cut off" in caplog.text
    for bad, cause in (samples[0], r"\[steps, batch, 5\]"), (samples[:0], "not empty"), (samples / 0, "infinite"):
        with pytest.raises(InputError, match=cause):
            run.infer(bad)
    model = torch.nn.Sequential(
        Linear(5, 2), Neurons(tau=50.0, reset="subtract", threshold=0.1, threshold_gain=0.0, threshold_decay=1.0)
    )
    model[0].weight.data.fill_(-40)
    spikeloom.convert_stack(model, torch.eye(5)[:3, None], tmp_path / "spikes")
    on_spikes = spikeloom.load(tmp_path / "spikes")
    with pytest.raises(InputError, match="takes spikes, but 50 values"):
        on_spikes.infer(samples)
    assert on_spikes.infer(np.ones((300, 1, 5))).range_violations
    assert "currents of layer1 are outside the chip's range" in caplog.text
    with pytest.raises(InputError, match="not sequences"):
        spikeloom.load(FIXTURES / "version1/spikenet").infer(samples)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_default_neurons_that_were_converted_for_few_steps_adapt_over_many(is_quantized, tmp_path, caplog):
    torch.manual_seed(0)
    model, long = torch.nn.Sequential(Linear(5, 32), Neurons()).eval(), values(60, 4)
    model[0].weight.data.abs_()
    real = model(long).detach().numpy()
    if is_quantized:
        quantize(model, SampleLoader(values(3, 40)))
    spikeloom.convert_stack(model, values(3, 40), tmp_path)
    spikes = spikeloom.load(tmp_path).infer(long).spikes["layer1"]
    assert "do not follow the model's" not in caplog.text
    assert spikes.sum() == pytest.approx(real.sum(), rel=0.1)  # the bound of any conversion
    if is_quantized:
        np.testing.assert_array_equal(spikes, model(long).detach())


class Skipping(torch.nn.Module):
    """Leaky neurons with a skip that has no weights, which keeps them from taking traces."""

    def __init__(self):
        super().__init__()
        self.first, self.hidden, self.second, self.last = Linear(5, 2), Neurons(), Linear(2, 2), Neurons(tau=2)

    def forward(self, x):
        spikes = self.hidden(self.first(x))
        return self.last(self.second(spikes) + spikes)


def test_a_threshold_schedule_that_ends_early_is_warned_of(tmp_path, caplog):
    for steps, warns in (40, False), (3, True):
        model = quantize(Skipping(), SampleLoader(values(steps, 4)))
        spikeloom.convert_stack(model, values(steps, 4), tmp_path / str(steps))
        spikeloom.load(tmp_path / str(steps)).infer(values(60, 1))
        assert ("do not follow the model's" in caplog.text) == warns


def test_predict_answers_and_scores_a_file_in_batches(run, tmp_path, monkeypatch):
    samples = values(40, 7, seed=4).numpy()
    np.save(tmp_path / "x.npy", samples)
    logits = run.infer(samples).logits
    answers = np.array(["ant", "cat", "dog"])[logits.argmax(1)]
    monkeypatch.setattr(sequences, "_BATCH_VALUES", 300)
    table = spikeloom.predict(run.path, tmp_path / "x.npy", labels=answers, probabilities=True)
    assert table["class"].tolist() == answers.tolist()
    np.testing.assert_allclose(table[["p_ant", "p_cat", "p_dog"]], torch.tensor(logits).softmax(1))
    assert table.attrs["summary"]["predict"]["scores"]["accuracy"] == 1
    with pytest.raises(InputError, match="'cow' is none of the classes"):
        spikeloom.predict(run.path, samples, labels=["cow"] * 7)
    with pytest.raises(InputError, match="takes no separator"):
        spikeloom.predict(run.path, samples, separator=";")
    with pytest.raises(InputError, match="is an input of this command"):
        spikeloom.predict(run.path, tmp_path / "x.npy", tmp_path / "x.npy", overwrite=True)


def test_infer_and_the_command_line_need_no_pytorch(run, tmp_path):
    np.save(tmp_path / "x.npy", values(20, 3).numpy())
    np.save(tmp_path / "y.npy", np.array(["cat", "dog", "ant"]))
    script = f"""
import runpy, sys, spikeloom
sys.modules["torch"] = None
spikeloom.load({str(run.path)!r}).infer("x.npy")
sys.argv = ["spikeloom", "predict", {str(run.path)!r}, "x.npy", "--labels", "y.npy", "--out", "p.csv"]
runpy.run_module("spikeloom", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "on 3 labelled samples" in done.stdout, done.stderr
    assert pd.read_csv(tmp_path / "p.csv").columns.tolist() == ["sample", "class", "confidence"]


@pytest.mark.parametrize("each_step", [False, True])
def test_regression_is_scored_beside_the_mean(each_step, tmp_path):
    model = Adaptive(LeakyReadout(6, 2, 0.8, each_step=each_step))
    quantize(model, SampleLoader(values(STEPS, 16)))
    samples = values(STEPS, 10, seed=1)
    outputs = model(samples).detach().numpy()
    targets = outputs + np.random.default_rng(0).normal(0, 0.05, outputs.shape)
    spikeloom.convert_stack(model, samples, tmp_path / "run", targets=targets)
    scores = spikeloom.simulate(tmp_path / "run")["integer"]
    right, given = targets.reshape(-1, 2), outputs.reshape(-1, 2)
    assert scores["r2"] == pytest.approx(r2_score(right, given, multioutput="variance_weighted"), abs=1e-4)
    assert scores["mae"] == pytest.approx(mean_absolute_error(right, given), abs=1e-4)
    assert scores["rmse_of_mean"] == pytest.approx(np.sqrt(right.var(0).mean()))
    table = spikeloom.predict(tmp_path / "run", samples, labels=targets)
    assert table.columns.tolist() == ["sample", *["step"] * each_step, "value_0", "value_1"]
    assert table.attrs["summary"]["predict"]["scores"]["rmse"] == pytest.approx(scores["rmse"])
    np.testing.assert_allclose(table["value_1"], outputs[..., 1].T.ravel(), atol=1e-4)
    if each_step:
        spikeloom.report(tmp_path / "run")
        assert "Root mean square error" in (tmp_path / "run" / "report.html").read_text()
        mean = json.loads((tmp_path / "run" / "report.json").read_text())["comparison"]["models"]["mean"]
        assert mean["rmse"] == pytest.approx(scores["rmse_of_mean"])
        with pytest.raises(InputError, match=r"targets (are )?for each step"):
            spikeloom.convert_stack(Adaptive(CountReadout(6, 2)), samples, tmp_path / "counts", targets=targets)
    with pytest.raises(InputError, match="the model has 3 outputs, but the targets have 2"):
        spikeloom.convert_stack(Adaptive(), samples, tmp_path / "wide", targets=targets)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_test_samples_decide_nothing_after_quantize_or_with_calibration(is_quantized, tmp_path):
    networks = []
    for number, samples in enumerate([values(STEPS, 4) / 9, values(STEPS, 4) * 200, values(STEPS, 4) > 0.5]):
        model = quantize(Adaptive(), SampleLoader(values(STEPS, 16))) if is_quantized else Adaptive()
        calibration = None if is_quantized else values(STEPS, 16)
        out = tmp_path / str(number)
        summary = spikeloom.convert_stack(model, samples, out, labels=[0, 1, 2, 0], calibration=calibration)
        assert summary["float"]["nodes"] == 4
        assert any("cut off" in warning for warning in summary["data"]["warnings"]) == (number == 1)
        networks.append((fingerprint(Run(out).network), Run(out).network.chain.gather.unit))
    assert len(set(networks)) == 1


def test_a_model_quantized_for_spikes_refuses_values(tmp_path):
    model = quantize(Adaptive(), SampleLoader(values(STEPS, 4) > 0.5))
    with pytest.raises(InputError, match="quantized for spikes"):
        spikeloom.convert_stack(model, values(STEPS, 4), tmp_path / "run")


def test_classes_name_the_outputs_in_order():
    loader = SampleLoader(values(2, 3), ["up", "down", "up"], classes=["up", "left", "down"])
    assert (loader.graph.classes, loader.graph.labels.tolist()) == (("up", "left", "down"), [0, 2, 0])
    with pytest.raises(InputError, match="from 0 to 1"):
        SampleLoader(values(2, 3), [0, 1, 2], classes=["a", "b"])
    with pytest.raises(InputError, match="give `classes`"):
        SampleLoader(values(2, 3), ["up", "down", "up"])


def test_the_free_running_lava_graph_fires_the_spikes_of_one_call(run, tmp_path):
    np.save(tmp_path / "x.npy", values(60, 2, seed=5).numpy())
    command = [sys.executable, Path(__file__).with_name("free_lava.py"), run.path, tmp_path / "x.npy", "6"]
    found = json.loads(subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout)
    assert min(found.pop("spikes").values()) > 50
    assert found == {"mismatches": 0, "same_logits": True, "encodes_a_cycle": True}


@pytest.mark.parametrize("pooling", [nn.AvgPool2d, nn.SumPool2d])
def test_images_keep_their_shape_and_their_trained_scale(pooling, tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        pooling(3), nn.Conv2d(1, 2, 2), Neurons(tau=2, threshold=0.1), nn.Flatten(), Linear(8, 3)
    )
    images = torch.rand(6, 4, 1, 9, 9) * 2 - 1
    loader = SampleLoader(images)
    quantize(model, loader)
    spikeloom.convert_stack(model, images / 3, tmp_path / "run")
    assert Run(tmp_path / "run").network.chain.gather.unit == loader.arguments()["unit"]
    result = spikeloom.load(tmp_path / "run").infer(images)
    assert result.potentials["layer1"].shape == (6, 4, 2, 2, 2)
    assert result.spikes["layer1"].any()
    np.testing.assert_array_equal(result.spikes["layer1"], model[:3](images).detach())
    beyond = spikeloom.load(tmp_path / "run").infer(4 * images)
    np.testing.assert_array_equal(beyond.spikes["layer1"], model.eval()[:3](4 * images).detach())


@pytest.mark.parametrize("options", [{}, {"tau": 2, "tau_syn": 2, "threshold_baseline": 1}])
def test_a_quantized_model_cuts_off_samples_as_its_run_does(options, tmp_path):
    torch.manual_seed(0)
    samples = torch.randn(20, 9, 3)
    model = quantize(torch.nn.Sequential(Linear(3, 16), Neurons(**options)), SampleLoader(samples)).eval()
    spikeloom.convert_stack(model, samples, tmp_path)
    result = spikeloom.load(tmp_path).infer(5 * samples)
    assert result.clipped
    np.testing.assert_array_equal(result.spikes["layer1"], model(5 * samples).detach())


def test_samples_with_the_batch_first_are_named(tmp_path, caplog):
    model, samples = torch.nn.Sequential(Linear(5, 2), Neurons(threshold=0.1)), values(20, 3)
    with pytest.raises(InputError, match="transpose them"):
        spikeloom.convert_stack(model, samples.swapaxes(0, 1), tmp_path, labels=[0, 1, 0])
    with pytest.raises(InputError, match=r"SampleLoader\(samples\)"):
        quantize(model, samples)
    spikeloom.convert_stack(model, samples, tmp_path)
    for given, warns in (samples, False), (samples.swapaxes(0, 1), True):
        spikeloom.predict(tmp_path, given)
        assert ("swap the first two axes" in caplog.text) == warns


def test_a_neuron_that_calibration_never_fired_has_room_to_subtract(tmp_path):
    neurons = Neurons(tau=4, threshold_baseline=1, threshold_gain=0, reset="subtract")
    model = torch.nn.Sequential(Linear(8, 1, bias=False), neurons).eval()
    model[0].weight.data[:] = 0.4
    weak, strong = torch.zeros(40, 2, 8), torch.ones(40, 2, 8)
    weak[::20, :, 0], strong[1::2] = 1, 0
    assert not model(weak).any()
    spikeloom.convert_stack(model, weak, tmp_path)
    result = spikeloom.load(tmp_path).infer(strong.numpy())
    assert result.range_violations == 0
    assert np.abs(result.spikes["layer1"].sum(0) - model(strong).sum(0).detach().numpy()).max() <= 1


def test_a_neuron_fires_just_where_its_potential_reaches_its_threshold(tmp_path):
    result = converted(Adaptive(), tmp_path / "run").infer(values(100, 200, seed=2))
    for layer, spikes in result.spikes.items():
        np.testing.assert_array_equal(spikes, result.potentials[layer] >= result.thresholds[layer])
