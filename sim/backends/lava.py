"""The two back ends in Lava's CPU simulator."""

import math
from contextlib import AbstractContextManager

from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Runner
from spikeloom.conversion.wiring.lowering import MAX_SYNAPSES, count_synapses, lower, shrinking_advice
from spikeloom.sim.availability import missing_lava
from spikeloom.sim.backends.backend import Backend
from spikeloom.sim.lava_runner import LavaRunner, LavaSynapses

_MAX_TREES = 1_024
_VALUES_PER_TICK = 700_000
_VALUES_PER_ROUND = 60_000_000
_SYNAPSES_AT_ONCE = 2_000_000
_TICKS_AT_ONCE = 256  # each exchange ends with an idle cycle, in which its last spikes come out


class LavaBackend(Backend):
    def missing(self, python: str | None) -> str | None:
        return missing_lava(python)

    def sparse_product(self, python: str | None) -> LavaSynapses:
        return LavaSynapses(python)


class BatchedLava(LavaBackend):
    """The back end with one custom Lava process for each population, which runs a batch of samples at once."""

    name = "lava"

    def start(self, stage: SpikingStage, samples: int, python: str | None) -> AbstractContextManager[Runner]:
        width = _trees_at_once(stage, samples)
        return LavaRunner(stage, "spikeloom.sim.drivers:BatchedDriver", samples, width, python).running()


class StockLava(LavaBackend):
    """The back end that runs the chip's graph, in which only Lava's own processes compute."""

    name = "lava-stock"
    default_trees = 256  # all of them would take minutes
    trees_in_run = 48

    def refusal(self, network: Network) -> str | None:
        if network.chip_refusal:
            return network.chip_refusal
        for stage in network.spiking_stages:
            if (synapses := count_synapses(stage)) > MAX_SYNAPSES:
                return f"it has {synapses:,} synapses, above the limit {MAX_SYNAPSES:,}; {shrinking_advice(stage)}"
        return None

    def start(self, stage: SpikingStage, samples: int, python: str | None) -> AbstractContextManager[Runner]:
        circuit = lower(stage)
        synapses = sum(link.weights.nnz for link in circuit.wiring.links)
        max_copies = min(max(_SYNAPSES_AT_ONCE // synapses, 1), _trees_at_once(stage, samples))
        copies = even_share(samples, max_copies)
        max_rounds = max(min(_TICKS_AT_ONCE // circuit.cycle, _trees_at_once(stage, samples) // copies), 1)
        width = copies * even_share(math.ceil(samples / copies), max_rounds)
        driver = "spikeloom.sim.drivers:StockDriver"
        return LavaRunner(stage, driver, samples, width, python, copies=copies).running()


def even_share(count: int, bound: int) -> int:
    """Return the smallest size that divides `count` into as few parts as the size `bound` does."""
    return math.ceil(count / math.ceil(count / bound))


def _trees_at_once(stage: SpikingStage, samples: int) -> int:
    sizes = [signal.slots * signal.channels for signal in stage.signals.values()]
    bound = min(_MAX_TREES, _VALUES_PER_TICK // max(sizes), _VALUES_PER_ROUND // (stage.steps * sum(sizes)))
    return even_share(samples, max(bound, 1))
