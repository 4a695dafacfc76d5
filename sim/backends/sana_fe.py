"""SANA-FE, an outside simulator of Loihi 1's cores and network, as a back end that also estimates time and energy."""

import importlib
import importlib.util
import io
import itertools
import math
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.conversion.stock_neuron import DECAY_ONE
from spikeloom.conversion.wiring.limits import LIMITS, values_of
from spikeloom.conversion.wiring.lowering import count_synapses, lower
from spikeloom.conversion.wiring.parts import INPUT, Wiring
from spikeloom.conversion.wiring.placement import Placement, place_groups
from spikeloom.sim.backends.backend import Backend, Estimate

_CORES, _NEURONS_PER_CORE = 128, 1_024
_MAX_SYNAPSES = 2_000_000
_SAMPLES_AT_ONCE = 128


class SanaFe(Backend):
    name = "sana-fe"
    default_trees = 256
    is_verified_unasked = False
    models_a_chip = True

    def missing(self, python: str | None) -> str | None:
        if importlib.util.find_spec("sanafe"):
            return None
        return f"SANA-FE is not installed; add it with: {shlex.quote(sys.executable)} -m pip install 'sanafe>=2.2.13'"

    def refusal(self, network: Network) -> str | None:
        if network.chip_refusal:
            return network.chip_refusal
        for stage, population in network.populations():
            if any(signal.graded for signal in stage.inputs):
                return (
                    "its input is values, and SANA-FE has only spikes; train with --input-threshold or --preset sparse"
                )
            if population.neuron.has_memory:
                return f"{population.name} keeps its potential, and SANA-FE has no neuron that resets between samples"
        for stage in network.spiking_stages:
            if count_synapses(stage) > _MAX_SYNAPSES:
                return f"it has over {_MAX_SYNAPSES:,} synapses"
            wiring = lower(stage).wiring
            if any(group.dynamics.is_graded for group in wiring.groups):
                return "graded helpers hold its slow adaptation or its synaptic current, and SANA-FE has only spikes"
            cores = math.ceil(wiring.ports[0].size / _NEURONS_PER_CORE) + sum(p.cores(1) for p in _placements(wiring))
            if cores > _CORES:
                return f"its neurons and inputs need {cores:,} cores, and SANA-FE's chip has {_CORES}"
        return None

    def start(self, stage: SpikingStage, samples: int, python: str | None) -> AbstractContextManager[Runner]:
        return nullcontext(_SanaFeRunner(stage))

    def estimate(self, runners: Collection[Runner]) -> Estimate:
        own = [runner for runner in runners if isinstance(runner, _SanaFeRunner)]
        return Estimate(
            chip="Loihi 1",
            dynamic_joules=sum(runner.joules / runner.ticks * runner.circuit.cycle for runner in own),
            cycle_seconds=sum(runner.seconds / runner.ticks * runner.circuit.cycle for runner in own),
            latency_seconds=sum(runner.seconds / runner.ticks * runner.circuit.latency for runner in own),
        )


class _SanaFeRunner(Runner):
    """Runs one copy of the chip's graph, and sums `joules` and `seconds` over the `ticks` that carried samples."""

    width = _SAMPLES_AT_ONCE

    def __init__(self, stage: SpikingStage) -> None:
        sanafe = importlib.import_module("sanafe")
        self.circuit = lower(stage)
        architecture = sanafe.load_loihi()
        cores = (core for tile in architecture.tiles for core in tile.cores)
        self._chip = sanafe.SpikingChip(architecture)
        self._chip.load(_build(sanafe.Network(), self.circuit.wiring, cores))
        self.joules = 0.0
        self.seconds = 0.0
        self.ticks = 0

    def run(self, inputs: Mapping[str, Array]) -> Record:
        circuit = self.circuit
        samples = inputs[circuit.stage.inputs[0].name].shape[1]
        ticks = circuit.ticks(samples, 1)
        fed = circuit.feed(inputs, 1, ticks)[INPUT]
        for neuron, train in zip(self._chip.mapped_neuron_groups[INPUT], fed.T, strict=True):
            neuron.set_attributes(model_attributes={"spikes": train.tolist()})
        with redirect_stdout(io.StringIO()):  # it counts its steps there
            result = self._chip.sim(ticks, spike_trace=True)
        self.joules += result["energy"]["total"]
        self.seconds += result["sim_time"]
        self.ticks += samples * circuit.cycle
        sent = {group.name: np.zeros((ticks, group.size), np.uint8) for group in circuit.wiring.groups}
        for tick, fired in enumerate(result["spike_trace"]):
            for address in fired:
                sent[address.group_name][tick, address.neuron_offset] = 1
        return Record(circuit.collect(sent, samples))


def _build(network: Any, wiring: Wiring, cores: Iterator[Any]) -> Any:
    """Build the SANA-FE network. Neurons go on cores as in the fit's estimate, and inputs get cores of their own."""
    (port,) = wiring.ports
    groups = {INPUT: network.create_neuron_group(INPUT, port.size)}
    for row, neuron in enumerate(groups[INPUT]):
        neuron.set_attributes(soma_hw_name=f"loihi_inputs[{row % _NEURONS_PER_CORE}]")
    _map(groups[INPUT], _NEURONS_PER_CORE, cores)
    for placement in _placements(wiring):
        group = placement.group
        attributes = {"threshold": group.dynamics.vth, "leak_decay": 1 - group.dynamics.dv / DECAY_ONE}
        groups[group.name] = network.create_neuron_group(
            group.name,
            group.size,
            attributes,
            default_synapse_hw_name="loihi_sparse_synapse",
            log_spikes=True,
            soma_hw_name="loihi_lif",
        )
        for neuron, bias in zip(groups[group.name], group.bias.tolist(), strict=True):
            neuron.set_attributes(model_attributes={"bias": bias})
        _map(groups[group.name], placement.per_core, cores)
    for link in wiring.links:
        entries = link.weights.tocoo()
        pairs = list(zip(entries.col.tolist(), entries.row.tolist(), strict=True))
        weights = (entries.data * 2.0**link.exponent).tolist()
        groups[link.source].connect_neurons_sparse(groups[link.target], {"weight": weights}, pairs)
    return network


def _placements(wiring: Wiring) -> list[Placement]:
    return place_groups(wiring, values_of(LIMITS) | {"neurons_per_core": _NEURONS_PER_CORE})


def _map(group: Any, per_core: int, cores: Iterator[Any]) -> None:
    for _, numbered in itertools.groupby(enumerate(group), lambda pair: pair[0] // per_core):
        core = next(cores)
        for _, neuron in numbered:
            neuron.map_to_core(core)
