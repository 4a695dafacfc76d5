"""Data that comes after training, read as the run's own was, and its labels in the run's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.readers.table import counted, examples, loose_spelling
from spikeloom.graphs.settings import COMPUTED_FEATURES, DataSettings
from spikeloom.graphs.source import Source
from spikeloom.graphs.store import NEVER
from spikeloom.migrations.reading import reading_rules
from spikeloom.runs.folder import Run
from spikeloom.steps.configuration import gather_options

_INHERITED = "columns", "date_order", "encoding", "directed", "attributes", "outcomes"


class _Unweighted(DataSettings):
    """For a run that reads no weights, so that a column of them is named as unused."""

    @property
    def reads_weights(self) -> bool:
        return False


def read_like(run: Run, data: Any, options: Mapping[str, Any]) -> Dataset:
    """`options` are the user's. Where one about the edge table is None, the run's own holds."""
    graph = run.graph
    trained = run.manifest["settings"] | {"date_order": run.manifest["date_order"]}
    chosen = {**options, **{name: options.get(name) or trained.get(name) for name in _INHERITED}}
    if graph.scaling is None:
        features = options.get("features")
        if features is not None and str(features) not in COMPUTED_FEATURES:
            raise InputError(f"{run.path}: was trained on computed features, so it cannot read yours")
        chosen["features"] = "rolling"
    if options.get("labels") is not None and len(trained.get("label_columns") or ()) == 2:
        chosen["label_columns"] = trained["label_columns"]
    coding = graph.lineage.coding if graph.lineage else None
    if coding and not coding.attributes:
        chosen["attributes"] = None
    if coding and coding.has_weights:
        chosen["weight_column"] = trained.get("weight_column")
    given, objects = gather_options(None, chosen)
    settings = (DataSettings if coding and coding.has_weights else _Unweighted).parse(given)
    earlier = replace(graph.conventions, reading=reading_rules(graph.conventions.version))
    return read_dataset(data, settings, earlier=earlier, **objects)


def known_classes(classes: Sequence[str], dataset: Dataset) -> tuple[Array, list[str]]:
    """The dataset's labels as positions in `classes`, or `UNLABELLED`; and the names of its other classes."""
    places = {loose_spelling(name): place for place, name in enumerate(classes)}
    found = [places.get(loose_spelling(name), UNLABELLED) for name in dataset.classes]
    unknown = [name for name, place in zip(dataset.classes, found, strict=True) if place == UNLABELLED]
    return np.array([*found, UNLABELLED], np.int32)[dataset.labels], unknown


def later_scores(
    run: Run, dataset: Dataset, source: Source, nodes: Array, logits: Array, warnings: list[str]
) -> dict[str, Any]:
    """Score the labelled nodes that the run has not learned from, and name the others in `warnings`.

    `nodes` are the dataset's, as positions in `source`.
    """
    graph = run.graph
    labels, unknown = known_classes(graph.classes, dataset)
    if unknown:
        count = int(np.sum((labels == UNLABELLED) & (dataset.labels != UNLABELLED)))
        warnings.append(
            f"the scores leave out {counted(count, 'node')} of classes that the run lacks: {examples(unknown)}"
        )
    is_learned = np.isin(nodes, np.concatenate([graph.split.train, graph.split.validation])) & (labels != UNLABELLED)
    if is_learned.any():
        warnings.append(f"the scores leave out {counted(int(is_learned.sum()), 'node')} that the run learned from")
    is_absent = (source.arrival[nodes] == NEVER) & (labels != UNLABELLED) & ~is_learned
    if is_absent.any():
        warnings.append(f"the scores leave out {counted(int(is_absent.sum()), 'node')} with no edge and no features")
    scored = np.flatnonzero((labels != UNLABELLED) & ~is_learned & ~is_absent)
    if not len(scored):
        raise InputError(f"{dataset.origin}: --labels leaves nothing to score; {'; '.join(warnings) or 'it is empty'}")
    by_position = np.full(len(source.ids), UNLABELLED, np.int32)
    by_position[nodes] = labels
    scores = run.task.scores(replace(graph, labels=by_position, whole=source), nodes[scored], logits[scored])
    assert scores
    return {key: scores[key] for key in (*run.task.metrics, "nodes", "interval", "threshold") if key in scores}
