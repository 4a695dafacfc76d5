import numpy as np
import pytest
import scipy.sparse
import torch

from spikeloom.conversion.attention import VALUE_UNIT, encoder
from spikeloom.training.layers.attention_steps import attend, count_spikes, input_currents
from spikeloom.training.layers.sparse_product import drop_entries, sparse_product
from spikeloom.training.layers.surrogates import SLOPES, fire
from tests.networks import random_source


@pytest.fixture(params=[torch.float32, torch.float64], ids=["compiled", "plain"])
def either_path(request):
    torch.set_default_dtype(request.param)
    yield
    torch.set_default_dtype(torch.float32)


def agree(fast, plain, inputs):
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(plain)
    direction[::3] = 0
    torch.testing.assert_close(
        *(torch.autograd.grad(out, inputs, direction) for out in (fast, plain)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(("directed", "width", "dropped"), [(False, 5, 0), (True, 5, 0), (True, 19, 0.5)])
def test_attending_matches_the_equations_edge_by_edge(directed, width, dropped, either_path):
    torch.manual_seed(0)
    links = random_source(directed=directed).graph.links.astype(np.float32)
    values = torch.randn(60, 3, width, requires_grad=True)
    counts = (torch.randint(5, (60, 6)) * (torch.rand(60, 6) < 0.5)).to(values.dtype).requires_grad_()
    kept, pairs = drop_entries(links, dropped, 0), counts[:, None, ::2] + counts[None, :, 1::2]
    whole, weights = (pairs * torch.tensor(x.toarray())[..., None] + torch.eye(60)[..., None] for x in (links, kept))
    normalised = weights / (whole.sum(1, keepdim=True) * whole.sum(0, keepdim=True)).sqrt()
    agree(attend(values, counts, links, kept), torch.einsum("ijh,jhd->ihd", normalised, values), (values, counts))


@pytest.mark.parametrize("surrogate", SLOPES)
def test_counting_matches_a_neuron_stepped_through_time(surrogate, either_path):
    torch.manual_seed(0)
    expected, noise = torch.rand(50, requires_grad=True), torch.randn(8, 50)
    potential = plain = torch.zeros(50)
    for current in expected + noise:
        spikes = fire(potential + current - 1, False, surrogate, 2.0)
        potential, plain = potential + current - spikes.detach(), plain + spikes
    agree(count_spikes(expected.detach() + noise, expected, surrogate, 2.0), plain, (expected,))


@pytest.mark.parametrize(("channels", "neurons"), [(7, 2), (150, 20)])
def test_the_currents_are_those_of_the_integer_networks_spikes(channels, neurons, either_path):
    torch.manual_seed(0)
    values, theta, keys = torch.randn(600, channels) / 8, torch.rand(channels, neurons), np.arange(600, dtype=np.uint64)
    encode = encoder(1, 5, 3)
    spikes = encode.encode(np.rint(values.float().numpy() * VALUE_UNIT).astype(np.int64), keys)[:, :, 0]
    torch.testing.assert_close(input_currents(values, theta, encode, keys), torch.tensor(spikes).to(theta) @ theta)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_sparse_product(transposed):
    matrix = scipy.sparse.random(30, 41, 0.2, "csr", np.float32, 0)
    whole = torch.tensor((matrix.T if transposed else matrix).toarray())
    dense = torch.randn(whole.shape[1], 19, requires_grad=True)
    agree(sparse_product(matrix, dense, transposed), whole @ dense, (dense,))


def test_dropout_keeps_the_expected_value():
    kept = drop_entries(scipy.sparse.csr_matrix(np.ones((200, 200), np.float32)), 0.75, 1)
    assert kept.nnz == pytest.approx(10_000, rel=0.03)
    assert set(kept.data) == {4}
