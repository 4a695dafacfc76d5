import tracemalloc
from functools import cache
from itertools import pairwise

import h5py
import nir
import numpy as np
import pytest
import snntorch
import torch
from sklearn.datasets import load_digits
from snntorch.export_nir import export_to_nir

import spikeloom
from spikeloom import InputError
from tests.tables import command

STEPS = 12


@cache
def digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = torch.tensor(x[order] / 16).float().view(-1, 8, 8), torch.tensor(y[order])
    return x[:1_100], y[:1_100], x[1_100:], y[1_100:]


def spike_counts(net, x):
    for layer in net:
        if isinstance(layer, snntorch.Leaky):
            layer.reset_mem()
    return sum(net(x)[0].to(x) for _ in range(STEPS))


def trained_in_snntorch(reset):
    """In float64, so that every processor trains the same network."""
    torch.manual_seed(0)

    def leaky(size, **options):
        return snntorch.Leaky(
            torch.full((size,), 0.9), torch.ones(size), reset_mechanism=reset, init_hidden=True, **options
        )

    net = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64, 64), leaky(64), torch.nn.Linear(64, 10), leaky(10, output=True)
    ).double()
    net[3].register_forward_pre_hook(lambda layer, spikes: spikes[0].to(layer.weight))  # spikes are always float32
    x, y, _, _ = digits()
    x = x.double()
    optimiser = torch.optim.Adam(net.parameters(), 0.005)
    for _ in range(12):
        for batch in torch.randperm(len(y)).split(64):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(spike_counts(net, x[batch]), y[batch]).backward()
            optimiser.step()
            for layer in net[2], net[4]:
                layer.mem = layer.mem.detach()
    return net.float()


@pytest.mark.parametrize(("reset", "error"), [("subtract", 0.06), ("zero", 0.11)])
def test_a_network_from_snntorch_keeps_its_accuracy_and_is_exact_on_the_chips_graph(tmp_path, reset, error):
    net = trained_in_snntorch(reset)
    _, _, x, y = digits()
    counts = spike_counts(net, x).detach()
    accuracy = (counts.argmax(1) == y).double().mean().item()
    nir.write(tmp_path / "digits.nir", export_to_nir(net, x[:1], ignore_dims=[0]))
    np.save(tmp_path / "x.npy", x.expand(STEPS, -1, -1, -1))
    np.save(tmp_path / "y.npy", y)
    np.save(tmp_path / "counts.npy", counts)

    files = tmp_path / "digits.nir", "--samples", tmp_path / "x.npy", "--labels", tmp_path / "y.npy"
    result = command("import-nir", *files, "--outputs", tmp_path / "counts.npy", "--out", tmp_path / "run")
    assert "away from the library's own" in result.out
    assert "away from our own reading" in result.out
    summary = spikeloom.verify(tmp_path / "run", backend="lava-stock", nodes=48)
    assert accuracy > 0.9
    assert summary["import"]["accuracy"] == pytest.approx(accuracy, abs=1.5 / len(y))
    assert abs(summary["integer"]["micro_f1"] - accuracy) <= 0.01
    assert summary["import"]["reset"] == reset
    integer = spikeloom.load(tmp_path / "run").spikes(range(len(y)))["layer2"][:, :, 0].sum(0, int)
    away = np.abs(integer - counts.numpy()).sum() / max(integer.sum(), counts.sum().item())
    assert summary["import"]["library_error"] == pytest.approx(away)
    assert summary["import"]["output_error"] == pytest.approx(away, abs=0.001)
    assert 0 < away < error
    assert summary["arithmetic"] == "chip"
    assert summary["verify"]["lava-stock"]["spikes"] > 1_000
    assert summary["verify"]["lava-stock"]["mismatches"] == summary["integer"]["range_violations"] == 0
    spikeloom.report(tmp_path / "run")
    assert "It was imported from NIR" in (tmp_path / "run" / "report.html").read_text()


def lif(size, tau=4e-4, **given):
    ones = np.ones(size)
    return nir.LIF(**{"tau": tau * ones, "r": tau / 1e-4 * ones, "v_leak": 0 * ones, "v_threshold": ones} | given)


def written(path, nodes, edges=None):
    nodes = {"input": nir.Input(np.array([6])), **nodes, "output": nir.Output(np.array([3]))}
    edges = edges or list(pairwise(nodes))
    nir.write(path, nir.NIRGraph(nodes, edges, type_check=False))
    return path


def test_branches_resets_above_zero_and_a_last_integrator_follow_nirs_equations(tmp_path):
    random = np.random.default_rng(0)
    first, second, skip, last = (random.normal(0.3, 1, shape) for shape in [(8, 6), (5, 8), (5, 6), (3, 5)])
    rest, thresholds, gains = np.full(8, 0.2), random.uniform(0.6, 1.5, 8), random.uniform(0.2, 0.5, 5)
    nodes = {
        "first": nir.Affine(first, np.full(8, 0.1)),
        "lif": lif(8, tau=0.002, r=np.full(8, 2.0), v_leak=rest, v_reset=rest, v_threshold=thresholds),
        "second": nir.Linear(second),
        "skip": nir.Linear(skip),
        "if": nir.IF(gains, np.ones(5)),
        "last": nir.Linear(last),
        "li": nir.LI(np.full(3, 0.004), np.ones(3), np.zeros(3)),
    }
    path = ["input", "first", "lif", "second", "if", "last", "li", "output"]
    edges = [*pairwise(path), ("input", "skip"), ("skip", "if")]
    x = random.random((7, 200, 6)) < 0.4
    v, w, u, expected = rest, 0, 0, 0
    for values in x:
        v = v + 0.5 * (rest - v + 2 * (values @ first.T + 0.1))
        spikes = v > thresholds
        v = np.where(spikes, rest, v)
        w = w + gains * (spikes @ second.T + values @ skip.T)
        u = u + 0.25 * ((w > 1) @ last.T - u)
        w = w * (w <= 1)
        expected = expected + u

    file = written(tmp_path / "own.nir", nodes, edges)
    summary = spikeloom.import_nir(file, x, tmp_path / "run", labels=expected.argmax(1), outputs=expected, dt=0.001)
    assert summary["import"]["accuracy"] == 1
    assert 0 < summary["import"]["output_error"] < 0.03
    logits = spikeloom.load(tmp_path / "run").model(torch.tensor(x).float()).detach()
    assert np.isclose(logits, expected, atol=1e-4).all(1).mean() > 0.98


WEIGHTS = nir.Linear(np.ones((3, 6)))
LOOP = [("input", "w"), ("w", "n"), ("n", "m"), ("m", "back"), ("back", "n"), ("n", "output")]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ({"w": WEIGHTS, "wait": nir.Delay(np.ones(3)), "n": lif(3)}, None, r"wait \(Delay\)"),
        ({"w": WEIGHTS, "n": lif(3), "m": lif(3), "back": nir.Linear(np.eye(3))}, LOOP, "has a loop: .*back"),
        ({"w": WEIGHTS, "n": lif(3, tau=-1.0, r=np.ones(3))}, None, "tau is not above zero"),
        ({"w": WEIGHTS, "n": lif(3, tau=1e-5, r=np.ones(3))}, None, r"n \(LIF\).*give --dt"),
        ({"w": WEIGHTS, "pool": nir.SumPool2d(*np.ones((3, 2), int)), "n": lif(3)}, None, r"pool \(SumPool2d\).*\[3\]"),
        ({"w": WEIGHTS, "li": nir.LI(*np.ones((3, 3))), "n": lif(3)}, None, r"li \(LI\).*only be the last"),
        ({"w": nir.Linear(np.ones((3, 5))), "n": lif(3)}, None, r"weights are \[3, 5\]"),
        ({"w": nir.Linear(np.full((3, 6), np.inf)), "n": lif(3)}, None, "not finite"),
        ({"w": WEIGHTS}, None, "through no LIF or IF"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(tmp_path, nodes, edges, message):
    with pytest.raises(InputError, match=message):
        spikeloom.import_nir(written(tmp_path / "own.nir", nodes, edges), np.ones((2, 4, 6)), tmp_path / "run", dt=1e-4)
    assert not (tmp_path / "run").exists()


def test_samples_without_steps_need_a_number_of_them_and_nothing_is_unpickled(tmp_path):
    file = written(tmp_path / "own.nir", {"w": WEIGHTS, "n": lif(3)})
    still = np.random.default_rng(0).random((20, 2, 3))
    with pytest.raises(InputError, match="give --steps"):
        spikeloom.import_nir(file, still, tmp_path / "run")
    assert spikeloom.import_nir(file, still, tmp_path / "run", steps=5)["data"]["snapshots"] == 5
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(InputError, match=r"not a \.npy file of numbers"):
        spikeloom.import_nir(file, tmp_path / "objects.npy", tmp_path / "other")
    with pytest.raises(InputError, match="not a NIR file"):
        spikeloom.import_nir(tmp_path / "objects.npy", still, tmp_path / "other")


SPIKES = (np.random.default_rng(0).random((10, 40, 6)) < 0.4).astype(np.float32)


def from_snntorch(path, beta=0.9, **options):
    """An untrained network's file, and its spikes for `SPIKES`."""
    torch.manual_seed(0)
    linear = torch.nn.Linear(6, 3).requires_grad_(False)
    linear.weight += 0.35
    neurons = snntorch.Leaky(torch.full((3,), beta), torch.ones(3), init_hidden=True, **options)
    net = torch.nn.Sequential(linear, neurons)
    outputs = torch.stack([net(step) for step in torch.tensor(SPIKES)])
    nir.write(path, export_to_nir(net, torch.zeros(1, 6), ignore_dims=[0]))
    return path, outputs


@pytest.mark.parametrize("beta", [0.9, 1.0])
def test_the_reset_of_a_file_from_snntorch_is_not_guessed(tmp_path, beta):
    file, outputs = from_snntorch(tmp_path / "own.nir", beta)
    with pytest.raises(InputError, match="Give --reset subtract, which is snnTorch's default"):
        spikeloom.import_nir(file, SPIKES, tmp_path / "run", labels=outputs.sum(0).argmax(1))
    with pytest.raises(InputError, match=r"another network.*match --dt 0\.0001 --reset subtract"):
        spikeloom.import_nir(file, SPIKES, tmp_path / "run", outputs=outputs, reset="zero")
    assert not (tmp_path / "run").exists()
    found = spikeloom.import_nir(file, SPIKES, tmp_path / "run", reset="subtract")["import"]
    assert (found["dt"], found["reset"], found["library_error"]) == (1e-4, "subtract", None)
    assert found["spike_error"] < 0.05


def test_a_reset_that_changes_no_spike_need_not_be_given(tmp_path):
    file, _ = from_snntorch(tmp_path / "own.nir")
    assert spikeloom.import_nir(file, SPIKES[:1], tmp_path / "run")["import"]["reset"] == "zero"


def test_outputs_that_no_reading_gives_fail_the_import(tmp_path):
    file, outputs = from_snntorch(tmp_path / "own.nir", 0.6, reset_mechanism="none")
    for given, message in [
        (outputs, "No usual --dt or --reset gives them"),
        (outputs[:, :5], r"give \[10, 40, outputs\]"),
        (outputs[..., :2], "has 2 outputs, but the network gives 3"),
        (outputs / 0, "NaN or infinite"),
    ]:
        with pytest.raises(InputError, match=message):
            spikeloom.import_nir(file, SPIKES, tmp_path / "run", outputs=given)


@pytest.mark.parametrize(("tau", "dt"), [(1e-2, 1e-3), (1e-5, 1e-6), (1e-4, 1e-6)])
def test_a_time_step_that_the_file_does_not_show_is_not_assumed(tmp_path, tau, dt):
    """These are Norse's constants. The last file has r = tau / 1e-4 by chance, and a bias that dwarfs its spikes."""
    weights = np.random.default_rng(0).random((3, 6)) * 0.3 * tau / dt
    nodes = {"w": nir.Linear(weights), "n": lif(3, tau, r=np.ones(3)), "out": nir.Affine(np.eye(3), np.full(3, 100.0))}
    file = written(tmp_path / "own.nir", nodes)
    v, outputs = 0, 1_000
    for step in SPIKES:
        v = v + dt / tau * (step @ weights.T - v)
        outputs, v = outputs + (v > 1), v * (v <= 1)
    with pytest.raises(InputError, match=r"give --dt.*1e-4 for snnTorch.*1e-6 for Norse 1\.1.*1e-3.*Sinabs"):
        spikeloom.import_nir(file, SPIKES, tmp_path / "run")
    for wrong in None, tau / 1_000:
        with pytest.raises(InputError, match=f"match --dt {dt:g} --reset zero"):
            spikeloom.import_nir(file, SPIKES, tmp_path / "run", outputs=outputs, dt=wrong)
    graph = nir.read(file)
    graph.metadata["dt"] = dt
    nir.write(file, graph)
    assert spikeloom.import_nir(file, SPIKES, tmp_path / "run", outputs=outputs)["import"]["dt"] == dt


def test_neurons_without_a_leak_need_no_step_but_those_from_sinabs_need_a_reset(tmp_path):
    weights = nir.Linear(np.full((3, 6), 0.3))
    plain = written(tmp_path / "plain.nir", {"w": weights, "n": nir.IF(np.ones(3), np.ones(3))})
    assert spikeloom.import_nir(plain, SPIKES, tmp_path / "plain")["import"]["reset"] == "zero"
    file = written(tmp_path / "sinabs.nir", {"w": weights, "n": nir.IF(*np.ones((2, 3), np.float32))})
    with pytest.raises(InputError, match="Sinabs's default"):
        spikeloom.import_nir(file, SPIKES, tmp_path / "run")


def test_spikes_in_other_steps_are_reported_though_their_counts_agree(tmp_path):
    """The small weight, which rounds to zero, makes the file's neurons fire a step sooner."""
    weights = nir.Linear(np.array([[1, 0.001, 0, 0, 0, 0]] * 3))
    file = written(tmp_path / "own.nir", {"w": weights, "n": nir.IF(np.ones(3), np.full(3, 2.0005))})
    samples, outputs = np.zeros((4, 1, 6)), np.zeros((4, 1, 3))
    samples[:3, :, 0] = samples[0, :, 1] = outputs[1] = 1
    np.save(tmp_path / "x.npy", samples)
    np.save(tmp_path / "y.npy", outputs)
    files = "--samples", tmp_path / "x.npy", "--outputs", tmp_path / "y.npy"
    printed = " ".join(command("import-nir", file, *files, "--out", tmp_path / "run").out.split())
    assert "200.0% away step by step, and in their sums 0.0% away from the library's own" in printed
    assert "step by step, 100.0% of the spikes are lost, added or moved" in printed


def test_neurons_that_rest_above_their_threshold_start_there(tmp_path):
    file = written(tmp_path / "own.nir", {"w": WEIGHTS, "n": lif(3, tau=1e-3, v_leak=np.full(3, 1.2))})
    assert spikeloom.import_nir(file, np.zeros((40, 2, 6)), tmp_path / "run")["import"]["spike_error"] == 0
    period = np.ceil(np.log(0.2 / 1.2) / np.log(0.9))
    assert np.flatnonzero(spikeloom.load(tmp_path / "run").spikes([0])["layer1"][:, 0, 0, 0]).tolist() == [
        0,
        period,
        2 * period,
    ]


@pytest.mark.parametrize(("shape", "steps"), [((20, 1, 2, 3), None), ((20, 1, 6), 20)])
def test_samples_that_can_be_read_in_two_ways_are_refused_and_both_ways_can_be_had(tmp_path, shape, steps):
    file = written(tmp_path / "own.nir", {"w": WEIGHTS, "n": lif(3)})
    samples = np.random.default_rng(0).random(shape)
    with pytest.raises(InputError, match=r"20 samples or one sample of 20 steps.*\[20, 6\].*\[20, 1, 6\]"):
        spikeloom.import_nir(file, samples, tmp_path / "run", steps=steps)
    still = spikeloom.import_nir(file, samples.reshape(20, 6), tmp_path / "still", steps=5)["data"]
    single = spikeloom.import_nir(file, samples.reshape(20, 1, 6), tmp_path / "single")["data"]
    assert [(data["nodes"], data["snapshots"]) for data in (still, single)] == [(20, 5), (1, 20)]


@pytest.mark.parametrize("shape", [[8, 6], [5, 8, 2, 3]])
def test_a_batch_in_the_inputs_shape_is_passed_over(tmp_path, shape):
    nodes = {"w": WEIGHTS, "n": lif(3)}
    plain = spikeloom.import_nir(written(tmp_path / "plain.nir", nodes), SPIKES, tmp_path / "plain")
    file = written(tmp_path / "batch.nir", {"input": nir.Input(np.array(shape)), **nodes})
    assert spikeloom.import_nir(file, SPIKES, tmp_path / "batch")["import"] == plain["import"]


def test_a_network_whose_last_layer_never_fires_imports_with_a_warning(tmp_path):
    nodes = {"w": WEIGHTS, "n": lif(3), "weak": nir.Linear(np.eye(3) / 100), "last": lif(3)}
    np.save(tmp_path / "x.npy", SPIKES)
    file = written(tmp_path / "own.nir", nodes)
    result = command("import-nir", file, "--samples", tmp_path / "x.npy", "--out", tmp_path / "run")
    assert (result.status, "layer 2 is silent" in result.out) == (0, True)
    assert spikeloom.report(tmp_path / "run")["firing"]["by_layer"][-1] == 0


@pytest.mark.parametrize(
    ("shapes", "message"), [([(10**6, 10**6)], r"w/big0 is \[1000000, 1000000\]"), ([(8_000, 8_000)] * 3, "its arrays")]
)
def test_a_small_file_that_declares_huge_arrays_is_refused_unread(tmp_path, monkeypatch, shapes, message):
    file = written(tmp_path / "own.nir", {"w": WEIGHTS, "n": lif(3)})
    with h5py.File(file, "a") as opened:
        for number, shape in enumerate(shapes):
            opened.create_dataset(f"node/nodes/w/big{number}", shape, "f4", compression="gzip")
    monkeypatch.delattr(nir, "read")
    with pytest.raises(InputError, match=message):
        spikeloom.import_nir(file, SPIKES, tmp_path / "run")


def test_samples_that_are_held_still_are_never_repeated_in_memory_or_in_the_run(tmp_path):
    random = np.random.default_rng(0)
    graph = nir.NIRGraph.from_list(nir.Linear(random.normal(0, 0.03, (3, 256))), lif(3))
    nir.write(tmp_path / "own.nir", graph)
    samples = random.random((6_000, 256), np.float32)
    spikeloom.import_nir(tmp_path / "own.nir", samples[:50], tmp_path / "warm-up", steps=50)
    tracemalloc.start()
    try:
        spikeloom.import_nir(tmp_path / "own.nir", samples, tmp_path / "run", steps=50)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * samples.nbytes / 2
    assert (tmp_path / "run" / "features.safetensors").stat().st_size < 2 * samples.size
