"""Builds a checkpoint layer by layer. Each layer's `wire` takes proxies for its tensors, and returns one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.conversion.proxies import (
    MAX_CHANNELS,
    Branch,
    Currents,
    FeatureFormat,
    Logits,
    NotConvertibleError,
    Proxy,
    Values,
    require_currents,
    require_flat,
)
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation, FloatProjection, Gate, Part
from spikeloom.conversion.stages.gather import Gather, features_name
from spikeloom.conversion.stages.trees import TreeGather, neighbours_name
from spikeloom.graphs.sampler import hop_starts

__all__ = ["MAX_CHANNELS", "Builder", "SpikingLayer"]


class SpikingLayer(NamedTuple):
    """A layer of neurons, and the weighted `branches` that add up to its current, which has this `shape`."""

    owner: Any
    branches: tuple[Branch, ...]
    neuron: FloatNeuron | FloatTraceNeuron
    shape: tuple[int, ...]


class Builder:
    """Collects the float parts of a traced model. Each `owner` is the PyTorch layer that makes the call.

    Attributes:
        parts: The checkpoint's parts so far. A layer that brings stages of its own appends to it.
        layers: Each layer of neurons, in order.
        readout: The layer that gives the logits, if it has weights, and what it reads.
        pools: Each average or sum pooling, with the unit of its input if that is graded features.
    """

    def __init__(self, gather: Gather | None = None) -> None:
        self.parts: list[FloatPart] = []
        self.layers: list[SpikingLayer] = []
        self.readout: Branch | None = None
        self.pools: list[tuple[Any, float | None]] = []
        self._gather = gather or TreeGather(1, (), 1.0, False, 0)
        self._populations: dict[str, FloatPopulation | Gate] = {}
        self._feature_format: FeatureFormat | None = None
        self._features_pooled_by_max: bool | None = None

    @property
    def steps(self) -> int:
        return self._gather.steps

    @property
    def fanouts(self) -> tuple[int, ...]:
        return self._gather.fanouts

    @property
    def has_slots(self) -> bool:
        return self._gather.has_slots

    @property
    def has_traces(self) -> bool:
        return any(isinstance(part, FloatChain) and part.has_traces for part in self.parts)

    @property
    def reads_sequences(self) -> bool:
        return isinstance(self._gather, TreeGather) and not self.has_slots

    def features(
        self, channels: int, unit: float, graded: bool = True, threshold: int = 0, shape: Sequence[int] | None = None
    ) -> Values:
        """Return a proxy for the input features of each tree slot. `unit` is the integer that stands for 1.0.

        `shape` is a sample's own, such as `(2, 34, 34)`, which has so many `channels` in all.
        """
        hops = tuple((Part(features_name(hop), 0, channels),) for hop in range(len(self.fanouts) + 1))
        return Values(
            self.fanouts, hops, channels, unit, FeatureFormat(channels, graded, threshold), tuple(shape or ())
        )

    def weigh(self, owner: Any, inputs: Proxy, weights: Any, bias: Array, peaks: Array | None = None) -> Currents:
        """Add the currents `weights · inputs + bias` in every slot. The rest is as in `FloatProjection`."""
        values = self._weighable(inputs, weights)
        hops = tuple(
            FloatProjection(parts, weights, 1 / values.unit, values.pooling, peaks=peaks) for parts in values.hops
        )
        return Currents(self.fanouts, (Branch(owner, values, hops, bias),))

    def weigh_children(self, owner: Any, inputs: Proxy, weights: Array, pooling: str) -> Currents:
        """Add the currents `weights · pool(children)` in every parent slot. `pooling` is mean, sum or max."""
        values = self._weighable(inputs, weights)
        if len(values.hops) < 2:
            raise NotConvertibleError("has no neighbours left to read; give the loader a fanout for each TreeConv")
        hops = []
        for hop in range(len(values.hops) - 1):
            divisor = self.fanouts[hop] if pooling == "mean" else 1
            children = self._children(values, hop, takes_max=pooling == "max")
            hops.append(FloatProjection(children, weights, 1 / values.unit / divisor))
        return Currents(self.fanouts, (Branch(owner, values, tuple(hops), np.zeros(len(weights))),))

    def fire(
        self,
        owner: Any,
        inputs: Proxy,
        neuron: FloatNeuron | FloatTraceNeuron,
        weight_bits: int = WEIGHT_BITS,
        feedback: tuple[Any, Array] | None = None,
    ) -> Values:
        """Add a layer of neurons, with one population for each hop, and return its spikes.

        `feedback` is the layer and the weights through which they take their own last spikes.
        """
        currents = require_currents(inputs)
        names = [f"layer{len(self.layers) + 1}.hop{hop}" for hop in range(currents.depth)]
        spikes = Values(self.fanouts, tuple((Part(name, 0, currents.channels),) for name in names), currents.channels)
        spikes = replace(spikes, shape=currents.shape)
        if feedback:
            own = self.weigh(feedback[0], spikes, feedback[1], np.zeros(len(feedback[1])))
            currents = replace(currents, branches=currents.branches + own.branches)
        for branch in currents.branches:
            _require_one_gain(branch.hops[0], neuron.input_gain(1))
        self.layers.append(SpikingLayer(owner, currents.branches, neuron, currents.sample_shape))
        biases = tuple(branch.pooled_bias for branch in currents.branches)
        for hop, name in enumerate(names):
            projections = tuple(branch.hops[hop] for branch in currents.branches)
            self._populations[name] = FloatPopulation(
                name, len(self.layers), self._slots(hop), neuron, biases, projections, weight_bits
            )
        return spikes

    def gate(self, spikes: Values, windows: Any) -> Values:
        """Add an OR gate for each row of a sparse matrix of `windows`, and return their spikes."""
        self._note_format(spikes)
        name = f"pool{sum(not own.is_plain for own in self._populations.values() if isinstance(own, Gate)) + 1}"
        self._add_gate(name, 1, spikes.hops[0], windows)
        return Values((), ((Part(name, 0, windows.shape[0]),),), windows.shape[0])

    def read_out(self, owner: Any, inputs: Proxy, weights: Array, bias: Array, norm: Any = None) -> Logits:
        """Add the readout `bias + Σ spikes[step] · weights[step]` on the root's spikes.

        `weights` is `[steps or 1, channels, outputs]`.
        """
        spikes = self._weighable(inputs, weights[0].T)
        if spikes.feature_format or not self.layers:
            raise NotConvertibleError("reads the features, with no Neurons before it")
        if len(weights) not in (1, self.steps):
            raise NotConvertibleError(f"has weights for {len(weights):,} steps, but it is given {self.steps:,}")
        if spikes.pooling is not None:
            weights = np.stack([plane.T.astype(np.float64) / spikes.unit @ spikes.pooling for plane in weights])
            weights = weights.transpose(0, 2, 1)
        parts = spikes.hops[0]
        source = parts[0].source if len(parts) == 1 else self._side_by_side(parts)
        weights = np.concatenate([weights[:, part.columns] for part in parts], 1)
        self.parts.append(self._chain(source, weights, bias))
        self.readout = Branch(owner, spikes, (), bias, norm) if owner else None
        return Logits(len(bias))

    def sum_steps(self, inputs: Proxy) -> Logits:
        """Add a readout that sums the root's spikes, or the outputs of one last Linear, over the steps."""
        if not self.layers:
            raise NotConvertibleError("has no Neurons before it")
        if not isinstance(inputs, Currents):
            channels = require_flat(inputs).channels
            _require_few(channels)
            return self.read_out(None, inputs, np.eye(channels, dtype=np.float32)[None], np.zeros(channels))
        if len(inputs.branches) > 1:
            raise NotConvertibleError("is a sum of currents; end the model in a readout, a Linear or Neurons")
        (branch,) = inputs.branches
        weights = branch.hops[0].weights
        if not isinstance(weights, np.ndarray):
            raise NotConvertibleError(
                "is the currents of a convolution; end the model in a readout, a Linear or Neurons"
            )
        return self.read_out(branch.owner, branch.inputs, weights.T[None], branch.bias * self.steps, branch.norm)

    def take_traces(self) -> None:
        """Give the neurons of a finished chain traces, where they would have had relays."""
        self.parts = [part.with_traces() if isinstance(part, FloatChain) else part for part in self.parts]

    def require_channels(self, taken: int, given: int) -> None:
        if taken != given:
            raise NotConvertibleError(f"takes {taken:,} channels, but it is given {given:,}")

    def _slots(self, hop: int) -> int:
        starts = hop_starts(self.fanouts)
        return starts[hop + 1] - starts[hop]

    def _weighable(self, inputs: Proxy, weights: Any) -> Values:
        values = require_flat(inputs)
        self.require_channels(weights.shape[1], values.channels)
        if isinstance(weights, np.ndarray):
            _require_few(len(weights))
        self._note_format(values)
        return values

    def _note_format(self, values: Values) -> None:
        if values.feature_format:
            if self._feature_format not in (None, values.feature_format):
                raise NotConvertibleError("reads the features in another encoding than an earlier layer does")
            self._feature_format = values.feature_format

    def _children(self, values: Values, hop: int, takes_max: bool) -> tuple[Part, ...]:
        """Return the signals that pool a hop's children.

        The host pools features, synapses sum spikes, and an OR gate takes their maximum.
        """
        children = values.hops[hop + 1]
        if values.feature_format and (values.feature_format.graded or takes_max):
            if self._features_pooled_by_max not in (None, takes_max):
                raise NotConvertibleError("pools the features by another aggregator than an earlier layer does")
            self._features_pooled_by_max = takes_max
            return (Part(neighbours_name(hop), 0, values.channels),)
        if not takes_max:
            return children
        if values.is_sum:
            raise NotConvertibleError("takes the maximum of a sum of spikes, which no synapse can; use mean or sum")
        name = "+".join(part.source for part in children) + ".any"
        self._add_gate(name, self._slots(hop), children)
        return (Part(name, 0, values.channels),)

    def _side_by_side(self, parts: Sequence[Part]) -> str:
        """Concatenate several signals through a gate, since a readout has only one source."""
        placed = []
        first = 0
        for part in parts:
            placed.append(replace(part, first=first))
            first += part.channels
        self._add_gate("joined", 1, tuple(placed))
        return "joined"

    def _add_gate(self, name: str, slots: int, parts: tuple[Part, ...], windows: Any = None) -> None:
        layer = max((self._populations[p.source].layer for p in parts if p.source in self._populations), default=1)
        self._populations.setdefault(name, Gate(name, layer, slots, parts, windows=windows))

    def _chain(self, source: str, weights: Array, bias: Array) -> FloatChain:
        """Assemble the populations that lead to `source`, and its readout."""
        needed = {source}
        for population in reversed(self._populations.values()):
            if population.name in needed:
                needed |= population.sources
        populations = tuple(population for name, population in self._populations.items() if name in needed)
        assert self._feature_format
        channels, graded, threshold = self._feature_format
        gather = self._gather.as_read(bool(self._features_pooled_by_max), threshold)
        chain = FloatChain(gather, gather.inputs(needed, channels, graded), populations, source, weights, bias)
        if chain.has_traces or not all(population.is_plain for population in populations):
            return chain.with_traces()  # a stage has one kind of neuron
        return chain


def _require_few(channels: int) -> None:
    if channels > MAX_CHANNELS:
        raise NotConvertibleError(f"gives {channels:,} channels, above the limit {MAX_CHANNELS:,}")


def _require_one_gain(projection: FloatProjection, gain: Array | float) -> None:
    """Refuse neurons of unlike scales whose pooling windows share a current, as that is rounded only once."""
    if projection.after is not None and isinstance(gain, np.ndarray):
        neurons, rows = projection.after.nonzero()
        if (projection.row_factors(gain)[rows] != gain[neurons] * projection.scale).any():
            raise NotConvertibleError(
                "has constants that differ within a channel, after pooling windows that overlap; "
                "give them the shape [channels, 1, 1]"
            )
