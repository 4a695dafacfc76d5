"""Stores a model and its loader as names and numbers, and rebuilds them. No code is stored or run from a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from spikeloom.base.errors import InputError
from spikeloom.conversion.checkpoint import StoredModel
from spikeloom.graphs.data import Data
from spikeloom.training.layers.layer import KINDS, Rebuildable, as_array
from spikeloom.training.layers.stock import STOCK_KINDS, rule_for
from spikeloom.training.loaders.events import EventLoader
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.loaders.samples import SampleLoader, SequenceLoader
from spikeloom.training.loaders.trees import TreeLoader
from spikeloom.training.loaders.whole_graph import GraphLoader
from spikeloom.training.resume import restore
from spikeloom.training.tracing.operations import OPERATIONS
from spikeloom.training.tracing.program import Call, Program, trace

_LOADERS: dict[str, type[Loader]] = {
    cls.__name__: cls for cls in (TreeLoader, GraphLoader, SampleLoader, SequenceLoader, EventLoader)
}


class Composition(Rebuildable):
    """A user's own model, rebuilt from a run. Its layers have the names and weights that they had."""

    def __init__(self, layers: Mapping[str, Mapping[str, Any]], calls: Sequence[Call], output: int) -> None:
        super().__init__()
        self._program = Program(calls, output)
        for path, structure in layers.items():
            *parents, name = path.split(".")
            holder: nn.Module = self
            for parent in parents:
                if parent not in dict(holder.named_children()):
                    holder.add_module(parent, nn.Module())
                holder = holder.get_submodule(parent)
            holder.add_module(name, _build(structure))

    def extra_repr(self) -> str:
        return ""

    def forward(self, inputs: Any) -> Any:
        return self._program.run(inputs, self._compute)

    def _compute(self, call: Call, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if "layer" in call:
            return self.get_submodule(call["layer"])(*arguments)
        return OPERATIONS[call["operation"]].compute(self.training, *arguments, **keywords)


def store_model(model: nn.Module, loader: Loader, is_quantized: bool) -> StoredModel:
    if isinstance(model, Rebuildable) and _is_as_built(model):
        structure = {"kind": model.kind, "arguments": model.arguments()}
        tensors = model.state_dict()
    else:
        program = trace(model)
        layers = {}
        tensors = {}
        for path in program.layer_names:
            layer = model.get_submodule(path)
            rule = rule_for(layer)
            assert rule
            layers[path] = {"kind": rule.kind, "arguments": rule.arguments(layer)}
            tensors |= layer.state_dict(prefix=f"{path}.")
        arguments = {"layers": layers, "calls": program.calls, "output": program.output}
        structure = {"kind": Composition.kind, "arguments": arguments}
    kind = next(name for name, cls in _LOADERS.items() if isinstance(loader, cls))
    state = {name: as_array(tensor) for name, tensor in tensors.items()}
    return StoredModel(structure, {"kind": kind, "arguments": loader.arguments()}, state, is_quantized)


def restore_model(stored: StoredModel) -> nn.Module:
    """Rebuild the module in float, and in evaluation mode."""
    with torch.random.fork_rng([]):
        model = _build(stored.structure)
    restore(model, stored.state)
    return model.eval()


def restore_loader(stored: StoredModel, graph: Data) -> Loader:
    return _LOADERS[stored.loader["kind"]].restore(graph, stored.loader["arguments"])


def _is_as_built(model: Rebuildable) -> bool:
    """Return whether it is a built-in model that its arguments still describe. A user may have replaced a layer."""
    if isinstance(model, Composition) or not type(model).__module__.startswith("spikeloom."):
        return False
    with torch.random.fork_rng([]):
        fresh = type(model)(**model.arguments())
    return _layers_of(fresh) == _layers_of(model)


def _layers_of(model: nn.Module) -> list[tuple[str, Any]]:
    described = []
    for path, module in model.named_modules():
        rule = rule_for(module)
        described.append((path, (rule.kind, rule.arguments(module)) if rule else type(module)))
    return described


def _build(structure: Mapping[str, Any]) -> nn.Module:
    kinds = KINDS | STOCK_KINDS
    if structure["kind"] not in kinds:
        raise InputError(f"the run has a layer of the class {structure['kind']}; import that class before loading it")
    return kinds[structure["kind"]](**structure["arguments"])
