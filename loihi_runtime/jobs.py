"""A stage's samples as short jobs on a chip: the results, a check of every layer, and the two measurements."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.conversion.stages.spiking import Record, Runner, SpikingStage
from spikeloom.conversion.wiring.lowering import lower
from spikeloom.conversion.wiring.placement import most_copies, place_groups
from spikeloom.loihi_runtime.hardware import Chip
from spikeloom.loihi_runtime.layout import MONITOR, Job, holding, monitored, reads_of, result_reads
from spikeloom.loihi_runtime.published import HOST_FED_TICK_SECONDS

USUAL_TIME_LIMIT = 120
CHECKED_SAMPLES = 8
HELD_TICKS = 20_000  # some seconds, so that the power probe gets many samples
START_SECONDS = 20  # for loading the board, as in the published run
_PLANNED_TICK_SECONDS = 1.5 * HOST_FED_TICK_SECONDS  # a full chip's input can be wider than the published run's
_MOST_FED_VALUES = 50_000_000


class Terms(NamedTuple):
    """At most so many `trees` are on the chip at once. `most` are its limits.

    With no `time_limit` for a job it is the usual one, or what a single tree needs.
    """

    trees: int
    time_limit: float | None
    most: Mapping[str, int]
    fallback: bool = False


class Measurement(NamedTuple):
    """The probes' `readings`, over so many `samples`."""

    readings: Mapping[str, Any]
    samples: float


class JobPlan:
    """How so many `samples` of a stage divide into jobs.

    Attributes:
        time_limit: The most seconds of a job.
        width: The samples of a job.
        checks: The reads of each job that checks every layer. There is none if the results are all its layers.
    """

    def __init__(self, stage: SpikingStage, samples: int, terms: Terms) -> None:
        self.stage = stage
        self.terms = terms
        self.circuit = circuit = lower(stage, terms.fallback)
        self.copies = min(max(terms.trees // circuit.lanes, 1), math.ceil(samples / circuit.lanes))
        self._samples = samples
        (port,) = circuit.wiring.ports
        least = circuit.ticks(1, self.copies)
        needed = math.ceil(START_SECONDS + least * _PLANNED_TICK_SECONDS)
        self.time_limit = terms.time_limit or max(USUAL_TIME_LIMIT, needed)
        if self.time_limit < needed:
            raise InputError(f"--time-limit {self.time_limit:g} is too short for a single tree; give at least {needed}")
        ticks_in_time = (self.time_limit - START_SECONDS) / _PLANNED_TICK_SECONDS
        ticks = min(ticks_in_time, _MOST_FED_VALUES / (self.copies * port.size))
        rounds = 1 + max(int(ticks - least) // circuit.cycle, 0)
        self.width = rounds * self.copies * circuit.lanes
        self.checked = min(CHECKED_SAMPLES, samples, max(rounds - 1, 1) * circuit.lanes)
        self.checks = []
        if len(stage.results) < len(stage.populations):
            reads = reads_of(monitored(circuit).wiring.group(MONITOR), 1, terms.most["outputs_per_adapter"])
            at_once = terms.most["adapters"] - 1
            self.checks = [reads[first : first + at_once] for first in range(0, len(reads), at_once)]

    @property
    def jobs(self) -> int:
        """The one with held input included."""
        return math.ceil(self._samples / self.width) + len(self.checks) + 1

    @property
    def seconds(self) -> float:
        """An estimate for all jobs, without compiling and queueing."""
        sizes = (min(self.width, self._samples - first) for first in range(0, self._samples, self.width))
        ticks = sum(self.circuit.ticks(size, self.copies) for size in sizes)
        ticks += len(self.checks) * self.circuit.ticks(self.checked, 1)
        return self.jobs * START_SECONDS + ticks * HOST_FED_TICK_SECONDS


class ChipRunner(Runner):
    """Gives only the stage's results.

    Attributes:
        host_fed: What was measured in each job.
        held: What was measured with the first samples held on the chip, if they fit there.
    """

    def __init__(self, chip: Chip, plan: JobPlan) -> None:
        self._chip = chip
        self._plan = plan
        self.width = plan.width
        self.host_fed: list[Measurement] = []
        self.held: list[Measurement] = []

    def run(self, inputs: Mapping[str, Array]) -> Record:
        inputs = {signal.name: inputs[signal.name] for signal in self._plan.stage.inputs}
        if not self.host_fed:
            self._measure_held(inputs)
        parts = []
        for first in range(0, _count(inputs), self.width):
            parts.append(
                self._run_job({name: values[:, first : first + self.width] for name, values in inputs.items()})
            )
        return Record({name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]})

    def _run_job(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        plan = self._plan
        samples = _count(inputs)
        reads = result_reads(plan.circuit, plan.copies, plan.terms.most["outputs_per_adapter"])
        job = Job(plan.copies, plan.circuit.ticks(samples, plan.copies), reads, plan.terms.fallback)
        outcome = self._chip.run(plan.stage, inputs, job)
        self.host_fed.append(Measurement(outcome.readings, samples))
        if outcome.readings["seconds"] + START_SECONDS > plan.time_limit:
            log.warning(
                "Warning: a job ran for %.0f s, longer than planned; lower --time-limit", outcome.readings["seconds"]
            )
        return plan.circuit.collect(outcome.by_group(reads), samples)

    def _measure_held(self, inputs: Mapping[str, Array]) -> None:
        plan = self._plan
        circuit = plan.circuit
        fitting = most_copies(place_groups(holding(circuit, inputs, 1), plan.terms.most), plan.terms.most)
        if not fitting:
            log.warning("Warning: the chip has no room to hold the input, so only the host-fed run is measured")
            return
        copies = max(min(plan.copies, fitting // 2, _count(inputs) // circuit.lanes), 1)
        seats = copies * circuit.lanes
        cycles = math.ceil(HELD_TICKS / circuit.cycle)
        job = Job(copies, cycles * circuit.cycle, (), plan.terms.fallback, is_held=True)
        outcome = self._chip.run(plan.stage, {name: values[:, :seats] for name, values in inputs.items()}, job)
        self.held.append(Measurement(outcome.readings, cycles * seats))


class LayerRunner(Runner):
    """Gives every population, from a single copy and as many jobs as its neurons need."""

    def __init__(self, chip: Chip, plan: JobPlan) -> None:
        self._chip = chip
        self._plan = plan

    def run(self, inputs: Mapping[str, Array]) -> Record:
        plan = self._plan
        samples = inputs[plan.stage.inputs[0].name].shape[1]
        circuit = monitored(plan.circuit)
        ticks = circuit.ticks(samples, 1)
        jobs = [Job(1, ticks, reads, plan.terms.fallback, is_monitored=True) for reads in plan.checks]
        spikes = np.hstack([self._chip.run(plan.stage, inputs, job).spikes for job in jobs])
        return Record(circuit.collect({MONITOR: spikes}, samples))


def per_node(stages: Iterable[list[Measurement]]) -> dict[str, Any] | None:
    """Summed over the stages. Energy is the whole board's power times the time."""
    totals: dict[str, float] = {}
    ticks = 0
    for jobs in stages:
        if not jobs:
            return None
        samples = sum(job.samples for job in jobs)
        for readings, _ in jobs:
            ticks += readings["ticks"]
            for name, amount in _amounts(readings).items():
                totals[name] = totals.get(name, 0) + amount / samples
    figures = {f"{name}_per_node": total if math.isfinite(total) else None for name, total in totals.items()}
    return figures | {"ticks": ticks}


def _amounts(readings: Mapping[str, Any]) -> dict[str, float]:
    seconds = readings["seconds"]
    total, static = (math.nan if readings[name] is None else readings[name] for name in ("total_watts", "static_watts"))
    return {
        "seconds": seconds,
        "total_joules": total * seconds,
        "dynamic_joules": (total - static) * seconds,
        "synaptic_ops": readings["synaptic_ops"],
        "neuron_updates": readings["neuron_updates"],
    }


def _count(inputs: Mapping[str, Array]) -> int:
    return int(next(iter(inputs.values())).shape[1])
