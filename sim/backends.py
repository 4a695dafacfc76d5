"""The back ends by name."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from spikeloom.base.errors import InputError
from spikeloom.conversion.lowering import lower
from spikeloom.conversion.network import Network, SpikingStage
from spikeloom.sim.availability import require_lava
from spikeloom.sim.lava_backend import LavaBackend, LavaSynapses
from spikeloom.sim.native import Native
from spikeloom.sim.record import Backend
from spikeloom.sim.reference import Reference

BACKENDS = "native", "lava", "lava-stock"

_MOST_TREES, _VALUES_PER_TICK, _VALUES_PER_ROUND = 1_024, 700_000, 60_000_000
_SYNAPSES_AT_ONCE = 4_000_000


def require_backend(name: str, python: str | None = None) -> None:
    if name not in BACKENDS:
        raise InputError(f"unknown back end '{name}'; choose {', '.join(BACKENDS)}")
    if name != "native":
        require_lava(python)


def lava_synapses(network: Network, name: str, is_asked: bool, python: str | None) -> LavaSynapses | None:
    if is_asked and (name == "native" or not network.reads_whole_graph):
        raise InputError("--aggregate-on-lava needs a run of --model gsat, and --backend lava or lava-stock")
    return LavaSynapses(python) if is_asked else None


def default_nodes(network: Network, name: str) -> int | None:
    """None is all of them, whose trees would take lava-stock minutes."""
    return 256 if name == "lava-stock" and not network.reads_whole_graph else None


@contextmanager
def open_backends(
    name: str, network: Network, samples: int, python: str | None = None, fallback: bool = False
) -> Iterator[dict[SpikingStage, Backend]]:
    """A back end for each spiking stage, ready for exactly `samples` samples."""
    if name in ("native", "reference"):
        yield {stage: (Native if name == "native" else Reference)(stage) for stage in network.spiking_stages}
        return

    def create(stage: SpikingStage) -> LavaBackend:
        if name == "lava":
            return LavaBackend(stage, "spikeloom.sim.drivers:BatchedDriver", samples, _trees(stage, samples), python)
        circuit = lower(stage, fallback)
        synapses = sum(link.weights.nnz for link in circuit.links)
        most = min(max(_SYNAPSES_AT_ONCE // synapses, 1), _trees(stage, samples))
        width = circuit.lanes * even_share(math.ceil(samples / circuit.lanes), most)
        return LavaBackend(stage, "spikeloom.sim.drivers:StockDriver", samples, width, python, fallback=fallback)

    with supervised(network, create) as backends:
        yield dict(backends)


@contextmanager
def supervised(
    network: Network, create: Callable[[SpikingStage], LavaBackend]
) -> Iterator[dict[SpikingStage, LavaBackend]]:
    with ExitStack() as stack:
        yield {stage: stack.enter_context(create(stage).running()) for stage in network.spiking_stages}


def even_share(count: int, most: int) -> int:
    """The smallest size that divides `count` into as few parts as `most` does."""
    return math.ceil(count / math.ceil(count / most))


def _trees(stage: SpikingStage, samples: int) -> int:
    sizes = [signal.slots * signal.channels for signal in stage.signals.values()]
    most = min(_MOST_TREES, _VALUES_PER_TICK // max(sizes), _VALUES_PER_ROUND // (stage.steps * sum(sizes)))
    return even_share(samples, max(most, 1))
