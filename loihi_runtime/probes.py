"""One tiny network for each thing that we assume of a chip. Each adds as little as it can to those before it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_ONE, MEMORYLESS_THRESHOLD, MIN_DECAY, StockNeuron
from spikeloom.conversion.wiring.limits import LIMITS
from spikeloom.conversion.wiring.lowering import lower
from spikeloom.loihi_runtime.hardware import Chip, CouldNotRunError
from spikeloom.loihi_runtime.layout import Job, result_reads
from spikeloom.sim.reference import Reference

_STEPS = 7
_CHANNELS = 24
_PLAIN = StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD)
_OUTPUTS = int(LIMITS["outputs_per_adapter"].value)
_TELL_US = "No network will run exactly. Please report it, with the output of `spikeloom doctor --chip --json`"


class Probe(NamedTuple):
    """A test of one `assumption` about the chip, with the `remedy` if it does not hold."""

    assumption: str
    remedy: str
    stage: Callable[[], SpikingStage]
    copies: int = 1
    is_held: bool = False


def _stage(
    neuron: StockNeuron = _PLAIN,
    exponents: tuple[int, ...] = (0,),
    largest: int = 3,
    peak: int = 1,
    inputs: int = _CHANNELS,
    hidden_exponent: int | None = None,
    bits: int = 8,
) -> SpikingStage:
    """Build a layer with weights up to `largest` at each of the `exponents`. A `hidden_exponent` adds a second."""
    random = np.random.default_rng(0)

    def projection(source: str, channels: int, largest: int, exponent: int) -> Projection:
        return Projection(
            source, random.integers(-largest, largest + 1, (_CHANNELS, channels), np.int8), exponent, bits
        )

    bias = np.zeros(_CHANNELS, np.int32)
    weights = tuple(projection("x", inputs, largest, exponent) for exponent in exponents)
    populations = [Population("first", 1, 1, neuron if hidden_exponent is None else _PLAIN, bias, weights, 1)]
    if hidden_exponent is not None:
        weights = (projection("first", _CHANNELS, 127, hidden_exponent),)
        populations.append(Population("second", 2, 1, neuron, bias, weights, 1))
    return SpikingStage(_STEPS, (Input("x", 1, inputs, peak, graded=peak > 1),), tuple(populations))


PROBES = {
    "timing": Probe("The adapters add no tick, and an even weight at exponent -1 is halved exactly", _TELL_US, _stage),
    "threshold": Probe(
        "A LIF with du = dv = 4095, a bias and synapses onto its own group computes as Lava's model does",
        "Train with --threshold-decay 1 --threshold-gain 0, which needs no synapse from a neuron to itself",
        lambda: _stage(
            StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD, (896, 512, 100), (640, 384, 128)), hidden_exponent=3
        ),
    ),
    "graded": Probe(
        "A LIF takes signed graded input from the host beside spikes",
        "Send spikes instead: train with --input-threshold 1, or --preset sparse",
        lambda: _stage(StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD, (64, 0), (64,)), peak=127),
    ),
    "leak": Probe(
        "LIFReset leaks as Lava's model does, and resets at the same tick",
        "Train with lif neurons and --tau 1",
        lambda: _stage(StockNeuron(2_880, 200), largest=127),
    ),
    "sum": Probe(
        "LIFReset with du = 0 keeps its current as Lava's model does",
        "GSAT will not run exactly. SpikeNet does not need it",
        lambda: _stage(StockNeuron(MIN_DECAY, 200, taps=(200,), current_kept=DECAY_ONE - 1), largest=127),
    ),
    "decay": Probe(
        "LIFReset lets its current decay as Lava's model does",
        "Train or import with --reset zero",
        lambda: _stage(StockNeuron(MIN_DECAY, 200, taps=(200,), current_kept=3_584), largest=127),
    ),
    "bits": Probe(
        "A weight with fewer bits keeps its highest ones, and is exact at an exponent below -1",
        "Train with --weight-bits 8",
        lambda: _stage(largest=7, bits=4),
    ),
    "width": Probe(
        f"An input adapter takes 86,000 rows, and each of two output adapters {_OUTPUTS} outputs",
        "Lower --trees. With fewer outputs for each adapter, pass --limit outputs_per_adapter=N",
        lambda: _stage(inputs=1_147, largest=1, hidden_exponent=0),
        copies=2 * _OUTPUTS // _CHANNELS,
    ),
    "held": Probe(
        "GradedVec with vth = 0 can hold graded input on the chip",
        "Results are not affected. Trust the figures with held input only for networks that take spikes",
        lambda: _stage(peak=127),
        is_held=True,
    ),
    "fork": Probe(
        "The input adapter can feed several connections",
        "SpikeNet and GSAT do not need it. In a model of your own, let only the first layer read the features",
        lambda: _stage(exponents=(0, 4), largest=127),
    ),
}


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
    inputs = {"x": _random_input(stage.inputs[0], samples)}
    if probe.is_held:
        inputs["x"][:] = inputs["x"][:, :1]
    circuit = lower(stage)
    reads = result_reads(circuit, probe.copies, _OUTPUTS)
    job = Job(probe.copies, circuit.ticks(samples, probe.copies), reads, is_held=probe.is_held)
    (name,) = stage.results
    found = circuit.collect(chip.run(stage, inputs, job).by_group(reads), samples)[name]
    expected = Reference(stage).run(inputs).spikes[name]
    return int(np.count_nonzero(found != expected)), int(np.count_nonzero(expected))


def _random_input(signal: Input, samples: int) -> Array:
    lowest = -signal.peak if signal.graded else 0
    return np.random.default_rng(1).integers(lowest, signal.peak + 1, (_STEPS, samples, 1, signal.channels), np.int16)
