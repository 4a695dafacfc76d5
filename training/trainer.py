"""Training SpikeNet: epochs, validation on the integer network, early stopping, and resuming."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError, InputError, UnavailableError
from spikeloom.base.memory import require_memory
from spikeloom.base.progress import progress
from spikeloom.base.settings import Settings
from spikeloom.conversion.calibration import calibrate
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import RangeError, TreeGather
from spikeloom.conversion.quantizer import quantize
from spikeloom.graphs.sampler import hop_starts
from spikeloom.graphs.splits import Split
from spikeloom.sim import host
from spikeloom.sim.executor import classify
from spikeloom.training.fused import FusedForward
from spikeloom.training.operands import Operands, operands_of
from spikeloom.training.plain import PlainForward
from spikeloom.training.resume import History, load_state, save_state, snapshot
from spikeloom.training.spikenet import SpikeNet

_CALIBRATION_NODES = 1_024


@dataclass(frozen=True)
class Task:
    """What training may see. `labels` is read only at the training and validation nodes."""

    source: host.Source
    labels: Array
    classes: int
    split: Split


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


class Trainer:
    def __init__(self, settings: Settings, task: Task, fused: bool = True) -> None:
        self.settings, self.task = settings, task
        self.device = usable_device(settings.device)
        self._fused = fused and self.device.type == "cpu" and settings.aggregator != "max-after"
        snapshots, dimensions = task.source.graph.snapshots, task.source.features.shape[2]
        steps = settings.static_steps if snapshots == 1 else snapshots
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            self.model = SpikeNet(settings, dimensions, task.classes, steps, settings.seed).to(self.device)
        self.optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        self._forward = self._forward_on(task.source)
        self._calibration_nodes = task.split.train[:_CALIBRATION_NODES]

    def fit(self, state_file: Path) -> tuple[Checkpoint, History]:
        """Train on from `state_file`, if it exists, and leave the model at its best epoch."""
        settings = self.settings
        history = load_state(state_file, self.model, self.optimiser) if state_file.exists() else History()
        with progress("Training", settings.epochs, len(history.epochs)) as bar:
            while len(history.epochs) < min(settings.epochs, history.best_epoch + settings.patience):
                started = time.perf_counter()
                if not history.epochs and not settings.float_only:
                    self._calibrate()
                loss = self.train_epoch(len(history.epochs) + 1)
                score = self._validate()
                seconds = time.perf_counter() - started
                if score > max((epoch["validation_micro_f1"] for epoch in history.epochs), default=-1):
                    history.best_epoch, history.best = len(history.epochs) + 1, snapshot(self.model)
                history.epochs.append({"loss": loss, "validation_micro_f1": score, "seconds": seconds})
                save_state(state_file, self.model, self.optimiser, history)
                bar.advance(note=f"loss {loss:.3f}, validation {score:.3f}")
        history.restore_best(self.model)
        if settings.float_only and settings.aggregator != "max-after":
            self._calibrate()
        return self.model.checkpoint(), history

    def train_epoch(self, epoch: int) -> float:
        """One pass; returns the mean loss. All its randomness follows from the seed and `epoch`."""
        seed = self.settings.seed + (epoch << 32)
        order = np.random.default_rng(seed).permutation(self.task.split.train)
        tree, total = replace(self.model.tree, seed=seed), 0.0
        with torch.random.fork_rng([]):
            for batch in _divide(order, self.settings.batch_size):
                total += self._train_batch(tree, batch)
                self._require_finite(epoch)
        return total / len(order)

    def float_predictions(self, source: host.Source, nodes: Array) -> Array:
        """Classes from the model with quantization off, on the trees that the integer network reads."""
        forward = self._forward if source is self.task.source else self._forward_on(source)
        operands = operands_of(self.model, quantized=False)

        @torch.no_grad()
        def predict(part: Array) -> Array:
            spikes = forward(operands, host.sample(self.model.tree, source.graph, part))
            return operands.read_out(spikes).argmax(1).cpu().numpy()

        return np.concatenate(list(forward.map(predict, _divide(nodes, forward.nodes_at_once))))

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
        self.model.units = [layer.unit for layer in checkpoint.layers]

    def _validate(self) -> float:
        nodes = self.task.split.validation
        if self.settings.float_only:
            predicted = self.float_predictions(self.task.source, nodes)
        else:
            self._calibrate()
            predicted = classify(quantize(self.model.checkpoint()), self.task.source, nodes)[0].argmax(1)
        return float(np.mean(predicted == self.task.labels[nodes]))

    def _require_finite(self, epoch: int) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise CheckFailedError(f"training diverged in epoch {epoch}; lower the learning rate")
