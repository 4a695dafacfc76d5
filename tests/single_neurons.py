"""Random single neurons with their inputs, and their float and integer spike counts."""

import numpy as np
import torch

import spikeloom
from spikeloom.nn import Linear, Neurons


def single_neuron(seed):
    """Return a model of one neuron, and one sample for it. Time constants reach 200 steps."""
    random = np.random.default_rng(seed)

    def time_constant():
        return float(np.exp(random.uniform(0.05, np.log(200))))

    threshold, rest = random.uniform(0.3, 2), random.choice([0, random.uniform(-1, 0.25)], p=[0.7, 0.3])
    options = {"neuron": str(random.choice(["lif", "plif", "if"], p=[0.7, 0.15, 0.15])), "v_reset": float(rest)}
    options |= {"reset": str(random.choice(["zero", "subtract", "subtract-now"], p=[0.5, 0.25, 0.25]))}
    options |= {"threshold": threshold, "threshold_decay": 1, "threshold_gain": 0}
    if options["neuron"] == "plif" or (options["neuron"] == "lif" and random.random() < 0.8):
        options["tau"] = time_constant()
    if random.random() < 0.3:
        options["tau_syn"] = time_constant()
    if random.random() < 0.7:
        options |= {"threshold_decay": 1 - 1 / time_constant(), "threshold_gain": random.uniform(0.02, 0.5)}
        options["threshold_baseline"] = threshold * int(random.integers(2))
    # At a level of 1, the potential settles at the first threshold.
    level = random.choice(
        [0, 0.5, *random.uniform(0.95, 0.999, 1), *random.uniform(1.001, 1.1, 1), *random.uniform(1.1, 4, 4)]
    )
    current = level * (threshold - rest) / (time_constant() if options["neuron"] == "if" else 1)
    bias = current * random.choice([0, random.uniform(-1, 1)])
    shape = int(random.integers(100, 1_001)), 1, 1
    if random.random() < 0.3:
        rate = random.uniform(0.05, 0.8)
        weight, samples = (current - bias) / rate, random.random(shape) < rate
    else:
        weight, samples = 1, (current - bias) * (1 + random.choice([0, 0.5]) * random.standard_normal(shape))
    return one_neuron(Neurons(**options), weight, bias), torch.tensor(samples, dtype=torch.float32)


def one_neuron(neurons, weight=1.0, bias=0.0):
    model = torch.nn.Sequential(Linear(1, 1), neurons, Linear(1, 2))
    with torch.no_grad():
        model[0].weight[:], model[0].bias[:] = weight, bias
        model[2].weight[:], model[2].bias[:] = torch.tensor([[1.0], [0.0]]), torch.tensor([0.1, 0])
    return model


def counts(model, samples, folder):
    spikeloom.convert_stack(model, samples, folder)
    return int(model[:2](samples).sum()), int(spikeloom.load(folder).spikes(["0"])["layer1"].sum())


def is_faithful(real, integer):
    return abs(real - integer) <= (max(real / 10, 1) if real else 0)
