"""Runs a sequence network on new samples of any length, from rest or from a state."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.network import Network
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.removal import with_zeros_for
from spikeloom.conversion.serialization import encode
from spikeloom.conversion.stages.readout import ReadoutState
from spikeloom.conversion.stages.spiking import Population
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.samples import are_spikes, as_numbers, in_fixed_point, numbered_samples
from spikeloom.sim.executor import add_extents
from spikeloom.sim.lasting_state import State, as_arrays
from spikeloom.sim.native import native_runner
from spikeloom.sim.potentials import constants_of, real_margins

_BATCH_VALUES = 2**22  # the inputs and neurons of a batch, times its steps
_SETTLED = 4_096  # steps after which a threshold that still sinks is taken to have arrived
_LARGE_DRIFT = 0.01  # of the first threshold


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """What a network gave for some steps.

    Attributes:
        logits: `[batch, outputs]`, for all steps since the network was at rest.
        outputs: `[steps, batch, outputs]`: what the model's last layer gives at each of these steps.
        spikes: For `layer1`, `layer2` and so on, uint8 `[steps, batch, ...]` in the layer's own shape.
    """

    logits: Array
    outputs: Array
    spikes: dict[str, Array]

    def __repr__(self) -> str:
        steps, batch, outputs = self.outputs.shape
        return f"{type(self).__name__}({steps=}, {batch=}, {outputs=}, layers={list(self.spikes)})"


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Answer):
    """An `Answer` with all that the native engine sees, in the model's own units.

    Attributes:
        potentials: By layer like the spikes: each potential as it was tested against its entry in `thresholds`.
        state: Pass it to the next call to go on from here.
        clipped: How many input values lay beyond the input's scale, and were cut off.
        range_violations: How many currents lay outside the chip's range.
    """

    potentials: dict[str, Array]
    thresholds: dict[str, Array]
    state: State
    clipped: int
    range_violations: int


class Scored(NamedTuple):
    """A batch's real logits as its task reads them, its inputs that were cut off, and each population's range."""

    logits: Array
    clipped: int
    extents: dict[str, Extent]


class _Threshold(NamedTuple):
    threshold: Array


def reads_sequences(network: Network) -> bool:
    gather = network.stages[0]
    return isinstance(gather, TreeGather) and gather.unit is not None


class SequenceEngine:
    """Encodes samples for a network that `reads_sequences`, runs them and decodes the spikes.

    Args:
        checkpoint: Gives the model's own shapes and units, which only `answer` and `infer` need.
        warn: Gets each warning's text.
    """

    def __init__(self, network: Network, checkpoint: Callable[[], Checkpoint], warn: Callable[[str], None]) -> None:
        assert network.chain
        self.network = network
        gather, self._stage, self._readout = network.chain
        assert isinstance(gather, TreeGather)
        assert gather.unit
        self._gather, self._unit = gather, gather.unit
        self._checkpoint = checkpoint
        self._warn = warn
        self._runner = native_runner(self._stage)

    def checked(self, samples: Any) -> Array:
        """Return the samples as an array, if they have the network's shape."""
        values = as_numbers(samples, "samples")
        if values.shape[2:] != self._gather.shape or not values.size:
            wanted = ", ".join(map(str, self._gather.shape))
            raise InputError(f"samples must be [steps, batch, {wanted}] and not empty, not {list(values.shape)}")
        return values

    def _warn_if_batch_first(self, values: Array) -> None:
        steps, batch = values.shape[:2]
        if batch == self._stage.steps != steps and batch > 1:
            self._warn(
                f"these are read as {batch:,} samples of {steps:,} steps, but the run's samples have {batch:,} steps; "
                "if the batch comes first, swap the first two axes"
            )

    def check_length(self, before: int, steps: int) -> None:
        """Refuse these steps if the readout cannot take them, and warn when they pass what the neurons hold."""
        own = self._stage.steps
        if self._readout.time == "fixed" and (before, steps) != (0, own):
            raise InputError(
                f"the readout has weights for each of {own:,} steps, so it takes just these from rest, not {steps:,}"
                f"{' more' * bool(before)}; a Linear, a CountReadout or a LeakyReadout takes any number"
            )
        if before <= own < before + steps and (layers := self._cut_short):
            self._warn(
                f"the thresholds of {', '.join(layers)} were converted for {own:,} steps, and do not follow the "
                "model's after those; convert the model with longer samples"
            )

    def encode(self, values: Array) -> tuple[dict[str, Array], int]:
        """Return the neurons' input for `checked` samples, and how many values were cut off."""
        takes_spikes = not self._stage.inputs[0].graded and not self._gather.input_threshold
        is_binary = takes_spikes and are_spikes(values)
        if not is_binary and not np.isfinite(values).all():
            raise InputError("samples hold NaN or infinite values")
        if takes_spikes and not is_binary:
            others = values[(values != 0) & (values != 1)]
            raise InputError(
                f"the network takes spikes, but {len(others):,} values are neither 0 nor 1, such as {others[0]:g}; "
                "for real values, convert the model with samples that hold some"
            )
        values = values.reshape(*values.shape[:2], -1)
        is_whole = is_binary and self._unit == 1
        integers, clipped = (values.astype(np.int8), 0) if is_whole else in_fixed_point(values, self._unit)
        table = numbered_samples(integers, len(values))
        gather = replace(self._gather, steps=len(values))
        return gather.signals(table, np.arange(values.shape[1]), self._stage.signals), clipped

    def warn_of(self, clipped: int) -> None:
        if clipped:
            self._warn(
                f"{clipped:,} input values were cut off at ±{FEATURE_PEAK / self._unit:.4g}, where the input's scale "
                "ends; quantize or calibrate the model on samples that reach as far"
            )

    def answer(self, fired: Mapping[str, Array], before: ReadoutState) -> tuple[Answer, ReadoutState]:
        """Decode each population's spikes `[steps, batch, 1, channels]`."""
        readout, own_steps = self._readout, self._stage.steps
        outputs, after = readout.resume(fired[readout.source], own_steps, before)
        spikes = {
            _title(p): _shaped(real, with_zeros_for(fired[p.name], p.removed)) for p, real in self._layers.items()
        }
        return Answer(readout.logits(after, own_steps) * readout.scale, outputs * readout.scale, spikes), after

    def infer(self, samples: Any, state: State | None) -> tuple[Inference, dict[str, Extent]]:
        values = self.checked(samples)
        steps, batch = values.shape[:2]
        neurons = {p.name: p.neuron.initial_state((batch, 1, p.channels)) for p in self._stage.populations}
        readout = self._readout.initial_state(batch)
        if state is not None:
            self.require_own(state, batch)
            neurons = {name: state.restored(name, at_rest) for name, at_rest in neurons.items()}
            readout = state.restored("readout", readout)
        else:
            self._warn_if_batch_first(values)
        self.check_length(readout.steps, steps)
        inputs, clipped = self.encode(values)
        self.warn_of(clipped)
        record = self._runner.resume(inputs, neurons)
        answer, readout = self.answer(record.spikes, readout)

        potentials, thresholds, ends = {}, {}, {**record.states, "readout": readout}
        for population, real in self._layers.items():
            name, neuron = _title(population), constants_of(real)
            first = _Threshold(np.tile(neuron.threshold, (batch, 1, 1)))
            first = first if state is None else state.restored(name, first)
            implied, last = neuron.thresholds(answer.spikes[name].reshape(steps, batch, 1, -1), first.threshold)
            potentials[name] = _shaped(real, implied + real_margins(population, real, record.margins[population.name]))
            thresholds[name], ends[name] = _shaped(real, implied), _Threshold(last)
        arrays = {key: array for name, end in ends.items() for key, array in as_arrays(name, end).items()}
        state = State(self._checksum, batch, readout.steps, arrays)
        violations = sum(extent.violations for extent in record.extents.values())
        seen = potentials, thresholds, state, clipped, violations
        return Inference(answer.logits, answer.outputs, answer.spikes, *seen), record.extents

    def require_own(self, state: State, batch: int | None = None) -> None:
        if not isinstance(state, State):
            raise InputError(f"the state is a {type(state).__name__}; give an earlier result's .state, or None")
        if state.network != self._checksum:
            raise InputError("the state belongs to another network; give one of this run's, or None to start at rest")
        if batch not in (None, state.batch):
            raise InputError(f"the state holds a batch of {state.batch:,}, but the samples are a batch of {batch:,}")

    def scored(self, values: Array) -> Iterator[Scored]:
        """Run `checked` samples from rest, a few at a time, and a long one in stretches."""
        steps, own_steps, readout = len(values), self._stage.steps, self._readout
        self._warn_if_batch_first(values)
        self.check_length(0, steps)
        stretch = max(_BATCH_VALUES // sum(signal.channels for signal in self._stage.signals.values()), own_steps)
        size = max(stretch // steps, 1)
        for first in range(0, values.shape[1], size):
            batch = values[:, first : first + size]
            state, clipped, outputs = readout.initial_state(batch.shape[1]), 0, []
            extents: dict[str, Extent] = {}
            neurons: Mapping[str, Any] = {}
            for step in range(0, steps, stretch):
                inputs, beyond = self.encode(batch[step : step + stretch])
                record = self._runner.run(inputs) if steps == own_steps else self._runner.resume(inputs, neurons)
                each, state = readout.resume(record.spikes[readout.source], own_steps, state)
                neurons, clipped = record.states, clipped + beyond
                outputs += [each] * (readout.time == "each")
                add_extents(extents, record.extents)
            logits = np.concatenate(outputs).swapaxes(0, 1) if outputs else readout.logits(state, own_steps)
            yield Scored(logits.reshape(len(logits), -1) * readout.scale, clipped, extents)

    @cached_property
    def _checksum(self) -> str:
        return storage.checksum(*encode(self.network))

    @cached_property
    def _layers(self) -> dict[Population, FloatPopulation]:
        (chain,) = self._checkpoint().parts
        assert isinstance(chain, FloatChain)
        real = {p.name: p for p in chain.populations if isinstance(p, FloatPopulation)}
        return {p: real[p.name] for p in self._stage.populations if p.name in real}

    @cached_property
    def _cut_short(self) -> list[str]:
        """The layers whose threshold schedule or adaptation kernel ends with the steps that they were converted for."""
        names = []
        for population, real in self._layers.items():
            if isinstance(population.neuron, StockNeuron) and isinstance(real.neuron, FloatNeuron):
                own, whole = population.neuron, real.neuron.as_stock(population.unit, _SETTLED)
                drift = abs(own.threshold + own.schedule[-1] - whole.threshold - whole.schedule[-1])
                if drift > _LARGE_DRIFT * real.neuron.threshold * population.unit or len(own.taps) < len(whole.taps):
                    names.append(_title(population))
        return names


def _title(population: Population) -> str:
    return f"layer{population.layer}"


def _shaped(real: FloatPopulation, values: Array) -> Array:
    return values.reshape(*values.shape[:2], *(real.shape or [math.prod(values.shape[2:])]))
