"""Estimates whether a network fits one chip, how many samples it takes at once, and what to change if not.

A network with several spiking stages has one on the chip at a time.
"""

import math
from collections.abc import Mapping
from typing import Any

from spikeloom.base.units import plural
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.wiring.limits import Limit, values_of
from spikeloom.conversion.wiring.lowering import MAX_SYNAPSES, count_synapses, shrinking_advice, wire
from spikeloom.conversion.wiring.packing import pack
from spikeloom.conversion.wiring.parts import INPUT
from spikeloom.conversion.wiring.placement import core_needs, max_copies, place_groups, synapse_bits, words_on_cores
from spikeloom.loihi_runtime.assumptions import doubts
from spikeloom.loihi_runtime.layout import result_reads

_MOSTLY_HELPERS = 0.9


class _StageFit:
    """The estimated placement of one spiking stage, and the `problem` if it does not fit."""

    def __init__(self, stage: SpikingStage, limits: Mapping[str, int], sample: str) -> None:
        self._limits = limits
        self._sample = sample
        self._shrink = shrinking_advice(stage)
        self._unpacked = wire(stage)
        self.circuit = pack(self._unpacked)
        self.placements = place_groups(self.circuit.wiring, limits)
        self.cores = sum(placement.cores(1) for placement in self.placements)
        self.problem = self._fan_in_problem() or self._output_problem() or self._size_problem()
        self.copies = 0 if self.problem else min(max_copies(self.placements, limits), self._readable_copies())

    def adapters(self, copies: int) -> int:
        return 1 + len(result_reads(self.circuit, copies, self._limits["outputs_per_adapter"]))

    def outputs(self, copies: int) -> int:
        return sum(read.size for read in result_reads(self.circuit, copies, self._limits["outputs_per_adapter"]))

    def projections(self) -> list[dict[str, Any]]:
        rows = []
        for link in self._unpacked.wiring.links:
            if link.is_projection and link.weights.nnz:
                words = int(words_on_cores(synapse_bits(link), link.weights.shape[0], self._limits)[0])
                amounts = {"synapses": int(link.weights.nnz), "words": words}
                share = {"cores": words / self._limits["words_per_core"]}
                rows.append({"source": link.source, "target": link.target} | amounts | share)
        return rows

    def _readable_copies(self) -> int:
        """Return how many copies the output adapters can read.

        A second adapter splits the last layer in two. If that layer reads the input, the input would have to fork.
        """
        read = {read.group for read in result_reads(self.circuit, 1, self._limits["outputs_per_adapter"])}
        reads_input = any(link.source == INPUT and link.target in read for link in self.circuit.wiring.links)
        adapters = self.adapters(1) if reads_input else self._limits["adapters"]
        copies = (adapters - 1) * self._limits["outputs_per_adapter"] // self.outputs(1)
        while self.adapters(copies) > adapters:
            copies -= 1
        return copies

    def _fan_in_problem(self) -> str | None:
        widest = max(self.placements, key=lambda placement: placement.widest_fan_in)
        for name, amount in core_needs(1, widest.widest_fan_in, widest.widest_fan_in).items():
            if amount > self._limits[name]:
                needs = f"{amount:,} {'input axons' if name == 'axons_per_core' else 'words of memory'}"
                limit = f"the limit {name} = {self._limits[name]:,}"
                return f"one neuron of {widest.group.name} needs {needs}, above {limit}; {self._shrink}"
        return None

    def _output_problem(self) -> str | None:
        limits = self._limits
        if self.adapters(1) <= limits["adapters"]:
            return None
        stage = self.circuit.stage
        channels = sum(stage.signals[name].channels for name in stage.results)
        readable = (limits["adapters"] - 1) * limits["outputs_per_adapter"] * channels // self.outputs(1)
        remedy = f"give the last layer at most {readable:,} channels" if readable else "no network needs fewer than 2"
        needs = f"its {self.outputs(1):,} outputs need {self.adapters(1)} adapters"
        return f"{needs}, above the limit {limits['adapters']}; {remedy}"

    def _size_problem(self) -> str | None:
        synapses = sum(placement.synapses for placement in self.placements)
        for name, amount in ("cores", self.cores), ("synapses", synapses):
            if amount > self._limits[name]:
                needs = f"one {self._sample} needs {amount:,} {name}"
                return f"{needs}, above the limit {self._limits[name]:,}; {self._remedy()}"
        return None

    def _remedy(self) -> str:
        has_traces = self.circuit.stage.has_traces
        if len(self.placements) > self._limits["cores"]:
            groups = (
                "Each layer has a group for each of its time constants, so lower tau_levels, or use fewer layers"
                if has_traces
                else "The last layer is always one group, and each layer with a leak is one more"
            )
            return (
                f"each of its {len(self.placements)} groups of like neurons needs a core, so smaller layers would "
                f"not help. {groups}"
            )
        largest = max(self.placements, key=lambda placement: (placement.cores(1), placement.synapses))
        found = f"the largest group is {largest.group.name}, with {largest.synapses:,} synapses"
        if not has_traces and largest.group.helpers > _MOSTLY_HELPERS * largest.group.size:
            return f"{found}; most of its neurons are relays, so lower --threshold-decay, or {self._shrink}"
        return f"{found}; {self._shrink}"


def assess_fit(network: Network, chosen: Mapping[str, Limit]) -> dict[str, Any]:
    """Estimate the fit under the `chosen` limits. `problem` is None if the network fits.

    `adapters` and `outputs` are for a full chip, and the other amounts for one copy.
    """
    limits = values_of(chosen)
    shared: dict[str, Any] = {"limits": {name: limit._asdict() for name, limit in chosen.items()}}
    shared["sample"] = network.sample_name
    if network.chip_refusal:
        return shared | {"fits": False, "cores": 0, "trees_per_chip": 0, "problem": network.chip_refusal}
    largest = max(network.spiking_stages, key=count_synapses)
    if (synapses := count_synapses(largest)) > MAX_SYNAPSES:
        cores = math.ceil(synapses / limits["synapses_per_word"] / limits["words_per_core"])
        problem = (
            f"one {network.sample_name} has {synapses:,} synapses, above the limit {MAX_SYNAPSES:,}, and needs "
            f"{cores:,} cores; {shrinking_advice(largest)}"
        )
        return shared | {"fits": False, "cores": cores, "trees_per_chip": 0, "problem": problem}

    stages = [_StageFit(stage, limits, network.sample_name) for stage in network.spiking_stages]
    circuits = [stage.circuit for stage in stages]
    placements = [placement for stage in stages for placement in stage.placements]
    problems = [stage.problem for stage in stages if stage.problem]
    copies = min(stage.copies for stage in stages)
    return shared | {
        "fits": not problems,
        "problem": problems[0] if problems else None,
        "cores": max(stage.cores for stage in stages),
        "neurons": sum(placement.group.size for placement in placements),
        "helper_neurons": sum(placement.group.helpers for placement in placements),
        "synapses": sum(placement.synapses for placement in placements),
        "words": sum(placement.words for placement in placements),
        "doubts": doubts(circuit.wiring for circuit in circuits),
        "copies": copies,
        "trees_per_chip": copies,
        "ticks_per_cycle": sum(circuit.cycle for circuit in circuits),
        "adapters": max(stage.adapters(max(copies, 1)) for stage in stages),
        "outputs": max(stage.outputs(max(copies, 1)) for stage in stages),
        "input_values_per_step": max(port.size for circuit in circuits for port in circuit.wiring.ports),
        "populations": [
            {"name": p.group.name, "kind": p.group.dynamics.process, "is_helper": p.group.helpers == p.group.size}
            | {"neurons": p.group.size, "synapses": p.synapses, "words": p.words, "cores": p.cores(1)}
            for p in placements
        ],
        "projections": [row for stage in stages for row in stage.projections()],
    }


def fit_table(fit: Mapping[str, Any]) -> str:
    """Format a fit as a table for the terminal."""
    rows = [(row["name"], row) for row in fit.get("populations", ())]
    rows += [(f"All, for one {fit['sample']}", fit)] if rows else []
    rows += [(f"{row['source']} to {row['target']}", row) for row in fit.get("projections", ())]
    columns = "neurons", "synapses", "words", "cores"
    width = max((len(title) for title, _ in rows), default=0)
    lines = [f"{'Estimated fit':<{width}}" + "".join(f"{column:>11}" for column in columns)]
    for title, row in rows:
        lines.append(
            f"{title:<{width}}" + "".join(f"{round(row[c], 2):>11,}" if c in row else " " * 11 for c in columns)
        )
    if fit["fits"]:
        lines.append(
            "{trees_per_chip:,} {samples} fit a chip at once. Ticks for each set: {ticks_per_cycle:,}. They need "
            "{adapters} adapters and {outputs:,} outputs.".format(**fit, samples=plural(fit["sample"]))
        )
    return "\n".join(lines) if rows else ""
