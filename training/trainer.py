"""Training SpikeNet in batches, aware of quantization."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.base.launch import is_one_of_several
from spikeloom.base.memory import require_memory
from spikeloom.base.settings import Settings
from spikeloom.base.threads import thread_count
from spikeloom.conversion.calibration import calibrate
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import RangeError, TreeGather
from spikeloom.conversion.quantizer import quantize
from spikeloom.graphs.sampler import hop_starts
from spikeloom.sim.executor import classify
from spikeloom.sim.host import Source
from spikeloom.training.fused import FusedPath
from spikeloom.training.loop import PRUNING_SHARE, Task, TrainingLoop
from spikeloom.training.operands import Operands, operands_of
from spikeloom.training.plain import NODES_AT_ONCE, PlainPath
from spikeloom.training.portable import PortablePath
from spikeloom.training.resume import History
from spikeloom.training.spikenet import SpikeNet
from spikeloom.training.workspace import bytes_per_thread

_CALIBRATION_NODES = 1_024
_SMALLER = "use smaller fanouts, widths or batches, or fewer snapshots"


def usable_device(name: str) -> torch.device:
    """Under torchrun, `cuda` is the worker's own GPU."""
    try:
        device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" and is_one_of_several() else name)
    except RuntimeError as error:
        raise InputError(f"device: '{name}' is not a PyTorch device; try cpu or cuda") from error
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UnavailableError(f"device {name} is not available: {str(error).splitlines()[0]}") from error
    return device


@contextmanager
def _within_device_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(f"the device is out of memory; {_SMALLER}, or --device cpu") from error


class _Objective(torch.nn.Module):
    """The model as DistributedDataParallel needs it: one whose forward pass gives what is differentiated."""

    def __init__(self, model: SpikeNet) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Trainer(TrainingLoop):
    """`path` replaces the one that suits the device, for comparisons."""

    @_within_device_memory()
    def __init__(self, settings: Settings, task: Task, path: type[PlainPath] | None = None) -> None:
        self.device = usable_device(settings.device)
        is_fused = self.device.type == "cpu" and settings.aggregator != "max-after"
        self._autograd_path = path or (None if is_fused else PortablePath)
        snapshots, dimensions = task.source.graph.snapshots, task.source.features.shape[2]
        steps = settings.static_steps if snapshots == 1 else snapshots
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            self.model = SpikeNet(settings, dimensions, task.classes, steps, settings.seed).to(self.device)
        optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        super().__init__(settings, task, self.model, optimiser)
        self._path = self._path_on(task.source)
        self._calibration_nodes = task.split.train[:_CALIBRATION_NODES]
        self._objective: torch.nn.Module = _Objective(self.model)
        if task.workers.count > 1:
            self._objective = DistributedDataParallel(self._objective)

    def fit(self, state_file: Path | None = None) -> tuple[Checkpoint, History]:
        if not self.settings.float_only:
            self._calibrate()
        history = self.train(state_file)
        if self.settings.float_only and self.settings.aggregator != "max-after":
            self._calibrate()
        return self.checkpoint(), history

    def checkpoint(self) -> Checkpoint:
        return self.model.checkpoint()

    @_within_device_memory()
    def train_epoch(self, epoch: int) -> float:
        tree, total = replace(self.model.tree, seed=self.settings.seed + (epoch << 32)), 0.0
        with torch.random.fork_rng([]), _one_torch_thread(self._autograd_path is None):
            for batch in self.batches(epoch):
                total += self.set_gradients(tree, batch)
                self.optimiser.step()
                self.require_finite(epoch)
                for layer in self.model.layers if self.settings.prune else ():
                    layer.prune(self.settings.prune * (1 - max(1 - self.done / PRUNING_SHARE, 0) ** 3))
        return sum(self.task.workers.gather(total)) / len(self.task.examples)

    def set_gradients(self, tree: TreeGather, batch: Array) -> float:
        """Those of the batch's mean loss, in every worker. Returns the summed loss of this worker's share."""
        workers, loss = self.task.workers, 0.0
        nodes = workers.share(batch)

        def linearised() -> Tensor:
            """The path has found the operands' gradients. This sum hands them to autograd."""
            nonlocal loss
            operands = self._training_operands()
            if not len(nodes):
                return torch.stack([0 * operand.sum() for operand in operands.trainable()]).sum()
            loss, gradients = self._path.gradients(
                operands, tree, nodes, self.task.targets(nodes), self.settings.dropout
            )
            terms = [(a * b).sum() for a, b in zip(operands.trainable(), gradients, strict=True)]
            return torch.stack(terms).sum() * (workers.count / len(batch))  # the workers' are averaged

        self.optimiser.zero_grad()
        self._objective(linearised).backward()
        return loss

    @_within_device_memory()
    def float_predictions(self, source: Source, nodes: Array) -> Array:
        path = self._path if source is self.task.source else self._path_on(source)
        operands, tree = operands_of(self.model, quantized=False), self.model.tree
        return self.task.workers.map_shares(lambda own: path.logits(operands, tree, own).argmax(1).cpu().numpy(), nodes)

    def integer_predictions(self, nodes: Array) -> Array:
        self._calibrate()
        network = quantize(self.checkpoint())
        return self.task.workers.map_shares(lambda own: classify(network, self.task.source, own)[0].argmax(1), nodes)

    def _path_on(self, source: Source) -> FusedPath | PlainPath:
        starts, layers, steps = hop_starts(self.settings.fanouts), self.model.layers, self.model.tree.steps
        neurons = sum(starts[len(layers) - depth] * layer.out_channels for depth, layer in enumerate(layers))
        source = source.read_by(self.model.tree)
        inputs = starts[-1] * source.features.shape[2]
        if self._autograd_path is None:
            require_memory(thread_count() * bytes_per_thread(neurons, inputs, steps), "training", _SMALLER)
            return FusedPath(source, self.settings.precision == "bfloat16")
        if self.device.type == "cpu":
            nodes = min(NODES_AT_ONCE, len(source.graph.ids))
            require_memory((40 * neurons + 10 * inputs) * steps * nodes, "training", _SMALLER)
        return self._autograd_path(source, self.device)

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


@contextmanager
def _one_torch_thread(is_wanted: bool) -> Iterator[None]:
    """PyTorch's idle threads would spin on the cores that the kernels use."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if is_wanted else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
