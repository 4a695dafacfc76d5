"""Every route that `simulate`, `predict` and a live stream take through the native engine, for `verify` to check."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.histories import HistoryGather
from spikeloom.conversion.stages.stage import LOGITS, Batch
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.source import NetworkInputs
from spikeloom.sim.executor import Scorer, execute, joined, stream, tree_scorer
from spikeloom.sim.history_engine import HistoryEngine

_TAKEN_BACK = 48  # events
_MAX_LIVE_CALLS = 4_096


class NativePaths:
    """Runs `nodes`, as `covering` gave them, on each path, in the batches and threads that the commands use.


    Attributes:
        extents: Of all the nodes, by the path's name.
    """

    def __init__(self, network: Network, source: NetworkInputs, nodes: Array) -> None:
        self._source = source
        self._nodes = nodes
        self._spike_keepers: dict[str, Scorer] = {}
        results = {
            "simulate's batches": joined(execute(network, source, nodes)),
            "predict's batches": joined(stream(network, source, nodes)),
        }
        chain = network.chain
        if chain and chain.neurons.is_stock and isinstance(chain.gather, TreeGather):
            self._spike_keepers["the tree engine"] = tree_scorer(network, source, keep_all=True)
        elif chain and isinstance(chain.gather, HistoryGather):
            assert isinstance(source, Queries)
            results["a live stream"] = _as_live(network, source, nodes)
        self._logits = {name: logits for name, (logits, _) in results.items()}
        self.extents = {name: extents for name, (_, extents) in results.items()}

    def batches(self, places: slice) -> dict[str, Batch]:
        """Return each path's results for a stretch of the nodes: logits, and every layer's spikes if it has them."""
        part = self._nodes[places]
        found = {name: score(part) for name, score in self._spike_keepers.items()}
        for name, logits in self._logits.items():
            found[name] = Batch(self._source, part, signals={LOGITS: logits[places]})
        return found


def _as_live(network: Network, queries: Queries, chosen: Array) -> tuple[Array, dict[str, Extent]]:
    """Score a few queries at a time with one engine, when the histories already hold the events of their own time."""
    events = queries.log.events
    histories = Histories(queries.recipe, queries.log.keys, queries.log.nodes)
    engine = HistoryEngine(network)
    order = np.argsort(queries.asked.time[chosen], kind="stable")
    logits = []
    stored = 0
    for places in np.array_split(order, min(len(order), _MAX_LIVE_CALLS)):
        asked = queries.asked.take(chosen[places])
        first, last = np.searchsorted(events.time, asked.time[[0, -1]], "right")
        undone = max(stored, first - _TAKEN_BACK)  # as when an earlier event arrives out of order
        histories.advance(
            events.take(slice(stored, first)), histories.nothing, events.time[undone - 1] if undone else -np.inf
        )
        histories.take_back(events.take(slice(undone, first)))
        histories.advance(events.take(slice(undone, first)), histories.nothing)
        logits.append(engine.logits(histories.advance(events.take(slice(first, last)), asked)))
        stored = last
    return np.concatenate(logits)[np.argsort(order)], engine.extents()
