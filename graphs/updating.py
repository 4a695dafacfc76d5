"""A stored graph with later events and labels, ready to train on."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.text import counted, examples
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.description import Description
from spikeloom.graphs.extension import Extended, move_on
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.inspection import untrained_class_warnings
from spikeloom.graphs.probe import KnownClasses
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import NEVER


def updated_graph(
    graph: Graph, dataset: Dataset, given_labels: Array, class_weights: Array | None, will_train: bool
) -> Graph:
    """Return the graph moved on to the dataset's events and labels. Training may read all of it.

    Args:
        given_labels: The dataset's labels, as positions in the graph's classes.
        class_weights: With them, the labels decide again whether old events fade, if the run will train on.
    """
    settings = graph.settings
    known = None
    if will_train and class_weights is not None and settings.fading is None:
        known = KnownClasses(graph.labels, graph.split, class_weights)
    moved = move_on(graph.provenance, dataset, known, will_train)
    provenance = moved.provenance
    history = provenance.history
    earlier = np.full(len(history.events.ids), UNLABELLED, np.int32)
    earlier[: len(graph.labels)] = graph.labels
    labels = earlier.copy()
    is_given = given_labels != UNLABELLED
    labels[moved.nodes[is_given]] = given_labels[is_given]
    fresh = np.flatnonzero((labels != UNLABELLED) & (earlier == UNLABELLED))
    split = _with_more(graph.split, fresh, settings.seed)
    if block := provenance.labels:
        nodes = np.arange(len(labels))
        block.write(provenance.tables, block.rows(history, labels, split.known, nodes), nodes, history)
    description = graph.description | _sizes(graph, provenance, labels, split)
    description["feature_ops_by_snapshot"] = _feature_operations(graph, moved)
    changed = int(np.sum(labels != earlier)) - len(fresh)
    notes = [*dataset.notes, _what_is_new(graph, provenance, len(fresh), changed)]
    if (len(fresh) or changed) and not (will_train or provenance.labels):
        notes.append("this network reads no labels, so the new ones change its answers only if it trains")
    if moved.repeated:
        notes.append(f"it left out {counted(moved.repeated, 'row')} that the run already had")
    recipe = graph.provenance.recipe
    if recipe and provenance.recipe and provenance.recipe.describe() != recipe.describe():
        description["features"] = description["features"].replace(recipe.describe(), provenance.recipe.describe())
        notes.append(f"the labels now call for another fading, so the new snapshots have {description['features']}")
    if graph.seen is not graph.whole:
        notes.append("the test nodes' edges are no longer hidden from training")
        settings = settings.model_copy(update={"inductive": False, "split": None})
    warnings = [*dataset.warnings, *moved.warnings, *_warnings(graph, moved, fresh, changed)]
    warnings += untrained_class_warnings(labels, graph.classes, split.train)
    return replace(
        graph,
        labels=labels,
        split=split,
        settings=settings,
        description=description,
        notes=tuple(notes),
        warnings=tuple(warnings),
        provenance=provenance,
        training_source=provenance.latest,
    )


def _with_more(split: Split, nodes: Array, seed: int) -> Split:
    """Add each new node to a part at random, by the parts' sizes. No node changes its part."""
    random = np.random.default_rng([seed, *map(len, split)])
    sizes = np.array(list(map(len, split)))
    parts = random.choice(len(split), len(nodes), p=sizes / sizes.sum())
    grown = []
    for part, members in enumerate(split):
        added = nodes[parts == part]
        grown.append(np.insert(members, random.integers(len(members) + 1, size=len(added)), added))
    return Split(*grown)


def _sizes(graph: Graph, provenance: Provenance, labels: Array, split: Split) -> Description:
    history, classes, shown = provenance.history, graph.classes, graph.description["snapshots"]
    timeline = provenance.timeline.recent(shown)
    steps = np.maximum(history.events.step - (history.snapshots - shown), 0)
    sizes = np.bincount(labels[labels != UNLABELLED], minlength=len(classes))
    return {
        "nodes": len(labels),
        "events": int(history.counts.sum()),
        "labelled": int(sizes.sum()),
        "class_sizes": dict(zip(classes, sizes.tolist(), strict=True)),
        "events_by_snapshot": np.bincount(steps, history.counts, shown).astype(int).tolist(),
        "snapshot_names": timeline.names(),
        "snapshot_rule": timeline.description,
        "timeline": timeline.to_json(),
        "split": {name: len(nodes) for name, nodes in split._asdict().items()},
    }


def _feature_operations(graph: Graph, moved: Extended) -> list[float] | None:
    """Count the features' operations per node, for each snapshot that the network now steps through."""
    provenance = moved.provenance
    recorded = graph.description["feature_ops_by_snapshot"]
    if recorded is None:
        return None
    before, history, labels = graph.provenance.history, provenance.history, provenance.labels
    counts = [*recorded[:-1], recorded[-1] - (labels.operations(before) if labels else 0)]
    if provenance.recipe and moved.renewed:
        kept = [count * len(graph.ids) / len(history.events.ids) for count in counts]
        kept = kept[: len(kept) - (moved.renewed - (history.snapshots - before.snapshots))]
        renewed = provenance.recipe.operations(history, history.snapshots - moved.renewed, goes_on=True)
        counts = (kept + renewed)[-provenance.steps :]
    return [*counts[:-1], counts[-1] + (labels.operations(history) if labels else 0)]


def _what_is_new(graph: Graph, provenance: Provenance, fresh_labels: int, changed_labels: int) -> str:
    before = graph.provenance.history
    after = provenance.history
    counts = {
        "event": int(after.counts.sum() - before.counts.sum()),
        "snapshot": after.snapshots - before.snapshots,
        "node": len(after.events.ids) - len(graph.ids),
        "label": fresh_labels,
    }
    added = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"the update added {added}, and changed {counted(changed_labels, 'label')}"


def _warnings(graph: Graph, moved: Extended, fresh: Array, changed: int) -> list[str]:
    history = moved.provenance.history
    warnings = []
    if (
        moved.repeated
        and history.counts.sum() == graph.provenance.history.counts.sum()
        and not (moved.warnings or len(fresh) or changed)
    ):
        warnings.append("the run already has all of these events")
    apart = fresh[history.events.first_step[fresh] == NEVER]
    if len(apart):
        names = examples([history.events.ids[node] for node in apart[:4]])
        warnings.append(f"{len(apart):,} of the new labels match no node with an edge ({names})")
    return warnings
