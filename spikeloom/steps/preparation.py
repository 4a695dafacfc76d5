"""`read_graph`: from a dataset to what a model trains on and a run keeps."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from typing_extensions import Unpack

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.memory import available_bytes
from spikeloom.base.progress import log
from spikeloom.base.storage import StoredFile
from spikeloom.base.units import size_text
from spikeloom.graphs.cache import cached_features
from spikeloom.graphs.dataset import Dataset, NodeFeatures
from spikeloom.graphs.diffusion import anchor_features
from spikeloom.graphs.events.building import describe_log
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.graphs.feature_cost import feature_operations, scaling_operations
from spikeloom.graphs.features import FeatureScaling, fit_scaling, fit_snapshot_scaling, with_blank_rows
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.inspection import describe
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.snapshots import Timeline, plan_timeline, whole_timeline
from spikeloom.graphs.source import Source
from spikeloom.graphs.sparse_features import fit_sparse_scaling, scale_sparse
from spikeloom.graphs.store import TemporalGraph, edgeless_graph, require_graph_memory
from spikeloom.steps.configuration import gather_options
from spikeloom.steps.option_keys import ReadOptions
from spikeloom.training.models import parse_settings
from spikeloom.training.settings import READING_OPTIONS, Settings, diffusion_fading
from spikeloom.training.tasks import TASKS

_CLIPPED_SHARE_WORTH_A_WARNING = 0.005
_FEW_VALIDATION_NODES = 20
_NEARLY_CONSTANT = 3  # a standard deviation in stored integers, where varied features have about 32
_NODES_FOR_A_SPREAD = 10_000


class _Features(NamedTuple):
    """`seen` is what training may read. It differs from `whole` only where computed features hide the test nodes."""

    whole: Any
    seen: Any
    scaling: FeatureScaling | None = None
    file: StoredFile | None = None


def read_graph(data: Any, **options: Unpack[ReadOptions]) -> Graph:
    """Read a graph as `train` does, cut it into snapshots, split it, and scale or compute its features.

    Args:
        data: As for `train`.
        options: Those of `train` that concern the data, the split and computed features. `model="gsat"` gives
            one snapshot and sparse features, as a `GraphLoader` needs them. The tasks `links` and `events` give
            a stream, for an `EventLoader`.
    """
    given, objects = gather_options(None, options)
    settings = parse_settings(given)
    if unused := sorted(given.keys() - ReadOptions.__annotations__.keys()):
        raise InputError(f"{unused[0]} does not concern reading; give it to the loader, the model or the optimiser")
    if isinstance(data, str) and data == "demo" and not os.path.lexists(data):
        data, own_options = TASKS[settings.task].demo()
        settings = parse_settings(own_options | given)
    return prepare(read_dataset(data, settings, **objects), settings)


def prepare(dataset: Dataset, settings: Settings, spill: Path | None = None, by_column: bool = False) -> Graph:
    """The graph that these settings make of the dataset.

    Args:
        spill: The folder in which large computed features are built, so that a run can take their file.
        by_column: Scale the user's features by column, whatever the settings prefer.
    """
    if settings.reads_events:
        return _prepare_stream(dataset, settings)
    require_graph_memory(len(dataset.ids), len(dataset.source))
    timeline = plan_timeline(dataset, settings)
    task = TASKS[settings.task]
    description = describe(dataset, timeline, task.reads_labels)
    examples = task.examples(dataset, settings)
    if settings.teacher != "none" and examples.lessons is None:
        raise InputError(f"the task {settings.task} has no teacher; pass --teacher none")
    log.info("Read %s", size_text(description))
    split = examples.split
    description["notes"] += examples.notes
    description["split"] = {name: len(nodes) for name, nodes in split._asdict().items()}
    description |= examples.facts

    events = _events(dataset, timeline, settings)
    hidden = split.test if settings.inductive else split.test[:0]
    seen_events = events.without(hidden) if settings.inductive else events
    if dataset.features:
        features = _own_features(dataset.features, len(timeline), hidden, settings, by_column, description["warnings"])
        description["feature_ops_by_snapshot"] = scaling_operations(features.whole)
    else:
        history = seen_events
        if timeline.joined:  # features still know how old the early events are, and how often they came
            history = _events(dataset, whole_timeline(dataset, settings), settings).without(hidden)
        method = "deepwalk" if settings.features == "deepwalk" else "diffusion"
        features = _computed_features(method, events, history, timeline.joined, settings, spill)
        description["features"] = f"{settings.feature_size} dimensions, by {method} on each snapshot"
        description["feature_ops_by_snapshot"] = feature_operations(
            method, history, settings.feature_size, diffusion_fading(settings.model_dump()), timeline.joined
        )
    description["warnings"] += _size_warnings(features.whole)
    description["warnings"] += _constant_warnings(features)
    description["warnings"] += settings.feature_warnings(features.whole)
    if len(split.validation) < _FEW_VALIDATION_NODES:
        description["warnings"].append(
            f"the best epoch is chosen on only {len(split.validation)} validation nodes, so the choice is mostly "
            "chance; label more nodes, or raise --validation-ratio"
        )

    whole = Source(events, features.whole)
    return Graph(
        labels=examples.labels,
        classes=examples.outputs,
        split=split,
        whole=whole,
        seen=Source(seen_events, features.seen) if settings.inductive else whole,
        record=_announced_record(dataset, settings, description) | {"timeline": timeline.to_json()},
        scaling=features.scaling,
        lessons=examples.lessons,
        features_file=features.file,
    )


def _prepare_stream(dataset: Dataset, settings: Settings) -> EventGraph:
    examples = TASKS[settings.task].examples(dataset, settings)
    queries = examples.queries
    assert queries
    description = describe_log(dataset, queries.log)
    log.info("Read %s", size_text(description))
    description["notes"] += examples.notes
    description["split"] = {name: period["events"] for name, period in description["periods"].items()}
    description["column_positions"] = {name: column.position for name, column in dataset.event_columns.items()}
    record = _announced_record(dataset, settings, description) | {"timeline": None}
    return EventGraph(examples.labels, examples.outputs, examples.split, queries, queries, record)


def _announced_record(dataset: Dataset, settings: Settings, description: dict[str, Any]) -> dict[str, Any]:
    """A graph's `record`, but for the timeline. Its notes and warnings are logged."""
    for note in description["notes"]:
        log.info("Note: %s", note)
    for warning in description["warnings"]:
        log.warning("Warning: %s", warning)
    return {
        "settings": settings.model_dump(mode="json", include=set(READING_OPTIONS)),
        "data": description,
        "date_order": dataset.date_order,
        "conventions": dataset.conventions.to_json(),
    }


def _events(dataset: Dataset, timeline: Timeline, settings: Settings) -> TemporalGraph:
    empty = edgeless_graph(dataset.ids, len(timeline), settings.window, settings.directed)
    return empty.with_events(dataset.ids, dataset.source, dataset.target, timeline.assign(dataset.time))


def _own_features(
    given: NodeFeatures, snapshots: int, hidden: Array, settings: Settings, by_column: bool, warnings: list[str]
) -> _Features:
    visible = ~np.isin(np.arange(len(given.known)), hidden)
    if settings.reads_sparse_features:
        scaling = fit_sparse_scaling(given, visible)
        features, clipped = scale_sparse(scaling, given)
    else:
        dense = given.dense().last(snapshots)
        by_snapshot = settings.scales_whole_snapshots() and dense.is_npy and not by_column
        scaling = fit_snapshot_scaling(dense, visible) if by_snapshot else fit_scaling(dense, visible)
        features, clipped = scaling.apply(dense)
    if clipped > _CLIPPED_SHARE_WORTH_A_WARNING:
        warnings.append(
            f"{clipped:.1%} of the feature values lie beyond four standard deviations and were clipped; "
            "take logarithms of heavy-tailed columns"
        )
    return _Features(features, features, scaling)


def _computed_features(
    method: str, events: TemporalGraph, history: TemporalGraph, skipped: int, settings: Settings, spill: Path | None
) -> _Features:
    """They are computed on `history`, whose first `skipped` snapshots the network does not step through."""
    fading = diffusion_fading(settings.model_dump())
    seen, file = cached_features(method, history, settings.feature_size, spill, fading, skipped)
    features = _Features(seen, seen, file=file)
    if settings.inductive:
        features = _Features(with_blank_rows(seen, len(events.ids)), seen)
        anchor_features(events, features.whole, fading)
    if settings.reads_sparse_features:
        features = _Features(scipy.sparse.csr_matrix(features.whole[0]), scipy.sparse.csr_matrix(seen[0]))
    return features


def _size_warnings(features: Any) -> list[str]:
    if not isinstance(features, np.memmap) or features.nbytes <= available_bytes():
        return []
    return [f"the features take {features.nbytes / 1e9:,.1f} GB, more than the free memory, so the run will be slow"]


def _constant_warnings(features: _Features) -> list[str]:
    values = features.whole
    if scipy.sparse.issparse(values):
        is_constant = values.max(0).toarray()[0] == values.min(0).toarray()[0]
    else:
        is_constant = np.all([table.max(0) == table.min(0) for table in values], 0)
    if is_constant.all():
        return ["the features are constant: every node has the same, so the network can hardly tell nodes apart"]
    if features.scaling and features.scaling.names and is_constant.any():
        names = ", ".join(map(repr, np.array(features.scaling.names)[is_constant][:10].tolist()))
        return [f"{is_constant.sum():,} features are constant, and tell the network nothing: {names}"]
    if features.scaling:
        return []
    some_rows = values[:_NODES_FOR_A_SPREAD].toarray() if values.ndim == 2 else values[-1, :_NODES_FOR_A_SPREAD]
    live_rows = some_rows[some_rows.any(1)]
    if len(live_rows) and live_rows.std(0).mean() < _NEARLY_CONSTANT:
        return ["the computed features are nearly constant, as on a small dense graph; give your own with --features"]
    return []
