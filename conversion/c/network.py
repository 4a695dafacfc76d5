"""Translates a spiking stage, with any gather before it and readout after it, into network.h and network.c."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.c.source import Constants, render
from spikeloom.conversion.c.synapses import SynapseTable, add_synapses
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.gather import Gather
from spikeloom.conversion.stages.histories import HistoryGather
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, SpikingStage
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.conversion.stock_neuron import DECAY_ONE, StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron
from spikeloom.graphs.sampler import hop_starts


class Outlet(NamedTuple):
    """Where a signal's values go: into the `target` population, of which each slot takes `fan_in` of the signal's."""

    target: str
    fan_in: int
    factor: int
    table: SynapseTable


@dataclass
class CSignal:
    """An input or a population under its name in C. `variables` are the int32 that each of its neurons holds."""

    name: str
    part: Input | Population
    is_graded: bool
    outlets: list[Outlet]
    variables: Sequence[str] = ()
    values: Mapping[str, str] | None = None


def neuron_refusal(network: Network) -> str | None:
    for _, population in network.populations():
        if not isinstance(population.neuron, StockNeuron | TraceNeuron):
            return f"the neurons of {population.name} have no form in C. {population.neuron.chip_refusal or ''}".strip()
    return None


class NetworkSource:
    """A network as C. With only a stage, the caller sends its inputs and reads its spikes.

    Args:
        root_only: The channels that only the root of a tree may read.
    """

    def __init__(
        self,
        stage: SpikingStage,
        gather: Gather | None = None,
        readout: Readout | None = None,
        root_only: Sequence[int] = (),
    ) -> None:
        self.stage, self.readout = stage, readout
        self.constants = Constants()
        self.signals = {
            name: CSignal(re.sub(r"\W", "_", name, flags=re.ASCII), part, stage.is_graded(name), [])
            for name, part in stage.signals.items()
        }
        self.inputs = [self.signals[signal.name] for signal in stage.inputs]
        self.populations = [self._add_population(population) for population in stage.populations]
        self._readout_table = self._add_readout(readout) if readout else None
        self.gather = self._add_gather(gather, root_only) if gather else None

    @property
    def state_size(self) -> int:
        """The bytes of `sl_network`, without any padding."""
        sizes = (p.part.slots * p.part.channels * (4 * len(p.variables) + 1) for p in self.populations)
        outputs = len(self.readout.bias) * (12 if self.readout.leak is None else 28) if self.readout else 0
        return 4 + sum(sizes) + outputs

    def files(self) -> dict[str, str]:
        values = vars(self) | {"readout_table": self._readout_table}
        return {name: render(name, **values) for name in ("network.h", "network.c", "weights.h")}

    def additions(self, signals: Mapping[str, Array]) -> int:
        """Count the weights that are added for signals `[steps, batch, slots, channels]`, stored zeros included."""
        total = 0
        for name, signal in self.signals.items():
            sent = np.count_nonzero(signals[name], (0, 1, 2))
            total += sum(int(sent @ outlet.table.work) for outlet in signal.outlets)
        if self.readout and self._readout_table:
            work = self._readout_table.work.reshape(len(self.readout.weights), -1)
            total += int((np.count_nonzero(signals[self.readout.source], (1, 2)) * work).sum())
        return total

    def _add_population(self, population: Population) -> CSignal:
        signal, neuron = self.signals[population.name], population.neuron
        for number, projection in enumerate(population.projections):
            table = add_synapses(self.constants, f"{signal.name}_in{number}", projection.weights)
            fan_in = self.stage.fan_in(population, projection)
            self.signals[projection.source].outlets.append(Outlet(signal.name, fan_in, 1 << projection.exponent, table))
        arrays = {"bias": population.bias}
        if isinstance(neuron, StockNeuron):
            self.constants.add(f"{signal.name}_schedule", neuron.schedule)
            signal.variables = ["current", "v", *["u"] * bool(neuron.current_kept), *["recent"] * bool(neuron.taps)]
        elif isinstance(neuron, TraceNeuron):
            helpers = {
                "u": neuron.current_kept,
                "trace": neuron.trace_weight,
                "synapse": neuron.synapse_loss - DECAY_ONE,
            }
            signal.variables = ["current", "v", *(name for name, factors in helpers.items() if factors.any())]
            arrays |= {
                name: own for name, own in neuron.arrays.items() if "trace" in signal.variables or "trace" not in name
            }
        signal.values = {name: self.constants.each(f"{signal.name}_{name}", own) for name, own in arrays.items()}
        return signal

    def _add_readout(self, readout: Readout) -> SynapseTable:
        self.constants.add("readout_bias", readout.bias)
        if readout.leak is not None:
            self.constants.add("readout_leak", readout.leak)
        return add_synapses(self.constants, "readout", readout.weights.reshape(-1, len(readout.bias)).T)

    def _add_gather(self, gather: Gather, root_only: Sequence[int]) -> dict[str, Any]:
        """Describe a step's input, and which of its channels the neurons read."""
        encoded = self.stage.inputs[0].channels + len(gather.removed)
        if gather.removed:
            is_kept = ~np.isin(np.arange(encoded), gather.removed)
            self.constants.add("kept_channels", np.where(is_kept, is_kept.cumsum() - 1, -1))
        found = {"removed": bool(gather.removed), "is_listed": isinstance(gather, HistoryGather), "channels": encoded}
        if not isinstance(gather, TreeGather):
            return found
        channels = encoded // 2 if gather.input_threshold else encoded
        if len(root_only):
            self.constants.add("is_root_only", np.isin(np.arange(channels), root_only) * 1)
        return found | {
            "channels": channels,
            "tree": gather,
            "slots": hop_starts(gather.fanouts)[-1],
            "hops": hop_starts(gather.fanouts),
            "spans": [(self.signals[name], span) for name, span in gather.layout().items() if name in self.signals],
            "has_root_only": bool(len(root_only)),
            "takes_spikes": not self.stage.inputs[0].graded and not gather.input_threshold,
            "shape": gather.shape if math.prod(gather.shape) == channels and len(gather.shape) > 1 else None,
        }
