"""Times a layer of adaptive neurons beside snnTorch's `Leaky` and `RLeaky`, which do not adapt, on random spikes."""

import statistics
import tempfile
import timeit
from collections.abc import Callable

import snntorch
import torch

import spikeloom
from spikeloom.nn import CountReadout, Linear, Neurons, Recurrent, SampleLoader, quantize

SIZES = (8, 32, 8, 96), (256, 32, 64, 64), (100, 64, 700, 256), (100, 128, 700, 512)


def milliseconds(work: Callable[[], object]) -> float:
    return round(1e3 * statistics.median(timeit.repeat(work, number=1, repeat=16)[1:]), 1)


def measure(steps: int, batch: int, inputs: int, width: int, is_recurrent: bool) -> dict[str, float]:
    torch.manual_seed(0)
    x = (torch.rand(steps, batch, inputs) < 0.1).float()
    adaptation = {"threshold_baseline": 0.1, "threshold_decay": 0.95, "threshold_gain": 0.02}
    neurons = Neurons(tau=4, threshold=0.1, reset="subtract", **adaptation)
    model = torch.nn.Sequential(
        Linear(inputs, width), Recurrent(neurons, width) if is_recurrent else neurons, CountReadout(width, 10)
    )
    first, last = torch.nn.Linear(inputs, width), torch.nn.Linear(width, 10)
    leaky = {"beta": 0.75, "threshold": 0.4}
    theirs = snntorch.RLeaky(**leaky, linear_features=width) if is_recurrent else snntorch.Leaky(**leaky)

    def in_snntorch() -> torch.Tensor:
        spikes = potential = counts = torch.zeros(batch, width)
        for current in first(x):
            spikes, potential = theirs(current, spikes, potential) if is_recurrent else theirs(current, potential)
            counts = counts + spikes
        return last(counts)

    times = {"float": milliseconds(lambda: model(x).sum().backward())}
    quantize(model, SampleLoader(x))
    times["quantized"] = milliseconds(lambda: model(x).sum().backward())
    times["snnTorch"] = milliseconds(lambda: in_snntorch().sum().backward())
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        spikeloom.convert_stack(model.eval(), x, folder)
        run = spikeloom.load(folder)
        return times | {"infer": milliseconds(lambda: run.infer(x)), "snnTorch's forward": milliseconds(in_snntorch)}


if __name__ == "__main__":
    for size in SIZES:
        for is_recurrent in False, True:
            print("Steps, batch, inputs and neurons:", size, f"{is_recurrent=}", "ms:", measure(*size, is_recurrent))
