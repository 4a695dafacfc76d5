"""Convolution, pooling and batch normalisation: their matrices, and quantized models that fire their runs' spikes."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import Dropout, Sequential

import spikeloom
from spikeloom import InputError, nn
from spikeloom.conversion.builder import Builder
from spikeloom.nn import AvgPool2d, BatchNorm, Conv1d, Conv2d, Flatten, Linear, MaxPool2d, Neurons, SumPool2d
from spikeloom.runs.folder import Run
from spikeloom.training.layers.stock import rule_for
from spikeloom.training.tracing.converting import checkpoint_of, wire
from tests.own_models import Own, assert_exact, train

SHAPE = 2, 7, 6


def samples(shape=SHAPE, graded=False, count=12):
    random = np.random.default_rng(0)
    size = 6, count, *shape
    return (random.normal(size=size) if graded else random.random(size) < 0.4).astype(np.float32)


def fire(**settings):
    return Neurons(**{"tau": 2, "threshold": 0.15, "threshold_gain": 0.05} | settings)


def by_channel(*values):
    return torch.nn.Parameter(torch.tensor(values)[:, None, None])


def random_window(random, dimensions):
    size, stride, dilation = (tuple(random.integers(1, 4, dimensions).tolist()) for _ in range(3))
    padding = tuple(int(random.integers(own // 2 + 1)) for own in size)
    return size, stride, padding, dilation, (4, *random.integers(7, 10, dimensions).tolist())


def wired(layer, shape):
    builder = Builder()
    result = layer.wire(builder, builder.features(int(np.prod(shape)), 1.0, False, shape=shape))
    return builder, result


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("seed", range(30))
def test_a_convolutions_matrix_is_pytorchs_convolution(seed):
    random = np.random.default_rng(seed)
    size, stride, padding, dilation, shape = random_window(random, 1 + seed % 2)
    if seed % 5 == 0:
        stride, padding = 1, ("same", "valid")[seed % 3 == 0]
    layer = (Conv1d, Conv2d)[seed % 2](4, 8, size, stride, padding, dilation, groups=2 ** (seed % 3))
    x = torch.from_numpy(samples(shape, graded=True, count=1))
    expected, (_, currents) = layer(x).detach(), wired(layer, shape)
    (branch,) = currents.branches
    assert currents.sample_shape == expected.shape[2:]
    np.testing.assert_allclose(
        branch.hops[0].weights @ x[0].numpy().ravel() + branch.bias, expected[0].ravel(), 0, 1e-5
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_poolings_matrix_is_pytorchs_pooling(seed):
    dimensions = 1 + seed % 2
    size, stride, padding, dilation, shape = random_window(np.random.default_rng(seed), dimensions)
    x = torch.from_numpy(samples(shape, count=1))
    mean = getattr(torch.nn, f"AvgPool{dimensions}d")(size, stride, padding)(x[:, 0])
    for kind, expected in ("Avg", mean), ("Sum", mean * np.prod(size)):
        layer = getattr(nn, f"{kind}Pool{dimensions}d")(size, stride, padding)
        pooled = wired(layer, shape)[1]
        np.testing.assert_allclose(layer(x)[:, 0], expected, 1e-6)
        np.testing.assert_allclose(pooled.pooling @ x[0].numpy().ravel() / pooled.unit, expected[0].ravel(), 1e-6)
    layer = getattr(nn, f"MaxPool{dimensions}d")(size, stride, padding, dilation, ceil_mode=seed % 3 == 0)
    builder, gated = wired(layer, shape)
    assert gated.sample_shape == layer(x).shape[2:]
    np.testing.assert_array_equal(builder._populations["pool1"].windows @ x[0].numpy().ravel() > 0, layer(x)[0].ravel())


def test_pytorchs_parameters_and_statistics_carry_over():
    theirs = Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3))
    ours = Sequential(Conv2d(2, 3, 3), BatchNorm(3))
    ours.load_state_dict(theirs.state_dict())
    x = torch.from_numpy(samples(graded=True))
    for training in True, False:
        torch.testing.assert_close(ours.train(training)(x).flatten(0, 1), theirs.train(training)(x.flatten(0, 1)))


def pools_everywhere(fire=fire):
    return Sequential(
        *(AvgPool2d(3, 1, 1), Conv2d(2, 4, 3, padding=1), BatchNorm(4), AvgPool2d(3, 1)),
        fire(tau=by_channel(2.0, 3.0, 4.0, 5.0), threshold=by_channel(0.04, 0.05, 0.06, 0.07)),
        *(
            MaxPool2d(2, 1),
            Dropout(0.1),
            Conv2d(4, 6, 2, padding=1, groups=2, bias=False),
            SumPool2d(2, 1),
            fire(tau_syn=2, threshold=0.02),
        ),
        *(AvgPool2d(3), Flatten(), Linear(6, 3)),
    )


def residual(fire=fire):
    def forward(model, x):
        first = model.fire[0](model.norm(model.first(x)))
        second = model.fire[1](model.pool(model.second(first)) + model.pool(first))
        joined = torch.cat([second, model.max(first)], 2)
        return model.readout(model.fire[2](model.dense(model.pool(joined).flatten(2))))

    return Own(
        forward,
        first=Conv2d(2, 3, 3, padding="same", bias=False),
        norm=BatchNorm(3, affine=False),
        second=Conv2d(3, 3, 3, padding=2, dilation=2),
        pool=AvgPool2d(2),
        max=MaxPool2d(2),
        dense=Linear(6, 8),
        fire=torch.nn.ModuleList([fire(), fire(tau=3.7, threshold=0.3), fire()]),
        readout=nn.CountReadout(8, 3),
    )


def with_a_weight_that_meets_only_padding():
    convolution = Conv2d(2, 5, (9, 3), stride=(7, 1), padding=(1, 0))
    convolution.weight.data[0, 0, 0, 0] = 3
    return Sequential(MaxPool2d(1), convolution, torch.nn.Flatten(2), fire(), nn.StepReadout(20, 3, 6))


def narrow_with_a_recurrent_layer():
    return Sequential(
        *(Flatten(2, 3), Conv1d(14, 4, 3), nn.SumPool1d(2, 1), fire(weight_bits=4), nn.AvgPool1d(3, 1, 1), Flatten()),
        *(Linear(12, 9), BatchNorm(9), nn.Recurrent(fire(), 9), Linear(9, 3), BatchNorm(3)),
    )


def dense_with_relays():
    return Sequential(Flatten(), Linear(84, 9), BatchNorm(9), Neurons(), Linear(9, 3))


@pytest.mark.parametrize(
    ("build", "graded", "backends"),
    [
        (pools_everywhere, True, ["lava", "lava-stock"]),
        (pools_everywhere, False, []),
        (residual, False, ["lava-stock"]),
        (with_a_weight_that_meets_only_padding, False, ["lava"]),
        (narrow_with_a_recurrent_layer, True, ["lava"]),
        (dense_with_relays, True, []),
    ],
)
def test_a_quantized_model_fires_the_spikes_of_its_run_and_is_rebuilt(build, graded, backends, tmp_path):
    torch.manual_seed(0)
    loader = nn.SampleLoader(samples(graded=graded), np.arange(12) % 3)
    model = train(nn.quantize(train(build(), loader), loader), loader)
    spikeloom.convert_model(model, loader, tmp_path / "run")
    run = spikeloom.load(tmp_path / "run")
    assert_exact(model, loader, Run(tmp_path / "run").network, backends)
    x = loader.inputs(np.arange(12))
    torch.testing.assert_close(run.model(x), model.eval()(x), rtol=0, atol=0)


@pytest.mark.parametrize("build", [pools_everywhere, residual])
def test_a_float_model_converts_to_nearly_its_spikes(build):
    torch.manual_seed(0)
    loader = nn.SampleLoader(samples(), np.arange(12) % 3)
    model = train(build(partial(fire, threshold_decay=1, threshold_gain=0)), loader)
    assert_exact(model, loader, checkpoint_of(model, loader).quantize(), differing=0.03)


def test_quantized_training_normalises_by_the_batch_even_from_a_factor_of_zero():
    torch.manual_seed(0)
    model = Sequential(Conv2d(2, 3, 3), BatchNorm(3), fire(), Flatten(), Linear(60, 3))
    loader = nn.SampleLoader(samples())
    nn.quantize(model, loader)
    model[1].weight.data = torch.tensor([0.0, 0.5, 2.0])
    currents = model[:2](loader.inputs(np.arange(12)))
    torch.testing.assert_close(currents.std((0, 1, 3, 4)), model[1].weight, rtol=0, atol=0.01)
    model[2:](currents).square().sum().backward()
    assert model[1].weight.grad.abs().min() > 0
    assert model[0].weight.grad.isfinite().all()


def test_a_large_convolution_is_never_dense():
    model = Sequential(Conv2d(2, 16, 5, 2, 1), fire(), Conv2d(16, 48, 1), fire(), MaxPool2d(2), Flatten())
    loader = nn.SampleLoader(samples((2, 34, 34), count=2))
    model.append(Linear(48 * 64, 3))
    checkpoint_of(Sequential(Conv2d(2, 1, 34), fire(), Flatten()), loader)  # loads the kernels
    tracemalloc.start()
    network = checkpoint_of(model, loader).quantize()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [population.channels for _, population in network.populations()] == [4_096, 12_288, 3_072]
    assert peak < 4_096 * 12_288  # less than a byte for each pair of neurons


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [Conv2d(2, 2, 1), MaxPool2d(2)], r"model\[1\] \(MaxPool2d\).*pool after the neurons"),
        (lambda: [SumPool2d(2), MaxPool2d(2)], "values other than 0 and 1"),
        (lambda: [Conv2d(2, 2, 1), AvgPool2d(3, 1, 1)], "another bias"),
        (lambda: [AvgPool2d(2, ceil_mode=True)], "ceil_mode=False"),
        (lambda: [Conv2d(2, 2, 3, padding=1, padding_mode="reflect")], "only 'zeros'"),
        (lambda: [Conv2d(3, 2, 1)], "takes 3 channels, but it is given 2"),
        (lambda: [Conv2d(2, 2, 8)], "larger than its input"),
        (lambda: [Conv2d(2, 7_000, 1)], "above the limit 262,144"),
        (lambda: [Conv1d(2, 2, 1)], r"takes \[channels, length\]"),
        (lambda: [Linear(6, 2)], "put a Flatten before it"),
        (lambda: [nn.OnOffEncoder()], "put a Flatten before it"),
        (lambda: [Conv2d(2, 2, 1), fire(), nn.CountReadout(84, 2)], "put a Flatten before it"),
        (lambda: [Conv2d(2, 2, 1), nn.Recurrent(fire(), 84)], "put a Flatten before it"),
        (lambda: [Conv2d(2, 2, 1), fire(), Conv2d(2, 2, 1), Flatten()], "currents of a convolution"),
        (lambda: [torch.nn.Flatten()], "start_dim=2"),
        (lambda: [Conv2d(2, 2, 1), AvgPool2d(2), BatchNorm(2)], "directly before it"),
        (lambda: [Conv2d(2, 2, 1), Flatten(), BatchNorm(84)], "directly before it"),
        (lambda: [Conv2d(2, 2, 1), SumPool2d(2, 1), fire(threshold=1 + torch.rand(6, 5))], "windows that overlap"),
    ],
)
def test_what_has_no_synapses_is_refused(layers, message):
    with pytest.raises(InputError, match=message):
        wire(Sequential(*layers()), nn.SampleLoader(samples()))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [Conv2d(2, 2, 1), fire(tau=2 + torch.rand(7, 6)), Flatten()], r"\[channels, 1, 1\]"),
        (lambda: [Conv2d(2, 2, 1), fire(), AvgPool2d(6, 1), Flatten(), Linear(4, 2)], "windows that overlap"),
        (lambda: [pool := AvgPool2d(2), Conv2d(2, 2, 1), fire(), pool, Flatten()], "used in two places"),
    ],
)
def test_what_would_not_round_exactly_converts_only_in_float(layers, message):
    torch.manual_seed(0)
    model, loader = Sequential(*layers()), nn.SampleLoader(samples(graded=True))
    with pytest.raises(InputError, match=message):
        nn.quantize(model, loader)
    assert_exact(model, loader, checkpoint_of(model, loader).quantize(), differing=0.03)


@pytest.mark.parametrize("layer", [nn.MaxPool1d(2), nn.AvgPool1d(2), nn.SumPool1d(3, 1), Conv1d(2, 2, 3, bias=False)])
def test_the_arguments_rebuild_a_layer(layer):
    assert repr(type(layer)(**rule_for(layer).arguments(layer))) == repr(layer)
