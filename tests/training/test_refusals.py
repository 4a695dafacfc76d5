"""A model that cannot be traced is refused with the user's own line, the reason and a remedy."""

import linecache
import re

import numpy as np
import pytest
import torch
from torch.nn import functional

from spikeloom import InputError, nn
from spikeloom.training.tracing.converting import wire
from spikeloom.training.tracing.storing import store_model
from tests.own_models import Own

LOADER = nn.SampleLoader(np.ones((3, 2, 4)))


def refusal(forward, **layers):
    """Return the message, and check that it ends with the marked line of this file."""
    with pytest.raises(InputError) as caught:
        wire(Own(forward, dense=nn.Linear(4, 4), fire=nn.Neurons(), **layers), LOADER)
    message, file, number, source = re.fullmatch(r"(.*)\n  at (.*), line (\d+): (.*)", str(caught.value)).groups()
    assert (file, source) == (__file__, linecache.getline(__file__, int(number)).strip())
    assert source.endswith("# here")
    return message


def over_the_tensor(model, x):
    for step in x:  # here
        spikes = model.fire(model.dense(step))
    return spikes


def over_its_shape(model, x):
    return torch.stack([model.dense(x[step]) for step in range(x.shape[0])])  # here


def over_its_length(model, x):
    return torch.stack([model.dense(x[step]) for step in range(len(x))])  # here


def over_a_number_with_a_state(model, x):
    currents, state = model.dense(x), model.fire.initial_state()
    for step in range(3):
        spikes, state = model.fire(currents[step : step + 1], state)  # here
    return spikes


def with_the_same_input(model, x):
    return torch.stack([model.fire(model.dense(x)) for _ in range(3)])  # here


def branching(model, x):
    spikes = model.fire(model.dense(x))
    if spikes.sum() > 3:  # here
        spikes = model.fire(model.dense(spikes))
    return spikes


def multiplying(model, x):
    currents = model.dense(x) * 2  # here
    return model.fire(currents)


def pooling(model, x):
    return functional.max_pool2d(x, 2)  # here


def out_of_order(model, x):
    spikes = model.fire(x)  # here
    return model.dense(spikes)


def calling_another(model, x):
    return model.other(model.dense(x), None)  # here


@pytest.mark.parametrize(
    "forward", [over_the_tensor, over_its_shape, over_its_length, over_a_number_with_a_state, with_the_same_input]
)
def test_a_loop_over_the_steps(forward):
    assert re.search("loop.*all steps at once.*Recurrent", refusal(forward))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (branching, "branches on a tensor"),
        (multiplying, "uses mul"),
        (pooling, "use spikeloom.nn.MaxPool2d"),
        (out_of_order, "model.fire (Neurons) is out of place"),
    ],
)
def test_an_operation(forward, reason):
    assert reason in refusal(forward)


def test_pytorchs_layers_for_one_step():
    assert "use spikeloom.nn.Conv2d," in refusal(calling_another, other=torch.nn.Conv2d(1, 1, 1))
    assert "use spikeloom.nn.BatchNorm," in refusal(calling_another, other=torch.nn.BatchNorm2d(1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_layer_of_pytorch_geometric():
    layer = pytest.importorskip("torch_geometric.nn").SAGEConv(4, 4)
    assert re.search("model.other is a SAGEConv of PyTorch Geometric.*TreeConv", refusal(calling_another, other=layer))


def test_neurons_of_snntorch_are_named_even_if_a_loop_comes_first():
    layer = pytest.importorskip("snntorch").Leaky(0.9)
    for forward in calling_another, over_its_shape:
        assert re.search("model.other is a Leaky of snnTorch.*Neurons.*import-nir", refusal(forward, other=layer))


def test_a_class_from_norses_package():
    cell = type("LIFCell", (torch.nn.Module,), {"__module__": "norse.torch.module.lif"})
    assert re.search("LIFCell of Norse.*Neurons.*import-nir", refusal(calling_another, other=cell()))


def test_a_stored_model_has_no_path_of_the_users():
    model = Own(lambda model, x: model.fire(model.dense(x)), dense=nn.Linear(4, 4), fire=nn.Neurons())
    assert "test_refusals" not in repr(store_model(model, LOADER, False).structure)
