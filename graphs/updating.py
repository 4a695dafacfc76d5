"""A stored graph with later events and labels, ready to train on."""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.extension import Extended, move_on
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.inspection import untrained_class_warnings
from spikeloom.graphs.lineage import Lineage
from spikeloom.graphs.readers.table import counted, examples
from spikeloom.graphs.rolling.choice import KnownClasses
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import NEVER


def updated_graph(graph: Graph, dataset: Dataset, given_labels: Array, will_train: bool) -> Graph:
    """`given_labels` are the dataset's, as positions in the graph's classes. Training may read all of the result."""
    settings = graph.record["settings"]
    known = None
    if will_train and settings.get("fading") is None and "class_weights" in graph.record["data"]:
        known = KnownClasses(graph.labels, graph.split, np.array(graph.record["data"]["class_weights"]))
    moved = move_on(graph, dataset, known, will_train)
    lineage = moved.lineage
    whole = lineage.latest()
    earlier = np.full(len(whole.ids), UNLABELLED, np.int32)
    earlier[: len(graph.labels)] = graph.labels
    labels = earlier.copy()
    is_given = given_labels != UNLABELLED
    labels[moved.nodes[is_given]] = given_labels[is_given]
    fresh = np.flatnonzero((labels != UNLABELLED) & (earlier == UNLABELLED))
    split = _with_more(graph.split, fresh, settings.get("seed", 0))

    data = {key: value for key, value in graph.record["data"].items() if key != "calibration"}
    data |= _sizes(lineage, labels, graph.classes, split)
    data["feature_ops_by_snapshot"] = _feature_operations(graph, moved)
    changed = int(np.sum(labels != earlier)) - len(fresh)
    data["notes"] = [*dataset.notes, _what_is_new(graph, lineage, len(fresh), changed)]
    if moved.repeated:
        data["notes"].append(f"it left out {counted(moved.repeated, 'row')} that the run already had")
    recipe = graph.require_lineage().recipe
    if recipe and lineage.recipe and lineage.recipe.describe() != recipe.describe():
        data["features"] = data["features"].replace(recipe.describe(), lineage.recipe.describe())
        data["notes"].append(f"the labels now call for another fading, so the new snapshots have {data['features']}")
    if graph.seen is not graph.whole:
        data["notes"].append("the test nodes' edges are no longer hidden from training")
        settings = settings | {"inductive": False, "split": None}
    data["warnings"] = [*dataset.warnings, *moved.warnings, *_warnings(graph, moved, fresh)]
    data["warnings"] += untrained_class_warnings(labels, graph.classes, split.train)
    timeline = lineage.timeline.recent(lineage.steps).to_json()
    record = graph.record | {"settings": settings, "data": data, "timeline": timeline}
    return Graph(labels, graph.classes, split, whole, whole, record, graph.scaling, lineage=lineage)


def _with_more(split: Split, nodes: Array, seed: int) -> Split:
    """Each new node joins a part at random, by the parts' sizes. No node changes its part."""
    random = np.random.default_rng([seed, *map(len, split)])
    sizes = np.array(list(map(len, split)))
    parts = random.choice(len(split), len(nodes), p=sizes / sizes.sum())
    grown = []
    for part, members in enumerate(split):
        added = nodes[parts == part]
        grown.append(np.insert(members, random.integers(len(members) + 1, size=len(added)), added))
    return Split(*grown)


def _sizes(lineage: Lineage, labels: Array, classes: tuple[str, ...], split: Split) -> dict[str, Any]:
    history = lineage.history
    timeline = lineage.timeline.recent(lineage.steps)
    steps = np.maximum(history.events.step - (history.snapshots - lineage.steps), 0)
    sizes = np.bincount(labels[labels != UNLABELLED], minlength=len(classes))
    return {
        "nodes": len(labels),
        "events": int(history.counts.sum()),
        "labelled": int(sizes.sum()),
        "class_sizes": dict(zip(classes, sizes.tolist(), strict=True)),
        "events_by_snapshot": np.bincount(steps, history.counts, lineage.steps).astype(int).tolist(),
        "snapshot_names": timeline.names(),
        "snapshot_rule": timeline.rule,
        "split": {name: len(nodes) for name, nodes in split._asdict().items()},
    }


def _feature_operations(graph: Graph, moved: Extended) -> list[float] | None:
    """For each node, and each snapshot that the network now steps through."""
    lineage = moved.lineage
    recorded: list[float] | None = graph.record["data"].get("feature_ops_by_snapshot")
    if recorded is None or lineage.recipe is None or not moved.renewed:
        return recorded
    history = lineage.history
    added = history.snapshots - graph.require_lineage().history.snapshots
    kept = [count * len(graph.ids) / len(history.events.ids) for count in recorded]
    kept = kept[: len(kept) - (moved.renewed - added)]
    renewed = lineage.recipe.operations(history, history.snapshots - moved.renewed, goes_on=True)
    return (kept + renewed)[-lineage.steps :]


def _what_is_new(graph: Graph, lineage: Lineage, fresh_labels: int, changed_labels: int) -> str:
    before = graph.require_lineage().history
    after = lineage.history
    counts = {
        "event": int(after.counts.sum() - before.counts.sum()),
        "snapshot": after.snapshots - before.snapshots,
        "node": len(after.events.ids) - len(graph.ids),
        "label": fresh_labels,
    }
    added = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"the update added {added}, and changed {counted(changed_labels, 'label')}"


def _warnings(graph: Graph, moved: Extended, fresh: Array) -> list[str]:
    history = moved.lineage.history
    warnings = []
    if history.counts.sum() == graph.require_lineage().history.counts.sum() and not moved.warnings:
        warnings.append("the run already has all of these events")
    apart = fresh[history.events.first_step[fresh] == NEVER]
    if len(apart):
        names = examples([history.events.ids[node] for node in apart[:4]])
        warnings.append(f"{len(apart):,} of the new labels match no node with an edge ({names})")
    return warnings
