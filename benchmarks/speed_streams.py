"""Scoring and storing events, beside PyTorch Geometric's TGN at the sizes of its example.

It trains on each set, and times the test events. Both get their own kind of input ready-made, score each true
event once, and store it. TGN is untrained, which does not change its time, and runs on the faster of one thread and
all. Our copies of the sets have no edge features, so its messages have one value, not 172, which favours it.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stream_protocols import Benchmark
from timing import Race
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

import spikeloom
from spikeloom.base.arrays import Array
from spikeloom.base.threads import thread_count
from spikeloom.base.units import seconds_text
from spikeloom.graphs.events.log import Events

_WIDTH = 100
_NEIGHBOURS = 10
_BATCH = 200
_ROUNDS = 6
_SINGLE_EVENTS = 500  # in a round
_WARM_UP = 20_000  # events before the timed ones


class Tgn(nn.Module):
    """A GRU memory for each node, one attention layer over its latest neighbours, and a link decoder."""

    def __init__(self, events: Events) -> None:
        super().__init__()
        nodes = int(max(events.source.max(), events.target.max())) + 1
        self.memory = TGNMemory(nodes, 1, _WIDTH, _WIDTH, IdentityMessage(1, _WIDTH, _WIDTH), LastAggregator())
        self.attention = TransformerConv(_WIDTH, _WIDTH // 2, heads=2, edge_dim=1 + _WIDTH)
        self.ends = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(2))
        self.decoder = nn.Linear(_WIDTH, 1)
        self._neighbours = LastNeighborLoader(nodes, _NEIGHBOURS)
        self._places = torch.empty(nodes, dtype=torch.long)
        self._times = torch.from_numpy(events.time).long()
        self.eval().requires_grad_(False)

    def process(self, sources: Tensor, targets: Tensor, times: Tensor) -> Tensor:
        nodes, edges, edge_ids = self._neighbours(torch.cat([sources, targets]).unique())
        self._places[nodes] = torch.arange(len(nodes))
        states, updated = self.memory(nodes)
        ages = self.memory.time_enc((updated[edges[0]] - self._times[edge_ids]).float())
        states = self.attention(states, edges, torch.cat([ages, torch.zeros(len(ages), 1)], 1))
        hidden = self.ends[0](states[self._places[sources]]) + self.ends[1](states[self._places[targets]])
        scores: Tensor = self.decoder(hidden.relu()).sigmoid()
        self.memory.update_state(sources, targets, times, torch.zeros(len(times), 1))
        self._neighbours.insert(sources, targets)
        return scores


def dygformer_operations(length: int = 32, width: int = 200, layers: int = 2, features: int = 172) -> int:
    """Multiply-adds for one query, from the sizes that DyGLib gives it for Wikipedia."""
    tokens = 2 * length
    channel = width // 4
    projections = (2 * features + 100 + channel) * channel + 2 * channel * channel
    return tokens * (projections + layers * (12 * width * width + 2 * tokens * width))


def latencies(call: Callable[..., Any], batches: Sequence[Sequence[Any]]) -> Array:
    seconds = []
    for batch in batches:
        started = time.perf_counter()
        call(*batch)
        seconds.append(time.perf_counter() - started)
    return np.array(seconds)


def batches_of(events: Events, size: int, as_tensors: bool = False) -> list[Sequence[Any]]:
    parts = [events.take(slice(first, first + size))[:3] for first in range(0, events.size, size)]
    return [[torch.from_numpy(field).long() if as_tensors else field for field in part] for part in parts]


def contestants(run: Path, benchmark: Benchmark) -> dict[str, Callable[..., Any]]:
    """Build the models to time. Each has seen the events before the timed ones."""
    streams = [spikeloom.open_stream(run, history="before-test") for _ in range(2)]

    def score_then_observe(*batch: Array) -> None:
        streams[1].score(*batch)
        streams[1].observe(*batch)

    calls: dict[str, Callable[..., Any]] = {"process": streams[0].process, "score, observe": score_then_observe}
    earlier = benchmark.events.take(slice(benchmark.scored[0] - _WARM_UP, benchmark.scored[0]))
    for threads in sorted({1, thread_count()}):
        tgn = Tgn(benchmark.events.take(slice(benchmark.scored[0] - _WARM_UP, None)))
        latencies(tgn.process, batches_of(earlier, _BATCH, as_tensors=True))
        calls[f"TGN, threads: {threads}"] = tgn.process
    return calls


def race(run: Path, benchmark: Benchmark, size: int, events: Events) -> Race:
    """Time the models in turns, so that a slow spell hits them alike. The first round is a warm-up."""
    calls = contestants(run, benchmark)
    rounds: dict[str, list[Array]] = {name: [] for name in calls}
    length = events.size // _ROUNDS // size * size
    for number, name in itertools.product(range(_ROUNDS), calls):
        is_tgn = name.startswith("TGN")
        torch.set_num_threads(int(name.split()[-1]) if is_tgn else 1)
        some = events.take(slice(number * length, (number + 1) * length))
        rounds[name].append(latencies(calls[name], batches_of(some, size, is_tgn)))
    seconds = {name: np.concatenate(parts[1:]) for name, parts in rounds.items()}
    own, peers = {}, {}
    for name, calls_seconds in seconds.items():
        title = f"{name} (99% of calls within {seconds_text(np.percentile(calls_seconds, 99))})"
        (peers if name.startswith("TGN") else own)[title] = calls_seconds.mean() / size
    return Race(f"an event of {run.name}, {size} at a time", own, peers)


def tgn_operations(benchmark: Benchmark, size: int) -> float:
    """Count the multiply-adds of TGN's matrix products for one event, as PyTorch does."""
    process = Tgn(benchmark.events).process
    latencies(process, batches_of(benchmark.events.take(slice(benchmark.scored[0])), _BATCH, as_tensors=True))
    with FlopCounterMode(display=False) as counter:
        latencies(process, batches_of(benchmark.events.take(benchmark.scored[:1_000]), size, as_tensors=True))
    return float(counter.get_total_flops() / 2 / 1_000)


def races(folder: Path, release: str | None) -> Iterator[Race]:
    for name in "wikipedia", "uci":
        benchmark = Benchmark(folder / "streams", name)
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch) / name
            benchmark.train(run, hides_nodes=False)
            yield race(run, benchmark, _BATCH, benchmark.events.take(benchmark.scored))
            yield race(run, benchmark, 1, benchmark.events.take(benchmark.scored[: _ROUNDS * _SINGLE_EVENTS]))
        in_batches, alone = (tgn_operations(benchmark, size) for size in (_BATCH, 1))
        print(f"TGN takes {in_batches:,.0f} multiply-adds for an event in batches, and {alone:,.0f} one at a time")
    print(f"DyGFormer takes {dygformer_operations():,} multiply-adds (calculated)")
    torch.set_num_threads(thread_count())
