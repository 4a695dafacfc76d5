"""Train a run on with another loss, and convert it again: python train_on.py RUN NEW_RUN

The new loss adds the firing rate, which a hook on each layer of neurons collects.
"""

import sys

import torch
from torch.nn.functional import cross_entropy

import spikeloom
from spikeloom.nn import Neurons

old_run, new_run = sys.argv[1:]
torch.manual_seed(0)
trained = spikeloom.load(old_run)
model = trained.model.train()
loader = trained.loader("train")

rates = []
layers = [module for module in model.modules() if isinstance(module, Neurons)]
hooks = [layer.register_forward_hook(lambda _layer, _inputs, spikes: rates.append(spikes.mean())) for layer in layers]
optimiser = torch.optim.Adam(model.parameters(), 0.002)
for _ in range(3):
    for trees, labels in loader:
        rates.clear()
        loss = cross_entropy(model(trees), labels, label_smoothing=0.1) + sum(rates)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
for hook in hooks:
    hook.remove()

spikeloom.convert_model(model, loader, new_run, overwrite=True)
for run in old_run, new_run:
    summary = spikeloom.simulate(run)
    print(f"{run}: integer micro-F1 {summary['integer']['micro_f1']:.3f}, firing rate {summary['firing']['rate']:.1%}")
