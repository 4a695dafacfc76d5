"""A graph model of your own, from the loader to Lava: python own_graph_model.py [DATA] [EPOCHS]"""

import sys

import torch
from torch.nn.functional import cross_entropy

import spikeloom
from spikeloom.nn import Linear, Neurons, StepReadout, TreeConv, TreeLoader, quantize


class SkipNet(torch.nn.Module):
    """Three layers with neurons of their own. The third also hears the first."""

    def __init__(self, in_channels: int, classes: int, steps: int) -> None:
        super().__init__()
        self.conv1 = TreeConv(in_channels, 48)
        self.conv2 = TreeConv(48, 32, aggregator="max")
        self.conv3 = TreeConv(32, 32)
        self.skip = Linear(48, 32)
        self.neurons1 = Neurons(alpha=3)
        self.neurons2 = Neurons(alpha=3, tau=2)
        self.neurons3 = Neurons(alpha=3, threshold_gain=0.4)
        self.readout = StepReadout(32, classes, steps)

    def forward(self, trees: spikeloom.nn.Trees) -> torch.Tensor:
        first = self.neurons1(self.conv1(trees.features, trees.fanouts))
        second = self.neurons2(self.conv2(first, trees.fanouts))
        root_of_first = first[:, :, :1]  # after three hops, only the root is left
        third = self.neurons3(self.conv3(second, trees.fanouts) + self.skip(root_of_first))
        return self.readout(third)


data = sys.argv[1] if len(sys.argv) > 1 else "demo"
epochs = int(sys.argv[2]) if len(sys.argv) > 2 else 6
torch.manual_seed(0)

graph = spikeloom.read_graph(data, recent_snapshots=4)
loader = TreeLoader(graph, "train", fanouts=(3, 2, 2))
model = quantize(SkipNet(graph.channels, len(graph.classes), loader.steps), loader)

class_sizes = torch.tensor(graph.labels[graph.split.train]).bincount()
class_weights = class_sizes.sum() / class_sizes
optimiser = torch.optim.AdamW(model.parameters(), 0.005)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
for _ in range(epochs):
    for trees, labels in loader:
        optimiser.zero_grad()
        cross_entropy(model(trees), labels, class_weights).backward()
        optimiser.step()
    schedule.step()

spikeloom.convert_model(model, loader, "runs/own", overwrite=True)
score = spikeloom.simulate("runs/own")["integer"]["micro_f1"]
check = spikeloom.verify("runs/own", backend="lava-stock", nodes=32)["verify"]["lava-stock"]
print(f"Integer micro-F1 {score:.3f}; {check['mismatches']} of {check['spikes']:,} spikes differ on lava-stock")
