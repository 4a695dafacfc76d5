"""What we assume of a chip, each with a tiny network that probes it and adds as little as it can to those before."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import CURRENT_MAX, WEIGHT_BITS
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_ONE, MEMORYLESS_THRESHOLD, MIN_DECAY, StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron
from spikeloom.conversion.wiring.limits import LIMITS
from spikeloom.conversion.wiring.parts import INPUT, RECTIFIER, Wiring

_STEPS = 7
_CHANNELS = 24
_PLAIN = StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD)
OUTPUTS = int(LIMITS["outputs_per_adapter"].value)
_TELL_US = "No network will run exactly. Please report it, with the output of `spikeloom doctor --chip --json`"
_LOWEST_PUBLIC_EXPONENT = -8  # as the comments of Lava's lava_va tutorial list them; its saved run has -7
_NO_HELPERS = (
    "Give `Neurons` threshold_decay=1 and threshold_gain=0, and unless they reset to zero, tau_syn=1. "
    "They then need no graded helper"
)


class Probe(NamedTuple):
    """A test of one `assumption` about the chip, with the `remedy` if it does not hold.

    Attributes:
        is_doubted_in: Where public evidence is weak or missing, it tells whether a wiring relies on the assumption.
    """

    assumption: str
    remedy: str
    stage: Callable[[], SpikingStage]
    copies: int = 1
    is_held: bool = False
    is_doubted_in: Callable[[Wiring], bool] | None = None


def _stage(
    neuron: StockNeuron | TraceNeuron = _PLAIN,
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


def _traced(threshold: int, largest: int = 3, exponent: int = 0, bias: int = 0, **values: int | Array) -> SpikingStage:
    """Build a layer of neurons with traces."""
    stage = _stage(TraceNeuron.plain(_CHANNELS, threshold, **values), (exponent,), largest)
    return replace(stage, populations=(replace(stage.populations[0], bias=np.full(_CHANNELS, bias, np.int32)),))


def _adapting(gain: int, start: int, losses: list[int], weights: list[int], bias: int = 0) -> SpikingStage:
    """Build a layer whose input is so small that an error of 1 in what its traces take off changes spikes."""
    loss, weight = np.resize(losses, _CHANNELS), np.resize(weights, _CHANNELS)
    return _traced(2, 1, bias=bias, trace_gain=gain, trace_start=start, trace_loss=loss, trace_weight=weight)


def _lowest_exponent(wiring: Wiring) -> int:
    """Return the lowest exponent of the weights with all 8 bits. The probe `bits` covers the others."""
    return min((link.exponent for link in wiring.links if link.bits == WEIGHT_BITS), default=0)


def _has_graded_helpers(wiring: Wiring) -> bool:
    return any(group.dynamics == RECTIFIER for group in wiring.groups)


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
    "counter": Probe(
        "A LIF with dv = 0 counts ticks exactly, and so marks the start and end of each sample",
        "Give `Neurons` tau=1 and their other defaults, and use only `Linear` layers, which need no traces",
        lambda: replace(_traced(2, offset=1, start=2), steps=127),  # so long that the least leak loses a tick
        copies=4,
    ),
    "decays": Probe(
        "LIFReset lets its current and its potential decay at once, as Lava's model does",
        "Give `Neurons` tau_syn=1",
        lambda: _traced(300, 127, current_kept=2_500, potential_kept=3_300),
    ),
    "vth": Probe(
        "A LIF compares its potential with a threshold of up to 17 bits",
        "Give `Neurons` strict_threshold=False. The finest scale then still has a threshold of 15 bits",
        lambda: _traced(2 * CURRENT_MAX + 5_000, 7, 7, bias=11_000, potential_kept=DECAY_ONE),
    ),
    "floor": Probe(
        "A potential that sinks to the end of its 24 bits stays there, and does not wrap",
        'Give `Neurons` reset="subtract", which keeps the potential in the current, whose range `simulate` checks',
        lambda: _traced(
            2_000, 7, 6, offset=np.resize([-12_000, 500], _CHANNELS), current_kept=3_000, potential_kept=DECAY_ONE
        ),
    ),
    "width": Probe(
        f"An input adapter takes 86,000 rows, and each of two output adapters {OUTPUTS} outputs",
        "Lower --trees. With fewer outputs for each adapter, pass --limit outputs_per_adapter=N",
        lambda: _stage(inputs=1_147, largest=1, hidden_exponent=0),
        copies=2 * OUTPUTS // _CHANNELS,
    ),
    "held": Probe(
        "GradedVec with vth = 0 can hold graded input on the chip",
        "Results are not affected. Trust the figures with held input only for networks that take spikes",
        lambda: _stage(peak=127),
        is_held=True,
    ),
    "fork": Probe(
        "The input adapter can feed several connections",
        "SpikeNet and GSAT do not need it. In a model of your own, let only the first layer read the features, and "
        "give its `Neurons` tau_levels=1 and tau_syn=1",
        lambda: _stage(exponents=(0, 4), largest=127),
        is_doubted_in=lambda wiring: sum(link.source == INPUT for link in wiring.links) > 1,
    ),
    "relu": Probe(
        "GradedReluVec has a chip model, feeds itself and a LIF, and sends nothing after a negative sum",
        _NO_HELPERS,
        lambda: _adapting(2, 1, [0], [DECAY_ONE, -DECAY_ONE]),
        is_doubted_in=_has_graded_helpers,
    ),
    "rounding": Probe(
        "A synapse rounds its product half away from zero, so that constants under a half vanish",
        _NO_HELPERS,
        lambda: _adapting(3, 5, [2_048, 1_024, 352], [2_048, -2_048, 1_024, -1_024]),
        is_doubted_in=_has_graded_helpers,
    ),
    "sums": Probe(
        "GradedReluVec adds up and sends values of up to 24 bits",
        _NO_HELPERS,
        lambda: replace(_adapting(32_512, 0, [32], [32], bias=16_000), steps=127),  # its traces pass two million
        copies=4,
        is_doubted_in=_has_graded_helpers,
    ),
    "exponent": Probe(
        "A weight's exponent can be as low as -13",
        "Give `Neurons` a threshold_decay and a 1 / tau_syn that are multiples of 1/128, and do not learn them",
        lambda: _adapting(300, 500, [21, 127, 254, 500, 1_000, 2_032], [16, -16, 16, -16, 16]),
        is_doubted_in=lambda wiring: _lowest_exponent(wiring) < _LOWEST_PUBLIC_EXPONENT,
    ),
}


def doubts(wirings: Iterable[Wiring]) -> dict[str, str]:
    """Return, by the name of its probe, each assumption of these wirings that only a chip can settle."""
    return {
        name: probe.assumption
        for wiring in wirings
        for name, probe in PROBES.items()
        if probe.is_doubted_in and probe.is_doubted_in(wiring)
    }
