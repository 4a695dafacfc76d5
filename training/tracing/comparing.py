"""Compares the float model's spikes and weights with the integer network's, layer by layer."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from spikeloom.base.arrays import Array
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.fidelity import FidelitySummary, LayerFidelity
from spikeloom.conversion.network import Network
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation, FloatProjection
from spikeloom.conversion.ranges import Extent
from spikeloom.sim.executor import layer_spikes
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.observing import layer_names, observe, spread

COMPARED = 256  # examples

_COMPARED_IF_QUANTIZED = 32  # nothing is decided by them, and `train` must not wait
_TOLERANCE = 0.1  # of a neuron's spikes
_CHANCE_SHARE = 1 / 16  # so many spikes for each example come and go with any rounding, up to `_CHANCE_SPIKES`
_CHANCE_SPIKES = 8


@dataclass(frozen=True)
class Counts:
    """A layer's spike counts in float (`real`) and in integers, as `[examples · slots, neurons]`."""

    real: Array
    integer: Array

    @classmethod
    def of(cls, real: Array, integer: Array) -> "Counts":
        """Take counts `[examples, slots, neurons]`. The float model may have slots that lead nowhere."""
        arrays = real[:, : integer.shape[1]], integer
        return cls(*(array.reshape(-1, array.shape[2]).astype(np.int64) for array in arrays))

    @property
    def totals(self) -> tuple[Array, Array]:
        return self.real.sum(0), self.integer.sum(0)

    @property
    def error(self) -> float:
        """The differences of all counts, as a share of the larger of each pair."""
        return float(np.abs(self.real - self.integer).sum() / max(np.maximum(self.real, self.integer).sum(), 1))

    @property
    def is_changed(self) -> Array:
        """For each neuron, whether it was silenced or woken, or its spikes were halved or doubled."""
        fewer, more = np.sort(self.totals, 0)
        return np.asarray((more >= 2 * fewer) & (more > 2 * (fewer > 0)))

    @property
    def is_off(self) -> Array:
        """For each neuron, whether its count is off by over a tenth, and by over one spike for each example."""
        real, integer = self.totals
        return np.asarray(np.abs(real - integer) > np.maximum(_TOLERANCE * real, len(self.real)))

    @property
    def is_faulty(self) -> Array:
        """For each neuron, whether it is changed or off by more spikes than any rounding moves by chance."""
        real, integer = self.totals
        is_many = np.abs(real - integer) > min(_CHANCE_SHARE * len(self.real), _CHANCE_SPIKES)
        return np.asarray((self.is_changed | self.is_off) & is_many)


class WeightErrors(NamedTuple):
    """For each neuron: the squares of its weights and of their rounding errors, and how many there are and are lost."""

    size: Array
    error: Array
    weights: Array
    zeroed: Array


class LayerComparison(NamedTuple):
    """One layer in float and in integers. `same_step` counts the spikes that both fire at the same step."""

    number: int
    name: str
    counts: Counts
    same_step: int | None
    weights: WeightErrors | None

    @property
    def title(self) -> str:
        return f"layer {self.number} ({self.name})"

    @property
    def moved(self) -> float | None:
        """Of the spikes that both networks fire, the share that come at another step."""
        both = int(np.minimum(self.counts.real, self.counts.integer).sum())
        return None if self.same_step is None else (both - self.same_step) / max(both, 1)


def compared_nodes(checkpoint: Checkpoint, nodes: Array) -> Array:
    return spread(nodes, _COMPARED_IF_QUANTIZED if _trained_quantized(checkpoint) else COMPARED)


def compare_layers(
    model: nn.Module, loader: Loader, builder: Builder, checkpoint: Checkpoint, network: Network, nodes: Array
) -> list[LayerComparison]:
    """Run the model and the checkpoint's `network` on the `nodes`, and compare each layer that leads to the logits."""
    removed = {population.layer: list(population.removed) for _, population in network.populations()}
    counts = defaultdict(list)
    same_step: dict[int, int] = defaultdict(int)
    for part, observed in observe(model, loader, builder, nodes):
        for number, integer in layer_spikes(network, loader.source, part).items():
            real = observed[number - 1].spikes[:, :, : integer.shape[2]].astype(np.uint8)
            real[..., removed[number]] = 0
            counts[number].append((real.sum(0, np.int32), integer.sum(0, np.int32)))
            if len(real) == len(integer):
                same_step[number] += int(np.count_nonzero(real & integer))
    names, weights = layer_names(model, builder), _weight_errors(checkpoint)
    return [
        LayerComparison(
            number,
            names[number - 1],
            Counts.of(*map(np.concatenate, zip(*pairs, strict=True))),
            same_step.get(number),
            weights.get(number),
        )
        for number, pairs in counts.items()
    ]


def fidelity_of(
    layers: list[LayerComparison], checkpoint: Checkpoint, network: Network, nodes: int, extents: dict[str, Extent]
) -> FidelitySummary:
    """Return what a run keeps of a comparison on so many examples."""
    rows = [_row(layer, network, extents) for layer in layers]
    return {"nodes": nodes, "trained_quantized": _trained_quantized(checkpoint), "layers": rows}


def _trained_quantized(checkpoint: Checkpoint) -> bool:
    return checkpoint.model is not None and checkpoint.model.is_quantized


def _row(layer: LayerComparison, network: Network, extents: dict[str, Extent]) -> LayerFidelity:
    real, integer = layer.counts.totals
    own = [(stage, p) for stage, p in network.populations() if p.layer == layer.number and not p.is_gate]
    size, error, weights, zeroed = (float(values.sum()) for values in layer.weights or np.zeros((4, 1)))
    return {
        "layer": layer.number,
        "name": layer.name,
        "neurons": len(real),
        "float_spikes": int(real.sum()),
        "integer_spikes": int(integer.sum()),
        "count_error": layer.counts.error,
        "moved_share": layer.moved,
        "silenced": np.flatnonzero((real > 0) & (integer == 0)).tolist(),
        "woken": np.flatnonzero((real == 0) & (integer > 0)).tolist(),
        "weight_error": (error / size) ** 0.5 if size else None,
        "zeroed_share": zeroed / weights if weights else None,
        "scale": own[0][1].unit,
        "range_used": max(extents[p.name].peak / stage.limit(p) for stage, p in own),
    }


def _weight_errors(checkpoint: Checkpoint) -> dict[int, WeightErrors]:
    """Measure the rounding of each layer's weights. Its hops share them, so the root's stand for all."""
    found = {}
    for chain in (part for part in checkpoint.parts if isinstance(part, FloatChain)):
        for population in chain.populations:
            if isinstance(population, FloatPopulation) and population.layer not in found:
                gain = population.neuron.input_gain(checkpoint.units[population.layer - 1])
                sums = [_rounding(p, gain, population.weight_bits, chain.graded) for p in population.projections]
                found[population.layer] = WeightErrors(*np.sum(sums, 0))
    return found


def _rounding(projection: FloatProjection, gain: Array | float, bits: int, graded: set[str]) -> list[Array]:
    scaled, errors = projection.scaled(gain), projection.errors(gain, bits, graded)
    squares = (np.square(values / projection.scale) for values in (scaled, errors))
    return [_by_neuron(projection, values) for values in (*squares, scaled != 0, (scaled != 0) & (errors == scaled))]


def _by_neuron(projection: FloatProjection, values: Any) -> Array:
    """Sum a value for each weight over each neuron's weights."""
    rows = np.asarray(projection.shaped(values).sum(1), np.float64).ravel()
    return rows if projection.after is None else np.asarray(projection.after @ rows)
