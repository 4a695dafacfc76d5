"""Trains one recurrent layer of adaptive neurons, and converts it: python recurrent_network.py [spoken-digits.npz]

The file has `x` `[steps, samples, channels]`, `y` and `is_test`. The default is scikit-learn's digits, row by row.
"""

import sys

import numpy as np
import torch
from sklearn.datasets import load_digits

import spikeloom
from spikeloom.nn import CountReadout, Linear, Neurons, Recurrent, SampleLoader, quantize


def train(x, y, width, epochs, taus, rate, damping, dropout, noise):
    def learned(low, high):
        return torch.nn.Parameter(torch.empty(width).uniform_(low, high))

    decays = 1 - 1 / torch.empty(width).uniform_(10, 100)  # each threshold relaxes in 10 to 100 steps
    adaptation = {"threshold_baseline": 1, "threshold_decay": decays, "threshold_gain": learned(0, 0.2)}
    neurons = Neurons(
        tau=learned(*taus), tau_levels=4, reset="subtract", surrogate="superspike", alpha=10, **adaptation
    )
    layers = Linear(x.shape[2], width), Recurrent(neurons, width, damping=damping), torch.nn.Dropout(dropout)
    model = torch.nn.Sequential(*layers, CountReadout(width, int(y.max()) + 1, mean=True))
    model[0].weight.data *= 8  # so that the neurons fire from the start
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, epochs * -(-len(y) // 32), pct_start=0.1)
    for epoch in range(epochs):
        if epoch == epochs // 2:  # the weights now have their size, and the number formats can follow it
            quantize(model, SampleLoader(x))
        for batch in torch.randperm(len(y)).split(32):
            logits = model((x[:, batch] + noise * torch.randn_like(x[:, batch])).clamp(0, 1))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(8 * logits, y[batch], label_smoothing=0.1).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            schedule.step()
    return model.eval()


def main(file=None, seed=0, out="runs/recurrent"):
    if file:
        x, y, is_test = (np.load(file)[name] for name in ("x", "y", "is_test"))
        recipe = {"width": 128, "epochs": 20, "taus": (2, 12), "rate": 0.02, "damping": 0.3, "dropout": 0.2, "noise": 0}
    else:
        x, y, is_test = load_digits().images.swapaxes(0, 1), load_digits().target, np.arange(1797) >= 1400
        recipe = {"width": 96, "epochs": 100, "taus": (1, 3), "rate": 0.005, "damping": 1, "dropout": 0, "noise": 0.1}
    torch.manual_seed(seed)
    x, y = torch.tensor(x / x.max(), dtype=torch.float32), torch.tensor(y).long()
    model = train(x[:, ~is_test], y[~is_test], **recipe)
    spikeloom.convert_stack(model, x[:, is_test], out, labels=y[is_test], overwrite=True)
    return spikeloom.simulate(out)["integer"]["accuracy"]


if __name__ == "__main__":
    print(f"Accuracy of the integer network: {main(*sys.argv[1:2]):.3f}")
