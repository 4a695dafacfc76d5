"""The published protocols for link prediction: DyGLib's, with its seeds, and ranking among 100 or all targets.

All get their scores from `open_stream`, as a user would.
"""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import spikeloom
from spikeloom.base.arrays import Array
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.past import Occurrences, do_happen
from spikeloom.tasks.streams.baselines import edge_bank, recency_rule
from spikeloom.tasks.streams.negatives import reciprocal_ranks

LINK_SETS = {"wikipedia": "wikipedia.csv", "uci": "ml_uci.csv", "enron": "ml_enron.csv", "canada": "ml_canparl.csv"}
_BATCH = 200
_SAMPLED = 100
_SEEDS = {"validation": (0, 1), "test": (2, 3)}  # for all events, and for those of new nodes


class Benchmark:
    """A stream under the published protocols. `part` is `validation` or `test`.

    With `in_batches`, a time's earlier batches of 200 rows count as earlier, as for a model that learns after each.
    """

    def __init__(self, folder: Path, name: str, part: str = "test", in_batches: bool = False) -> None:
        self.path = folder / LINK_SETS[name]
        table = pd.read_csv(self.path)
        self._first_id = int(min(table.u.min(), table.i.min()))
        ends = (table[column].to_numpy(np.int32) for column in ("u", "i"))
        self.events = Events.of(*ends, table.ts)
        self._has_window = name in ("enron", "canada")
        self._part = part
        self._starts = np.searchsorted(self.events.time, np.quantile(self.events.time, [0.7, 0.85]), "right")
        self.scored = np.arange(*self._starts) if part == "validation" else np.arange(self._starts[1], len(table))
        if in_batches:
            self.events = Events.of(*self.events[:2], table.ts + table.groupby("ts").cumcount() // _BATCH)
        self._is_visible = self._visible()

    def train(self, out: Path, hides_nodes: bool, **options: Any) -> None:
        """Train a run. The training events of DyGLib's hidden nodes are left out, and the split stays."""
        if not hides_nodes:
            spikeloom.train(self.path, out, task="links", **options)
            return
        kept = self.events.take(self._is_visible)
        before, through = ((self._is_visible[:start].sum() - 0.5) / (kept.size - 1) for start in self._starts)
        frame = pd.DataFrame({"source": kept.source, "target": kept.target, "time": kept.time})
        spikeloom.train(frame, out, task="links", train_ratio=through, validation_ratio=through - before, **options)

    def average_precisions(self, run: Path) -> dict[str, float]:
        found = {}
        for name, (positives, negatives) in self._negatives().items():
            asked = self.events.take(positives).followed_by(negatives)
            found[name] = _batch_mean(*np.split(self._network_scores(run, asked), 2))
        return found

    def edge_bank(self) -> float:
        """Score EdgeBank as published: it learns a batch after scoring it, and never the hidden nodes' events."""
        positives, negatives = self._negatives()["random"]
        memory = self.events._replace(time=np.arange(self.events.size, dtype=float)).take(self._is_visible)
        batch_starts = positives[np.arange(len(positives)) // _BATCH * _BATCH].astype(float)
        asked = self.events.take(positives), negatives
        return _batch_mean(*(edge_bank(memory, some._replace(time=batch_starts), self._has_window) for some in asked))

    def mrr(self, run: Path | None) -> float:
        """Compute MRR with py-tgb's evaluator. With no run, it scores the recency rule."""
        from tgb.linkproppred.evaluate import Evaluator

        evaluator = Evaluator("tgbl-wiki")
        targets = np.unique(self.events.target)
        ranks = []
        for events, scores in self._ranked_by_network(run, targets) if run else self._ranked_by_recency(targets):
            for source, target, row in zip(events.source, events.target, scores, strict=True):
                is_true = np.isin(targets, events.target[events.source == source])
                given = {"y_pred_pos": row[targets == target], "y_pred_neg": row[~is_true], "eval_metric": ["mrr"]}
                ranks.append(evaluator.eval(given)["mrr"])
        return float(np.mean(ranks, dtype=float))

    def sampled_mrr(self, run: Path) -> float:
        """Compute MRR among 100 random targets. One that the source has at that time is left out."""
        return self._sampled_mrr(lambda asked: self._network_scores(run, asked))

    def sampled_edge_bank(self, batch: int) -> float:
        """Score EdgeBank in the same way, when it learns after each `batch` of events."""
        memory = self.events._replace(time=np.arange(self.events.size, dtype=float))
        starts = self.scored[np.arange(len(self.scored)) // batch * batch].repeat(1 + _SAMPLED).astype(float)
        return self._sampled_mrr(lambda asked: edge_bank(memory, asked._replace(time=starts), has_window=False))

    def _sampled_mrr(self, score: Callable[[Events], Array]) -> float:
        scored = self.events.take(self.scored)
        others = np.random.default_rng(0).choice(np.unique(self.events.target), (scored.size, _SAMPLED))
        asked = scored.with_targets(np.c_[scored.target, others])
        scores = score(asked).reshape(scored.size, -1)
        is_true = do_happen(Occurrences(self.events.pairs(), self.events.time), asked).reshape(scores.shape)
        return float(reciprocal_ranks(scores, scores[:, 0], ~is_true).mean())

    def _visible(self) -> Array:
        """DyGLib numbers nodes from 1, and draws from a set."""
        source, target = (end - self._first_id + 1 for end in self.events[:2])
        later = slice(self._starts[0], None)
        active = set(source[later]).union(set(target[later]))
        hidden = random.Random(2020).sample(tuple(active), int(0.1 * len(set(source) | set(target))))
        is_visible: Array = ~np.isin([source, target], hidden).any(0)
        is_visible[later] = True
        return is_visible

    def _negatives(self) -> dict[str, tuple[Array, Events]]:
        trained = self.events.take(np.flatnonzero(self._is_visible[: self._starts[0]]))
        scored = self.events.take(self.scored)
        of_new_nodes = self.scored[~np.isin(scored[:2], trained[:2]).all(0)]
        seed, new_seed = _SEEDS[self._part]
        return {
            "random": (self.scored, _random_negatives(scored, self.events, seed)),
            "historical": (self.scored, _historical_negatives(scored, self.events, seed)),
            "new_nodes": (of_new_nodes, _random_negatives(*[self.events.take(of_new_nodes)] * 2, new_seed)),
        }

    def _network_scores(self, run: Path, asked: Events) -> Array:
        stream = spikeloom.open_stream(run, history="none")
        scores = np.empty(asked.size)
        seen = 0
        for time, places in pd.Series(asked.time).groupby(asked.time).indices.items():
            earlier = int(np.searchsorted(self.events.time, time))
            stream.observe(*self.events.take(slice(seen, earlier))[:3])
            seen = earlier
            scores[places] = stream.score(*asked.take(places)[:3])
        return scores

    def _moments(self) -> Iterator[Events]:
        times = self.events.time[self.scored]
        for places in np.split(self.scored, np.flatnonzero(np.diff(times)) + 1):
            yield self.events.take(places)

    def _ranked_by_network(self, run: Path, targets: Array) -> Iterator[tuple[Events, list[Array]]]:
        stream = spikeloom.open_stream(run, history="none")
        stream.observe(*self.events.take(slice(self.scored[0]))[:3])
        for events in self._moments():
            rows = {source: stream.score(source, targets, events.time[0]) for source in set(events.source.tolist())}
            yield events, [rows[source] for source in events.source.tolist()]
            stream.observe(*events[:3])

    def _ranked_by_recency(self, targets: Array) -> Iterator[tuple[Events, Array]]:
        moments = list(self._moments())
        for first in range(0, len(moments), 1_000):
            some = moments[first : first + 1_000]
            events = Events(*map(np.concatenate, zip(*some, strict=True)))
            asked = events.with_targets(np.tile(targets, (events.size, 1)))
            scores = recency_rule(self.events, asked).reshape(events.size, -1)
            yield from zip(some, np.split(scores, np.cumsum([moment.size for moment in some])[:-1]), strict=True)


def _batches(count: int) -> list[slice]:
    return [slice(first, min(first + _BATCH, count)) for first in range(0, count, _BATCH)]


def _batch_mean(positives: Array, negatives: Array) -> float:
    precisions = []
    for batch in _batches(len(positives)):
        labels = np.repeat([1, 0], len(positives[batch]))
        precisions.append(average_precision_score(labels, np.r_[positives[batch], negatives[batch]]))
    return float(np.mean(precisions))


def _random_negatives(scored: Events, pool: Events, seed: int) -> Events:
    state = np.random.RandomState(seed)
    sources, targets = np.unique(pool.source), np.unique(pool.target)
    drawn = []
    for batch in _batches(scored.size):
        state.randint(0, len(sources), batch.stop - batch.start)  # DyGLib draws sources too, and drops them
        drawn.append(targets[state.randint(0, len(targets), batch.stop - batch.start)])
    return scored._replace(target=np.concatenate(drawn))


def _historical_negatives(scored: Events, events: Events, seed: int) -> Events:
    """Pairs that were seen before a batch and are absent during it. Every set here has enough of them."""
    state = np.random.RandomState(seed)
    pairs = events.pairs()
    drawn = []
    for batch in _batches(scored.size):
        start, end = scored.time[batch][[0, -1]]
        during = pairs[(events.time >= start) & (events.time <= end)]
        old = np.setdiff1d(pairs[events.time <= start], during)
        drawn.append(state.choice(old, batch.stop - batch.start, replace=False))
    chosen = np.concatenate(drawn)
    return scored._replace(source=(chosen >> 32).astype(np.int32), target=chosen.astype(np.int32))
