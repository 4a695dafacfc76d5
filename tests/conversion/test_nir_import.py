from functools import cache
from itertools import pairwise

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
    return sum(net(x)[0] for _ in range(STEPS))


def trained_in_snntorch(reset):
    torch.manual_seed(0)

    def leaky(size, **options):
        return snntorch.Leaky(
            torch.full((size,), 0.9), torch.ones(size), reset_mechanism=reset, init_hidden=True, **options
        )

    net = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64, 64), leaky(64), torch.nn.Linear(64, 10), leaky(10, output=True)
    )
    x, y, _, _ = digits()
    optimiser = torch.optim.Adam(net.parameters(), 0.005)
    for _ in range(12):
        for batch in torch.randperm(len(y)).split(64):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(spike_counts(net, x[batch]), y[batch]).backward()
            optimiser.step()
            for layer in net[2], net[4]:
                layer.mem = layer.mem.detach()
    return net


@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_a_network_from_snntorch_keeps_its_accuracy_and_is_exact_on_the_chips_graph(tmp_path, reset):
    net = trained_in_snntorch(reset)
    _, _, x, y = digits()
    accuracy = (spike_counts(net, x).argmax(1) == y).double().mean().item()
    nir.write(tmp_path / "digits.nir", export_to_nir(net, x[:1], ignore_dims=[0]))
    np.save(tmp_path / "x.npy", x.expand(STEPS, -1, -1, -1))
    np.save(tmp_path / "y.npy", y)

    files = tmp_path / "digits.nir", "--samples", tmp_path / "x.npy", "--labels", tmp_path / "y.npy"
    result = command("import-nir", *files, "--reset", reset, "--out", tmp_path / "run")
    assert "away from those of the file's float network" in result.out
    summary = spikeloom.verify(tmp_path / "run", backend="lava-stock", nodes=48)
    assert accuracy > 0.9
    assert summary["import"]["accuracy"] == pytest.approx(accuracy, abs=1.5 / len(y))
    assert abs(summary["integer"]["micro_f1"] - accuracy) <= 0.01
    assert 0 < summary["import"]["output_error"] < 0.15  # about 0.1, as the processor's training has it
    assert summary["arithmetic"] == "chip"
    assert summary["verify"]["lava-stock"]["spikes"] > 1_000
    assert summary["verify"]["lava-stock"]["mismatches"] == summary["integer"]["range_violations"] == 0
    spikeloom.report(tmp_path / "run")
    assert "It was imported from NIR" in (tmp_path / "run" / "report.html").read_text()


def lif(size, tau=4e-4, **given):
    ones = np.ones(size)
    return nir.LIF(**{"tau": tau * ones, "r": ones, "v_leak": 0 * ones, "v_threshold": ones} | given)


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
    summary = spikeloom.import_nir(file, x, tmp_path / "run", labels=expected.argmax(1), dt=0.001)
    assert summary["import"]["accuracy"] == 1
    assert summary["import"]["output_error"] < 0.05
    logits = spikeloom.load(tmp_path / "run").model(torch.tensor(x).float()).detach()
    assert np.isclose(logits, expected, atol=1e-4).all(1).mean() > 0.98


WEIGHTS = nir.Linear(np.ones((3, 6)))
LOOP = [("input", "w"), ("w", "n"), ("n", "back"), ("back", "n"), ("n", "output")]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ({"w": WEIGHTS, "wait": nir.Delay(np.ones(3)), "n": lif(3)}, None, r"wait \(Delay\)"),
        ({"w": WEIGHTS, "n": lif(3), "back": nir.Linear(np.eye(3))}, LOOP, "has a loop: .*back"),
        ({"w": WEIGHTS, "n": lif(3, tau=1e-5)}, None, r"n \(LIF\).*give --dt"),
        ({"w": WEIGHTS, "n": lif(3, tau=np.array([1, 2, 3]))}, None, "differ in tau"),
        ({"w": WEIGHTS, "li": nir.LI(*np.ones((3, 3))), "n": lif(3)}, None, r"li \(LI\).*only be the last"),
        ({"w": nir.Linear(np.ones((3, 5))), "n": lif(3)}, None, r"weights are \[3, 5\]"),
        ({"w": nir.Linear(np.full((3, 6), np.inf)), "n": lif(3)}, None, "not finite"),
        ({"w": WEIGHTS}, None, "through no LIF or IF"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(tmp_path, nodes, edges, message):
    with pytest.raises(InputError, match=message):
        spikeloom.import_nir(written(tmp_path / "own.nir", nodes, edges), np.ones((2, 4, 6)), tmp_path / "run")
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
