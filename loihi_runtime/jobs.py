"""Splits a stage's samples into short jobs on a chip, for its results, a check of every layer, and measurements."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.conversion.wiring.circuit import Circuit
from spikeloom.conversion.wiring.lowering import lower
from spikeloom.conversion.wiring.placement import max_copies, place_groups
from spikeloom.loihi_runtime.deadline import USUAL_TIME_LIMIT
from spikeloom.loihi_runtime.hardware import Chip
from spikeloom.loihi_runtime.layout import MONITOR, Job, holding, monitored, reads_of, result_reads
from spikeloom.loihi_runtime.published import FASTEST_TICK_SECONDS, SLOWEST_TICK_SECONDS, START_SECONDS

CHECKED_SAMPLES = 8
HELD_TICKS = 20_000  # some seconds, so that the power probe gets many samples
_PLANNED_SHARE = 0.75  # of the time limit
_MAX_FED_VALUES = 50_000_000


class Terms(NamedTuple):
    """The constraints on a deployment's jobs.

    Attributes:
        trees: The most samples on the chip at once.
        time_limit: The seconds for a job. None is the default limit, or what a single sample needs.
        limits: The chip's capacity.
    """

    trees: int
    time_limit: float | None
    limits: Mapping[str, int]


class Measurement(NamedTuple):
    """The probes' `readings`, over so many `samples`."""

    readings: Mapping[str, Any]
    samples: float


class Pace:
    """Sizes each job from the time that the one before it took.

    The first is short enough for the slowest estimate of a tick. A job's whole time is taken to grow with its ticks,
    though loading the board does not, so the sizes approach the planned time from below.
    """

    def __init__(self, circuit: Circuit, copies: int, time_limit: float) -> None:
        self._circuit = circuit
        self._copies = copies
        self._seconds = _PLANNED_SHARE * time_limit
        first_seconds = min(self._seconds, _PLANNED_SHARE * USUAL_TIME_LIMIT)
        self._samples = self.samples_in((first_seconds - START_SECONDS) / SLOWEST_TICK_SECONDS)

    def samples_in(self, ticks: float) -> int:
        """Return the samples of as many whole rounds as fit, and of one at least."""
        circuit = self._circuit
        rounds = 1 + max(int(ticks - circuit.ticks(1, self._copies)) // circuit.cycle, 0)
        return rounds * self._copies

    def divide(self, samples: int) -> Iterator[tuple[slice, int]]:
        """Yield each job's samples and ticks. Call `record` between two."""
        first = 0
        while first < samples:
            size = min(self._samples, samples - first)
            self._is_whole = size == self._samples
            self._ticks = self._circuit.ticks(size, self._copies)
            yield slice(first, first + size), self._ticks
            first += size

    def record(self, board_seconds: float) -> None:
        """Take the time of the last job. A remainder is mostly loading, so it counts only if it took too long."""
        if self._is_whole or board_seconds > self._seconds:
            self._samples = self.samples_in(self._ticks * self._seconds / board_seconds)


class JobPlan:
    """The plan for running so many `samples` of a stage on the chip.

    Attributes:
        time_limit: The most seconds of a job.
        width: The most samples of a job, however fast the board is.
        checks: The reads of each job that checks every layer. There is none if the results are all its layers.
    """

    def __init__(self, stage: SpikingStage, samples: int, terms: Terms) -> None:
        self.stage = stage
        self.terms = terms
        self.circuit = circuit = lower(stage)
        self.copies = min(terms.trees, samples)
        self._samples = samples
        (port,) = circuit.wiring.ports
        one_round = START_SECONDS + circuit.ticks(1, self.copies) * SLOWEST_TICK_SECONDS
        self.time_limit = terms.time_limit or max(USUAL_TIME_LIMIT, math.ceil(one_round))
        ticks = min(self.time_limit / FASTEST_TICK_SECONDS, _MAX_FED_VALUES / (self.copies * port.size))
        self.width = self.pace().samples_in(ticks)
        self.checked = min(CHECKED_SAMPLES, samples)
        self.checks = []
        if len(stage.results) < len(stage.populations):
            self.monitored = monitored(circuit)
            reads = reads_of(self.monitored.wiring.group(MONITOR), 1, terms.limits["outputs_per_adapter"])
            at_once = terms.limits["adapters"] - 1
            self.checks = [reads[first : first + at_once] for first in range(0, len(reads), at_once)]

    def pace(self) -> Pace:
        return Pace(self.circuit, self.copies, self.time_limit)

    def estimate(self, tick_seconds: float) -> list[float]:
        """Return each job's seconds on a board of this speed, without compiling and queueing."""
        batches = [min(self.width, self._samples - first) for first in range(0, self._samples, self.width)]
        work = [(self.pace(), batches)]
        if self.checks:
            work.append((Pace(self.monitored, 1, self.time_limit), [self.checked] * len(self.checks)))
        seconds: list[float] = [START_SECONDS]  # the job with held input
        for pace, sizes in work:
            for samples in sizes:
                for _, ticks in pace.divide(samples):
                    seconds.append(START_SECONDS + ticks * tick_seconds)
                    pace.record(seconds[-1])
        return seconds


class ChipRunner(Runner):
    """Runs a stage on the chip, and reads only its output layer.

    Attributes:
        host_fed: What was measured in each job.
        held: What was measured with the first samples held on the chip, if they fit there.
    """

    def __init__(self, chip: Chip, plan: JobPlan) -> None:
        self._chip = chip
        self._plan = plan
        self._pace = plan.pace()
        self.width = plan.width
        self.host_fed: list[Measurement] = []
        self.held: list[Measurement] = []

    def run(self, inputs: Mapping[str, Array]) -> Record:
        inputs = {signal.name: inputs[signal.name] for signal in self._plan.stage.inputs}
        if not self.host_fed:
            self._measure_held(inputs)
        parts = [self._run_job(_cut(inputs, part), ticks) for part, ticks in self._pace.divide(_count(inputs))]
        return _joined(parts)

    def _run_job(self, inputs: Mapping[str, Array], ticks: int) -> dict[str, Array]:
        plan = self._plan
        samples = _count(inputs)
        reads = result_reads(plan.circuit, plan.copies, plan.terms.limits["outputs_per_adapter"])
        job = Job(plan.copies, ticks, reads)
        outcome = self._chip.run(plan.stage, inputs, job, plan.time_limit)
        self._pace.record(outcome.readings["board_seconds"])
        self.host_fed.append(Measurement(outcome.readings, samples))
        return plan.circuit.collect(outcome.by_group(reads), samples)

    def _measure_held(self, inputs: Mapping[str, Array]) -> None:
        plan = self._plan
        circuit = plan.circuit
        fitting = max_copies(place_groups(holding(circuit, inputs, 1), plan.terms.limits), plan.terms.limits)
        if not fitting:
            log.warning("Warning: the chip has no room to hold the input, so only the host-fed run is measured")
            return
        copies = max(min(plan.copies, fitting // 2, _count(inputs)), 1)
        cycles = math.ceil(HELD_TICKS / circuit.cycle)
        job = Job(copies, cycles * circuit.cycle, (), is_held=True)
        outcome = self._chip.run(plan.stage, _cut(inputs, slice(copies)), job, plan.time_limit)
        self.held.append(Measurement(outcome.readings, cycles * copies))


class LayerRunner(Runner):
    """Runs one copy of a stage on the chip, and reads every population, in as many jobs as that needs."""

    def __init__(self, chip: Chip, plan: JobPlan) -> None:
        self._chip = chip
        self._plan = plan
        self._pace = Pace(plan.monitored, 1, plan.time_limit)

    def run(self, inputs: Mapping[str, Array]) -> Record:
        plan = self._plan
        inputs = {signal.name: inputs[signal.name] for signal in plan.stage.inputs}
        circuit = plan.monitored
        samples = _count(inputs)
        size = circuit.wiring.group(MONITOR).size
        found = []
        for reads in plan.checks:
            parts = []
            for part, ticks in self._pace.divide(samples):
                job = Job(1, ticks, reads, is_monitored=True)
                outcome = self._chip.run(plan.stage, _cut(inputs, part), job, plan.time_limit)
                self._pace.record(outcome.readings["board_seconds"])
                sent = np.pad(outcome.spikes, ((0, 0), (reads[0].first, size - reads[-1].stop)))
                parts.append(circuit.collect({MONITOR: sent}, part.stop - part.start))
            found.append(_joined(parts).spikes)
        # Each check read its own neurons, and left the others silent.
        return Record({name: np.max([spikes[name] for spikes in found], 0) for name in found[0]})


def per_node(stages: Iterable[list[Measurement]]) -> dict[str, Any] | None:
    """Return time, energy and operations per node, summed over the stages. Energy is the whole board's."""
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


def _cut(inputs: Mapping[str, Array], samples: slice) -> dict[str, Array]:
    return {name: values[:, samples] for name, values in inputs.items()}


def _joined(parts: list[dict[str, Array]]) -> Record:
    return Record({name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]})


def _count(inputs: Mapping[str, Array]) -> int:
    return int(next(iter(inputs.values())).shape[1])
