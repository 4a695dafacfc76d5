"""The integer network: a list of stages that read and write named signals. It names no model, PyTorch or Lava."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.gather import Gather
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stages.stage import LOGITS, LastStage, Shape, Stage


class Chain(NamedTuple):
    """A network in which the host works only before and after the neurons."""

    gather: Gather
    neurons: SpikingStage
    readout: Readout


@stored("network")
@dataclass(frozen=True, eq=False)
class Network:
    """An immutable integer network, whose stages run in order and end in the logits."""

    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        shapes: dict[str, Shape] = {}
        for stage in self.stages:
            if LOGITS in shapes:
                raise ValueError("a stage comes after the logits")
            stage.check(shapes)
        if LOGITS not in shapes:
            raise ValueError("the last stage must give logits")

    @property
    def spiking_stages(self) -> tuple[SpikingStage, ...]:
        return tuple(stage for stage in self.stages if isinstance(stage, SpikingStage))

    @property
    def arithmetic(self) -> str:
        return next((population.neuron.arithmetic for _, population in self.populations()), "chip")

    @property
    def chip_refusal(self) -> str | None:
        """Why it has no graph for the chip, or None if it has one."""
        return next(filter(None, (stage.chip_refusal for stage in self.spiking_stages)), None)

    @property
    def scale(self) -> float:
        """The factor that turns its integer logits into real ones."""
        last = self.stages[-1]
        assert isinstance(last, LastStage)
        return last.scale

    @property
    def chain(self) -> Chain | None:
        """Its three stages if it is a `Chain`, or None. Only a chain maps to a single Lava or NIR graph."""
        match self.stages:
            case Gather() as gather, SpikingStage() as neurons, Readout() as readout:
                return Chain(gather, neurons, readout)
        return None

    @property
    def reads_whole_graph(self) -> bool:
        """Whether it must run on all nodes at once. Otherwise each node is a sample of its own."""
        return any(stage.reads_whole_graph for stage in self.stages)

    @property
    def sample_name(self) -> str:
        first = self.stages[0]
        return first.sample_name if isinstance(first, Gather) else "node"

    def populations(self) -> Iterator[tuple[SpikingStage, Population]]:
        for stage in self.spiking_stages:
            for population in stage.populations:
                yield stage, population
