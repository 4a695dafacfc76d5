"""Quantizing a stored checkpoint of the simulator's arithmetic into the network that its release would have made."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from spikeloom.conversion.attention import FloatAttention
from spikeloom.conversion.checkpoint import Checkpoint, FloatPart
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.formats import ONE, WEIGHT_BITS, quantize_weights
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation, Gate
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.spiking import Population, Projection
from spikeloom.conversion.stages.stage import Stage
from spikeloom.migrations.neurons import SimulatorNeuron

_GATE = SimulatorNeuron(leak=0, threshold=1, decay=ONE, gain=0)


@stored("simulator_checkpoint")
@dataclass(frozen=True, eq=False)
class SimulatorCheckpoint(Checkpoint):
    """A checkpoint whose network has `SimulatorNeuron`s, and weights with negative exponents."""

    def quantize_part(self, part: FloatPart) -> tuple[Stage, ...]:
        if isinstance(part, FloatAttention):
            return part.stages(_attention_population(part))
        assert isinstance(part, FloatChain)
        return part.stages(tuple(_population(part, real, self.units[real.layer - 1]) for real in part.populations))


def _population(chain: FloatChain, real: FloatPopulation | Gate, unit: int) -> Population:
    population = real.quantize(unit, chain.gather.steps, chain.graded)
    if isinstance(real, Gate):
        return replace(population, neuron=_GATE)
    assert isinstance(real.neuron, FloatNeuron)
    scaled = real.neuron.in_fixed_point(unit)
    neuron = SimulatorNeuron(
        leak=round(scaled.leak * ONE),
        threshold=round(scaled.threshold),
        decay=round(scaled.decay * ONE),
        gain=round(scaled.gain),
        rest=round(scaled.rest),
        floor=None if real.neuron.floor is None else round(real.neuron.floor * unit),
    )
    return replace(population, neuron=neuron, projections=tuple(_projections(real, scaled.drive, chain.graded)))


def _projections(real: FloatPopulation, gain: float, graded: Collection[str]) -> Iterator[Projection]:
    """Yield the rounded projections. Only one with 8 bits and a single source may have a negative exponent."""
    for projection in real.projections:
        rounded = projection.quantize(gain, real.weight_bits, graded)
        if len(rounded) == 1 and real.weight_bits == WEIGHT_BITS:
            yield Projection(
                rounded[0].source, *quantize_weights(projection.scaled(gain), SimulatorNeuron.min_exponent)
            )
        else:
            yield from rounded


def _attention_population(part: FloatAttention) -> Population:
    population = part.population(SimulatorNeuron.min_exponent if part.weight_bits == WEIGHT_BITS else 0)
    neuron = SimulatorNeuron(leak=ONE, threshold=part.scaled_theta()[1], decay=ONE, gain=0, subtracts=True)
    return replace(population, neuron=neuron)
