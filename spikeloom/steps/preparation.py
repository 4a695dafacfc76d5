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
from spikeloom.graphs.demo import demo_files
from spikeloom.graphs.diffusion import anchor_features
from spikeloom.graphs.features import FeatureScaling, fit_scaling, with_blank_rows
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
            one snapshot and sparse features, as a `GraphLoader` needs them.
    """
    given, objects = gather_options(None, options)
    settings = parse_settings(given)
    if unused := sorted(given.keys() - ReadOptions.__annotations__.keys()):
        raise InputError(f"{unused[0]} does not concern reading; give it to the loader, the model or the optimiser")
    if isinstance(data, str) and data == "demo" and not os.path.lexists(data):
        data, labels = demo_files()
        settings = settings.model_copy(update={"labels": settings.labels or labels})
    return prepare(read_dataset(data, settings, **objects), settings)


def prepare(dataset: Dataset, settings: Settings, spill: Path | None = None) -> Graph:
    """Large computed features are built in the folder `spill`, from which a run can take their file."""
    require_graph_memory(len(dataset.ids), len(dataset.source))
    timeline = plan_timeline(dataset, settings)
    description = describe(dataset, timeline)
    examples = TASKS[settings.task].examples(dataset, settings)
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
        features = _own_features(dataset.features, len(timeline), hidden, settings, description["warnings"])
    else:
        history = seen_events
        if timeline.joined:  # features still know how old the early events are, and how often they came
            history = _events(dataset, whole_timeline(dataset, settings), settings).without(hidden)
        method = "deepwalk" if settings.features == "deepwalk" else "diffusion"
        features = _computed_features(method, events, history, timeline.joined, settings, spill)
        description["features"] = f"{settings.feature_size} dimensions, by {method} on each snapshot"
    description["warnings"] += _size_warnings(features.whole) + settings.feature_warnings(features.whole)
    for warning in description["warnings"]:
        log.warning("Warning: %s", warning)

    whole = Source(events, features.whole)
    return Graph(
        labels=examples.labels,
        classes=examples.outputs,
        split=split,
        whole=whole,
        seen=Source(seen_events, features.seen) if settings.inductive else whole,
        record={
            "settings": settings.model_dump(mode="json", include=set(READING_OPTIONS)),
            "data": description,
            "timeline": timeline.to_json(),
            "date_order": dataset.date_order,
        },
        scaling=features.scaling,
        lessons=examples.lessons,
        features_file=features.file,
    )


def _events(dataset: Dataset, timeline: Timeline, settings: Settings) -> TemporalGraph:
    empty = edgeless_graph(dataset.ids, len(timeline), settings.window, settings.directed)
    return empty.with_events(dataset.ids, dataset.source, dataset.target, timeline.assign(dataset.time))


def _own_features(
    given: NodeFeatures, snapshots: int, hidden: Array, settings: Settings, warnings: list[str]
) -> _Features:
    visible = ~np.isin(np.arange(len(given.known)), hidden)
    if settings.reads_sparse_features:
        scaling = fit_sparse_scaling(given, visible)
        features, clipped = scale_sparse(scaling, given)
    else:
        dense = given.dense().last(snapshots)
        scaling = fit_scaling(dense, visible)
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
