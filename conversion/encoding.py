"""Networks and checkpoints as JSON and named arrays. Decoding builds only the classes listed here."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.attention import AttentionCheckpoint, AttentionLayer
from spikeloom.conversion.checkpoint import Checkpoint, FloatLayer, FloatNeuron
from spikeloom.conversion.graph_stages import Aggregate, Encode, Project
from spikeloom.conversion.network import Input, Network, Population, Projection, Readout, SpikingStage, TreeGather
from spikeloom.conversion.neuron import Neuron

# These names and the classes' field names are the file format.
_CLASSES: dict[str, type] = {
    "network": Network,
    "tree_gather": TreeGather,
    "spiking_stage": SpikingStage,
    "readout": Readout,
    "project": Project,
    "encode": Encode,
    "aggregate": Aggregate,
    "input": Input,
    "population": Population,
    "projection": Projection,
    "neuron": Neuron,
    "checkpoint": Checkpoint,
    "float_layer": FloatLayer,
    "float_neuron": FloatNeuron,
    "attention_checkpoint": AttentionCheckpoint,
    "attention_layer": AttentionLayer,
}
_NAMES = {cls: name for name, cls in _CLASSES.items()}


def encode(root: object) -> tuple[dict[str, Any], dict[str, Array]]:
    arrays: dict[str, Array] = {}

    def visit(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = value
            return {"array": path}
        if isinstance(value, tuple):
            return [visit(item, f"{path}.{place}") for place, item in enumerate(value)]
        if type(value) in _NAMES:
            names = (field.name for field in dataclasses.fields(value) if not _is_left_out(value, field))
            fields = {name: visit(getattr(value, name), f"{path}.{name}") for name in names}
            return {"type": _NAMES[type(value)], **fields}
        return value

    return visit(root, _NAMES[type(root)]), arrays


def _is_left_out(value: object, field: dataclasses.Field[Any]) -> bool:
    """An optional field is written only where it is used, so that files without it keep their fingerprints."""
    return "optional" in field.metadata and getattr(value, field.name) == field.default


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(value, list):
        return tuple(decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    fields = {name: decode(item, arrays) for name, item in value.items() if name != "type"}
    return _CLASSES[value["type"]](**fields)
