"""Runs of small sequence models with traces, converted from random weights."""

import numpy as np
import torch

import spikeloom
from spikeloom import nn

STEPS, SAMPLES, INPUTS, WIDTH = 14, 12, 10, 8
SLOW = {"threshold_baseline": 1.0, "threshold_decay": 0.98, "threshold_gain": 0.1}
EVERYTHING = SLOW | {"tau": torch.linspace(2, 9, WIDTH), "tau_syn": 2.3, "tau_levels": 2}


def convert(out, *layers, shape=(INPUTS,), least=0.0, **targets):
    """Convert layers, with weights large enough for the neurons to fire. Those under `least` are zero."""
    model, random = torch.nn.Sequential(*layers), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, values in model.named_parameters():
            values.copy_(torch.randn(values.shape, generator=random) * 0.8 + (0.8 if "bias" in name else 0.1))
            values *= values.abs() >= least
    samples = (torch.rand(STEPS, SAMPLES, *shape, generator=random) < 0.4).float()
    return spikeloom.convert_model(model, nn.SampleLoader(samples, **targets), out)


def convert_recurrent(out, neurons=EVERYTHING, names=("yes", "no", "=stop"), **targets):
    """A recurrent layer, a second layer and a readout."""
    first = nn.Linear(INPUTS, WIDTH), nn.Recurrent(nn.Neurons(**neurons), WIDTH)
    second = nn.Linear(WIDTH, WIDTH), nn.Neurons(**neurons), nn.Linear(WIDTH, 3)
    return convert(out, *first, *second, **targets or {"labels": np.resize(names, SAMPLES), "classes": names})
