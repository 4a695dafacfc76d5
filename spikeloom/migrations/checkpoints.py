"""Migrating the checkpoints and training states of formats 1 to 5. Each gives its integer network, bit for bit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion import proxies
from spikeloom.conversion.attention import FloatAttention
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.checkpoint import Checkpoint, StoredModel
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.serialization import decode, stored
from spikeloom.conversion.stages.stage import FEATURES
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.migrations.networks import SimulatorCheckpoint

_NEURON_OPTIONS = "neuron", "tau", "v_reset", "threshold", "threshold_decay", "threshold_gain", "strict_threshold"
_SPIKENET_OPTIONS = "widths", "aggregator", "combine", "pooling", "recency", "input_threshold", "dropout"
_GSAT_OPTIONS = "widths", "heads", "mu", "attention_steps", "remove_edges", "dropout", "edge_dropout", "seed"
_SURROGATE_OPTIONS = "surrogate", "alpha"
_MIN_RECENCY_GAIN = 0.01
_MAX_AFTER = "the max-after aggregator is float only; use --aggregator max"


def decode_checkpoint(
    content: Mapping[str, Any], arrays: Mapping[str, Array], settings: Mapping[str, Any]
) -> Checkpoint:
    """Decode a checkpoint of any format. The run's `settings` complete one of format 1.

    A model that was trained in the simulator's arithmetic is marked as not quantized, so it loads in float.
    """
    checkpoint: Checkpoint | OldTreeCheckpoint | OldAttentionCheckpoint = decode(
        _with_coarse_neurons({name: value for name, value in content.items() if name != "arithmetic"}), arrays
    )
    if not isinstance(checkpoint, Checkpoint):
        return checkpoint.upgrade(settings)
    if content.get("arithmetic") != "simulator":
        return checkpoint
    model = checkpoint.model and replace(checkpoint.model, is_quantized=False)
    return SimulatorCheckpoint(checkpoint.parts, checkpoint.units, model, checkpoint.refusal, checkpoint.removes_dead)


def _with_coarse_neurons(record: Any) -> Any:
    """Write down how each neuron was rounded: its leak to 256ths, and a decayed threshold to zero."""
    if isinstance(record, list):
        return list(map(_with_coarse_neurons, record))
    if not isinstance(record, dict):
        return record
    earlier = {"leak_bits": 8, "least_threshold": 0} if record.get("type") == "float_neuron" else {}
    return earlier | {name: _with_coarse_neurons(value) for name, value in record.items()}


@stored("float_layer")
@dataclass(frozen=True, eq=False)
class OldLayer:
    """A layer of format 1. `weights` has the `[out, in]` matrix for a node, and in a GNN that for its neighbours."""

    weights: tuple[Array, ...]
    bias: Array
    neuron: FloatNeuron
    unit: int


@stored("checkpoint")
@dataclass(frozen=True, eq=False)
class OldTreeCheckpoint:
    """A checkpoint of format 1 for SpikeNet or, if its tree has no hops, for a stack of layers."""

    tree: TreeGather
    aggregator: str
    input_unit: float
    graded_input: bool
    layers: tuple[OldLayer, ...]
    readout_weights: Array
    readout_bias: Array

    def upgrade(self, settings: Mapping[str, Any]) -> Checkpoint:
        model = self._spikenet(settings) if self.tree.fanouts else self._stack()
        if self.aggregator == "max-after":
            return Checkpoint((), (), model, _MAX_AFTER)
        builder = Builder(self.tree)
        values = builder.features(self._channels, self.input_unit, self.graded_input, self.tree.input_threshold)
        for layer in self.layers:
            currents: proxies.Values | proxies.Currents = builder.weigh(None, values, layer.weights[0], layer.bias)
            if self.tree.fanouts:
                pooled = builder.weigh_children(None, values, layer.weights[1], self.aggregator)
                currents = proxies.add(currents.first_hops(pooled.depth), pooled)
            values = builder.fire(None, currents, layer.neuron)
        builder.read_out(None, values, self.readout_weights, self.readout_bias)
        return SimulatorCheckpoint(tuple(builder.parts), tuple(layer.unit for layer in self.layers), model)

    @property
    def _channels(self) -> int:
        return int(self.layers[0].weights[0].shape[1])

    def _spikenet(self, settings: Mapping[str, Any]) -> StoredModel:
        """Describe the module. Options that came after a run was stored had the values assumed here."""
        settings = {"recency": 1.0, "input_threshold": 0.0, **settings}
        arguments = {name: settings[name] for name in (*_SPIKENET_OPTIONS, *_NEURON_OPTIONS, *_SURROGATE_OPTIONS)}
        arguments["in_channels"] = self._channels // 2 if self.tree.input_threshold else self._channels
        arguments["out_channels"] = len(self.readout_bias)
        arguments["steps"] = self.tree.steps
        state = {"readout.weight": self._readout_parameter(settings), "readout.bias": self.readout_bias}
        for number, layer in enumerate(self.layers, 1):
            for name, array in _conv_parameters(layer, settings["combine"]).items():
                state[f"layer{number}.conv.{name}"] = array
            if settings["neuron"] == "plif":
                drive = layer.neuron.drive
                state[f"layer{number}.neurons.drive_logit"] = np.array(np.log(drive / (1 - drive)), np.float32)
        sampling = {
            "fanouts": self.tree.fanouts,
            "history_share": self.tree.history_share,
            "sampler": "walk" if self.tree.walk else "uniform",
            "steps": self.tree.steps,
            "seed": self.tree.seed,
        }
        structure = {"kind": "SpikeNet", "arguments": arguments}
        return StoredModel(structure, {"kind": "TreeLoader", "arguments": sampling}, state, is_quantized=False)

    def _readout_parameter(self, settings: Mapping[str, Any]) -> Array:
        """Recover the readout's parameter by undoing the recency gains and the mean's division."""
        ages = np.arange(len(self.readout_weights))[::-1, None, None]
        weights = self.readout_weights / np.maximum(settings["recency"] ** ages, _MIN_RECENCY_GAIN)
        if settings["pooling"] == "mean":
            weights = weights * self.tree.steps
        parameter: Array = weights.reshape(-1, weights.shape[2]).T.astype(np.float32)
        return parameter

    def _stack(self) -> StoredModel:
        modules: list[dict[str, Any]] = []
        state = {}
        for layer in self.layers:
            state[f"{len(modules)}.weight"] = layer.weights[0]
            state[f"{len(modules)}.bias"] = layer.bias
            modules += [_linear(layer.weights[0]), _neurons(layer.neuron)]
        state[f"{len(modules)}.weight"] = self.readout_weights[0].T
        state[f"{len(modules)}.bias"] = self.readout_bias / np.float32(self.tree.steps)
        modules.append(_linear(self.readout_weights[0].T))
        arguments = {
            "layers": {str(place): module for place, module in enumerate(modules)},
            "calls": [{"layer": str(place), "arguments": [{"result": place}]} for place in range(len(modules))],
            "output": len(modules),
        }
        loader = {"kind": "SampleLoader", "arguments": {"unit": self.input_unit, "graded": self.graded_input}}
        return StoredModel({"kind": "Composition", "arguments": arguments}, loader, state, is_quantized=False)


def _conv_parameters(layer: OldLayer, combine: str) -> dict[str, Array]:
    own, neighbours = layer.weights
    if combine == "shared":
        return {"weight": own, "bias": layer.bias}
    if combine == "add":
        return {"weight": own, "bias": layer.bias, "neighbour_weight": neighbours}
    half = len(own) // 2
    return {
        "weight": own[:half],
        "bias": layer.bias[:half],
        "neighbour_weight": neighbours[half:],
        "neighbour_bias": layer.bias[half:],
    }


def _linear(weights: Array) -> dict[str, Any]:
    return {"kind": "Linear", "arguments": {"in_features": weights.shape[1], "out_features": len(weights)}}


def _neurons(neuron: FloatNeuron) -> dict[str, Any]:
    """Describe a `Neurons` layer. A stack did not store its surrogate, or whether its tau was learned."""
    kind = "lif" if neuron.floor is None else "if"
    values = kind, 1 / neuron.drive, neuron.rest, neuron.threshold, neuron.decay, neuron.gain, neuron.strict
    return {"kind": "Neurons", "arguments": dict(zip(_NEURON_OPTIONS, values, strict=True))}


@stored("attention_layer")
@dataclass(frozen=True, eq=False)
class OldAttentionLayer:
    weights: Array
    theta: Array
    bias: Array


@stored("attention_checkpoint")
@dataclass(frozen=True, eq=False)
class OldAttentionCheckpoint:
    """A checkpoint of format 1 for GSAT. Each `theta` includes the gain that removes edges."""

    layers: tuple[OldAttentionLayer, ...]
    mu: float
    steps: int
    seed: int

    def upgrade(self, settings: Mapping[str, Any]) -> Checkpoint:
        parts: list[FloatAttention] = []
        state: dict[str, Array] = {}
        for depth, layer in enumerate(self.layers):
            number = depth + 1
            source = parts[-1].name if parts else FEATURES
            seed = self.seed + (depth << 32)
            arrays = layer.weights, layer.theta, layer.bias
            parts.append(FloatAttention(number, source, *arrays, self.mu, self.steps, seed, number < len(self.layers)))
            state |= {f"layer{number}.{name}": array for name, array in vars(layer).items()}
            state[f"layer{number}.gain"] = np.ones(len(layer.theta), np.float32)
        arguments = {name: settings[name] for name in (*_GSAT_OPTIONS, *_SURROGATE_OPTIONS)}
        arguments["in_channels"] = len(self.layers[0].weights)
        arguments["out_channels"] = len(self.layers[-1].bias)
        structure = {"kind": "GSAT", "arguments": arguments}
        model = StoredModel(structure, {"kind": "GraphLoader", "arguments": {}}, state, is_quantized=False)
        return SimulatorCheckpoint(tuple(parts), (), model)


def _parameter_name(old: str) -> str:
    return old.replace(".own.", ".conv.").replace(".neighbours.", ".conv.neighbour_")


def upgrade_weights(arrays: dict[str, Array]) -> dict[str, Array]:
    """Upgrade the weights in an unfinished training's state. Those of a later format pass unchanged.

    SpikeNet had other names and kept its units, and GSAT did not keep its gains. Training computes both anew.
    """
    if "layer1.own.weight" in arrays:
        return {_parameter_name(name): array for name, array in arrays.items() if name != "units"}
    if any(name.endswith(".gain") for name in arrays):
        return arrays
    heads = {name.removesuffix("theta"): len(array) for name, array in arrays.items() if name.endswith(".theta")}
    return arrays | {f"{layer}gain": np.ones(count, np.float32) for layer, count in heads.items()}
