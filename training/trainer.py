"""Training SpikeNet in batches, aware of quantization."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.base.memory import require_memory
from spikeloom.base.settings import Settings
from spikeloom.conversion.calibration import calibrate
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import RangeError, TreeGather
from spikeloom.conversion.quantizer import quantize
from spikeloom.graphs.sampler import hop_starts
from spikeloom.sim import host
from spikeloom.sim.executor import classify
from spikeloom.training.fused import FusedForward
from spikeloom.training.loop import Task, TrainingLoop
from spikeloom.training.operands import Operands, operands_of
from spikeloom.training.plain import PlainForward
from spikeloom.training.resume import History
from spikeloom.training.spikenet import SpikeNet

_CALIBRATION_NODES = 1_024


def usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device: '{name}' is not a PyTorch device; try cpu or cuda") from error
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UnavailableError(f"device {name} is not available: {str(error).splitlines()[0]}") from error
    return device


def _divide(nodes: Array, most: int) -> list[Array]:
    return np.array_split(nodes, math.ceil(len(nodes) / most))


class Trainer(TrainingLoop):
    def __init__(self, settings: Settings, task: Task, fused: bool = True) -> None:
        self.device = usable_device(settings.device)
        self._fused = fused and self.device.type == "cpu" and settings.aggregator != "max-after"
        snapshots, dimensions = task.source.graph.snapshots, task.source.features.shape[2]
        steps = settings.static_steps if snapshots == 1 else snapshots
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            self.model = SpikeNet(settings, dimensions, task.classes, steps, settings.seed).to(self.device)
        optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        super().__init__(settings, task, self.model, optimiser)
        self._forward = self._forward_on(task.source)
        self._calibration_nodes = task.split.train[:_CALIBRATION_NODES]

    def fit(self, state_file: Path | None = None) -> tuple[Checkpoint, History]:
        if not self.settings.float_only:
            self._calibrate()
        history = super().fit(state_file)[1]
        if self.settings.float_only and self.settings.aggregator != "max-after":
            self._calibrate()
        return self.checkpoint(), history

    def checkpoint(self) -> Checkpoint:
        return self.model.checkpoint()

    def train_epoch(self, epoch: int) -> float:
        seed = self.settings.seed + (epoch << 32)
        order = np.random.default_rng(seed).permutation(self.task.split.train)
        tree, total = replace(self.model.tree, seed=seed), 0.0
        with torch.random.fork_rng([]):
            for batch in _divide(order, self.settings.batch_size):
                total += self._train_batch(tree, batch)
                self.require_finite(epoch)
        return total / len(order)

    def float_predictions(self, source: host.Source, nodes: Array) -> Array:
        forward = self._forward if source is self.task.source else self._forward_on(source)
        operands = operands_of(self.model, quantized=False)

        @torch.no_grad()
        def predict(part: Array) -> Array:
            spikes = forward(operands, host.sample(self.model.tree, source.graph, part))
            return operands.read_out(spikes).argmax(1).cpu().numpy()

        return np.concatenate(list(forward.map(predict, _divide(nodes, forward.nodes_at_once))))

    def integer_predictions(self, nodes: Array) -> Array:
        self._calibrate()
        predicted: Array = classify(quantize(self.checkpoint()), self.task.source, nodes)[0].argmax(1)
        return predicted

    def _train_batch(self, tree: TreeGather, batch: Array) -> float:
        operands = self._training_operands()
        shared = operands.trainable()

        def differentiate(nodes: Array) -> tuple[float, tuple[torch.Tensor, ...]]:
            trees = host.sample(tree, self.task.source.graph, nodes)
            seed = int(np.random.SeedSequence([tree.seed, nodes[0]]).generate_state(1)[0])
            logits = operands.read_out(self._forward(operands, trees, self.settings.dropout, seed))
            targets = torch.from_numpy(self.task.labels[nodes]).to(self.device, torch.int64)
            loss = cross_entropy(logits, targets, reduction="sum")
            return loss.item(), torch.autograd.grad(loss, shared)

        parts = _divide(batch, self._forward.nodes_at_once)
        losses, gradients = zip(*self._forward.map(differentiate, parts), strict=True)
        self.optimiser.zero_grad()
        torch.autograd.backward(
            shared, [torch.stack(terms).sum(0) / len(batch) for terms in zip(*gradients, strict=True)]
        )
        self.optimiser.step()
        return float(sum(losses))

    def _forward_on(self, source: host.Source) -> FusedForward | PlainForward:
        starts, layers = hop_starts(self.settings.fanouts), self.model.layers
        neurons = sum(starts[len(layers) - depth] * layer.out_channels for depth, layer in enumerate(layers))
        values = self.model.tree.steps * (neurons + starts[-1] * source.features.shape[2] // 4)
        forward = FusedForward(source, values) if self._fused else PlainForward(source.features, self.device)
        if self.device.type == "cpu":
            nodes = min(forward.nodes_at_once, self.settings.batch_size, len(self.task.split.train))
            require_memory(
                40 * values * nodes, "training", "use smaller fanouts, widths or batches, or fewer snapshots"
            )
        return forward

    def _training_operands(self) -> Operands:
        try:
            return operands_of(self.model, quantized=not self.settings.float_only)
        except RangeError:  # the weights outgrew their unit since the last calibration
            self._calibrate()
            return operands_of(self.model, quantized=True)

    def _calibrate(self) -> None:
        nodes = self._calibration_nodes
        checkpoint = calibrate(self.model.checkpoint(), lambda net: classify(net, self.task.source, nodes)[1])
        self.model.units.copy_(torch.tensor([layer.unit for layer in checkpoint.layers]))
