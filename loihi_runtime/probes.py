"""Runs the probe of each assumption on a chip."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.wiring.lowering import lower
from spikeloom.loihi_runtime.assumptions import OUTPUTS, PROBES, Probe
from spikeloom.loihi_runtime.hardware import Chip, CouldNotRunError
from spikeloom.loihi_runtime.layout import Job, result_reads
from spikeloom.sim.reference import Reference


def run_probes(chip: Chip) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield what each probe found. One that cannot be run shows nothing of its assumption, and ends them all."""
    earlier: list[str] = []
    for name, probe in PROBES.items():
        try:
            differing, spikes = _count_differences(chip, probe)
        except CouldNotRunError as error:
            if not earlier:
                raise
            raise CouldNotRunError(
                f"{error}\nThat was the probe `{name}`. Before it: {', '.join(earlier)}.\n"
                f"If the cause is the probe's own graph, and not the board: {probe.remedy}"
            ) from error
        earlier.append(f"{name} {'DOES NOT HOLD' if differing else 'holds'}")
        finding = {"assumption": probe.assumption, "holds": not differing}
        finding |= {"found": f"{differing:,} of {spikes:,} spikes differ"}
        yield name, finding | {"remedy": probe.remedy if differing else None}


def _count_differences(chip: Chip, probe: Probe) -> tuple[int, int]:
    """Run a probe. Return how many spikes differ from the reference's, and how many the reference fires."""
    stage = probe.stage()
    samples = max(2 * probe.copies, 8)
    inputs = {"x": _random_input(stage, samples)}
    if probe.is_held:
        inputs["x"][:] = inputs["x"][:, :1]
    circuit = lower(stage)
    reads = result_reads(circuit, probe.copies, OUTPUTS)
    job = Job(probe.copies, circuit.ticks(samples, probe.copies), reads, is_held=probe.is_held)
    (name,) = stage.results
    found = circuit.collect(chip.run(stage, inputs, job).by_group(reads), samples)[name]
    expected = Reference(stage).run(inputs).spikes[name]
    return int(np.count_nonzero(found != expected)), int(np.count_nonzero(expected))


def _random_input(stage: SpikingStage, samples: int) -> Array:
    (signal,) = stage.inputs
    lowest = -signal.peak if signal.graded else 0
    shape = stage.steps, samples, 1, signal.channels
    return np.random.default_rng(1).integers(lowest, signal.peak + 1, shape, np.int16)
