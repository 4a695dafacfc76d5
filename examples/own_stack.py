"""A network of your own, with no graph: train it in PyTorch, then convert, verify and dry-run it."""

import torch

import spikeloom
from spikeloom.nn import Linear, Neurons

torch.manual_seed(0)
STEPS, SAMPLES, CHANNELS, CLASSES = 12, 512, 20, 4
rates = torch.rand(CLASSES, CHANNELS) * 0.6


def draw() -> tuple[torch.Tensor, torch.Tensor]:
    """Spike trains `[steps, samples, channels]`, whose rates depend on the class."""
    labels = torch.randint(CLASSES, (SAMPLES,))
    return torch.bernoulli(rates[labels].expand(STEPS, -1, -1)), labels


model = torch.nn.Sequential(Linear(CHANNELS, 32), Neurons(tau=2), Linear(32, CLASSES))
optimiser = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(60):
    spikes, labels = draw()
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(spikes).sum(0), labels).backward()
    optimiser.step()

spikes, labels = draw()
spikeloom.convert_stack(model, spikes, "runs/stack", labels=labels, overwrite=True)
spikeloom.simulate("runs/stack")
spikeloom.verify("runs/stack", nodes=32)
summary = spikeloom.deploy("runs/stack", dry_run=True, nodes=32)
print(f"Integer accuracy {summary['integer']['micro_f1']:.3f} on {summary['fit']['cores']} cores")
