"""The interface of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Runner, SparseProduct


class Estimate(NamedTuple):
    """The time and energy of one sample on a `chip`. A copy of the network starts one every `cycle_seconds`."""

    chip: str
    dynamic_joules: float
    cycle_seconds: float
    latency_seconds: float


class Backend(ABC):
    """A way to run spiking stages. In every method, `python` is the interpreter that `--lava-python` named, or None.

    Attributes:
        name: What `--backend` takes.
        default_trees: How many test nodes' trees it runs unless `--nodes` says. None is all of them.
        trees_in_run: How many of them `spikeloom run` verifies.
        is_verified_unasked: Whether `run`, and `verify` with no `--backend`, use it.
        models_a_chip: It has `estimate`. `simulate` then also compares its spikes, and keeps its figures.
    """

    name: str
    default_trees: int | None = None
    trees_in_run: int | None = 1_024
    is_verified_unasked = True
    models_a_chip = False

    @abstractmethod
    def start(self, stage: SpikingStage, samples: int, python: str | None) -> AbstractContextManager[Runner]:
        """Start a runner for exactly `samples` samples, which lasts as long as the `with` block."""

    def missing(self, python: str | None) -> str | None:
        """Return what must be installed for it to work here and how, or None if nothing is missing."""
        return None

    def refusal(self, network: Network) -> str | None:
        """Return why it cannot run this network, or None if it can."""
        return None

    def sparse_product(self, python: str | None) -> SparseProduct | None:
        """Return its own way to sum over a graph's edges, if it has one."""
        return None

    def estimate(self, runners: Collection[Runner]) -> Estimate:
        """Estimate the time and energy of what its runners have run."""
        raise NotImplementedError

    def require_installed(self, python: str | None) -> None:
        if missing := self.missing(python):
            raise UnavailableError(missing)

    def default_nodes(self, network: Network) -> int | None:
        return None if network.reads_whole_graph else self.default_trees

    @contextmanager
    def open(self, network: Network, samples: int, python: str | None = None) -> Iterator[dict[SpikingStage, Runner]]:
        """Start a runner for each spiking stage of the network."""
        if refusal := self.refusal(network):
            raise InputError(f"{self.name} cannot run this network: {refusal}")
        with ExitStack() as stack:
            yield {stage: stack.enter_context(self.start(stage, samples, python)) for stage in network.spiking_stages}
