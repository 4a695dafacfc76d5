"""A user's layer of adaptive neurons beside other libraries' leaky ones, which do not adapt, on random spikes."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import norse.torch as norse
import snntorch
import torch
from spikingjelly.activation_based import neuron
from timing import Race, race
from torch import Tensor

import spikeloom
from spikeloom.nn import CountReadout, Linear, Neurons, Recurrent, SampleLoader, quantize

SIZES = (8, 32, 8, 96), (256, 32, 64, 64), (100, 64, 700, 256), (40, 256, 200, 128), (100, 128, 700, 512)
_LEAK, _THRESHOLD = 0.75, 0.4

Layer = Callable[[Tensor], Tensor]
"""Turns currents `[steps, batch, neurons]` into spike counts."""


def stepped(step: Callable[..., tuple], feedback: torch.nn.Module | None, first: Callable = torch.zeros_like) -> Layer:
    """Run `step(current, state)`, which returns the spikes and the next state."""

    def counts(currents: Tensor) -> Tensor:
        spikes = total = torch.zeros_like(currents[0])
        state = first(spikes)
        for current in currents:
            spikes, state = step(current + feedback(spikes) if feedback else current, state)
            total = total + spikes
        return total

    return counts


def in_spikingjelly(feedback: torch.nn.Module | None) -> Layer:
    node = neuron.LIFNode(
        1 / (1 - _LEAK), False, _THRESHOLD, None, detach_reset=True, step_mode="s" if feedback else "m"
    )

    def counts(currents: Tensor) -> Tensor:
        node.reset()
        return (
            stepped(lambda current, _: (node(current), None), feedback)(currents) if feedback else node(currents).sum(0)
        )

    return counts


def plain_step(current: Tensor, potential: Tensor) -> tuple[Tensor, Tensor]:
    potential = _LEAK * potential + current
    smooth = torch.sigmoid(potential - _THRESHOLD)
    spikes = (potential > _THRESHOLD) + (smooth - smooth.detach())
    return spikes, potential - _THRESHOLD * spikes.detach()


def peer_layers(width: int, is_recurrent: bool) -> dict[str, Layer]:
    feedback = torch.nn.Linear(width, width) if is_recurrent else None
    constants = norse.LIFBoxParameters(tau_mem_inv=torch.tensor(1e3 * (1 - _LEAK)), v_th=torch.tensor(_THRESHOLD / 4))
    torch.compiler.reset()
    return {
        "snnTorch": stepped(snntorch.Leaky(beta=_LEAK, threshold=_THRESHOLD), feedback),
        "SpikingJelly": in_spikingjelly(feedback),
        "Norse": stepped(norse.LIFBoxCell(constants), feedback, lambda _: None),
        "torch.compile": stepped(torch.compile(plain_step, dynamic=False), feedback),
    }


def measure(steps: int, batch: int, inputs: int, width: int, is_recurrent: bool) -> Iterator[Race]:
    torch.manual_seed(0)
    x = (torch.rand(steps, batch, inputs) < 0.1).float()
    adaptation = {"threshold_baseline": 0.1, "threshold_decay": 0.95, "threshold_gain": 0.02}
    neurons = Neurons(tau=4, threshold=0.1, reset="subtract", **adaptation)
    model = torch.nn.Sequential(
        Linear(inputs, width), Recurrent(neurons, width) if is_recurrent else neurons, CountReadout(width, 10)
    )
    own = {"quantized": model, "in float": copy.deepcopy(model)}
    quantize(model, SampleLoader(x))
    first, last = torch.nn.Linear(inputs, width), torch.nn.Linear(width, 10)
    peers = {name: lambda x, run=run: last(run(first(x))) for name, run in peer_layers(width, is_recurrent).items()}

    def train(forward: Layer) -> None:
        forward(x).sum().backward()

    size = f"{steps} steps of {batch} samples, {inputs} inputs, {width} {'recurrent ' * is_recurrent}neurons"
    sides = ({name: partial(train, forward) for name, forward in side.items()} for side in (own, peers))
    yield race(f"training, {size}", *sides, 7)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        spikeloom.convert_stack(model.eval(), x, folder)
        passes = {"the quantized module": partial(model, x), "infer": partial(spikeloom.load(folder).infer, x)}
        found = race(f"inference, {size}", passes, {name: partial(peer, x) for name, peer in peers.items()}, 5)
    yield found


def races(folder: Path, release: str | None) -> Iterator[Race]:
    for size in SIZES:
        for is_recurrent in False, True:
            yield from measure(*size, is_recurrent)
