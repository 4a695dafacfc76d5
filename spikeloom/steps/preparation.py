"""From a dataset to what a run trains on and keeps: graph, features and split."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.memory import available_bytes
from spikeloom.base.progress import log
from spikeloom.base.settings import Settings, diffusion_fading
from spikeloom.base.storage import StoredFile
from spikeloom.graphs.cache import cached_features
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.diffusion import anchor_features
from spikeloom.graphs.features import FEATURE_UNIT, FeatureScaling, fit_scaling, with_blank_rows
from spikeloom.graphs.inspection import describe
from spikeloom.graphs.propagation import Propagation
from spikeloom.graphs.snapshots import Timeline, plan_timeline, whole_timeline
from spikeloom.graphs.sparse_features import fit_sparse_scaling, scale_sparse
from spikeloom.graphs.splits import Split, stratified_split
from spikeloom.graphs.store import TemporalGraph, edgeless_graph, require_graph_memory
from spikeloom.reporting.units import size_text
from spikeloom.sim.host import Source

_CLIPPED_SHARE_WORTH_A_WARNING = 0.005
_SILENT_SHARE_WORTH_A_WARNING = 0.1


@dataclass(frozen=True)
class Prepared:
    """`seen` is what training may read. It is `whole` itself unless the split is inductive.

    If there is a teacher, `lessons` holds the class to learn for each node, or UNLABELLED.
    """

    whole: Source
    seen: Source
    split: Split
    timeline: Timeline
    scaling: FeatureScaling | None
    description: dict[str, Any]
    features_file: StoredFile | None
    lessons: Array | None


def prepare(dataset: Dataset, settings: Settings, spill: Path | None = None) -> Prepared:
    """Large computed features are built in the folder `spill`, from which a run can take their file."""
    require_graph_memory(len(dataset.ids), len(dataset.source))
    timeline = plan_timeline(dataset, settings)
    description = describe(dataset, timeline)
    split = _split(dataset, settings, description)
    log.info("Read %s", size_text(description))
    graph = _graph(dataset, timeline, settings)
    hidden = split.test if settings.inductive else split.test[:0]
    seen_graph = graph.without(hidden) if settings.inductive else graph

    scaling = file = None
    if dataset.features:
        visible = ~np.isin(np.arange(len(dataset.ids)), hidden)
        if settings.model == "gsat":
            scaling = fit_sparse_scaling(dataset.features, visible)
            features, clipped = scale_sparse(scaling, dataset.features)
        else:
            dense = dataset.features.dense().last(len(timeline))
            scaling = fit_scaling(dense, visible)
            features, clipped = scaling.apply(dense)
        seen_features = features
        if clipped > _CLIPPED_SHARE_WORTH_A_WARNING:
            description["warnings"].append(
                f"{clipped:.1%} of the feature values lie beyond four standard deviations and were clipped; "
                "take logarithms of heavy-tailed columns"
            )
    else:
        method = "deepwalk" if settings.features == "deepwalk" else "diffusion"
        fading, history = diffusion_fading(settings.model_dump()), seen_graph
        if timeline.joined:  # features still know how old the early events are, and how often they came
            history = _graph(dataset, whole_timeline(dataset, settings), settings).without(hidden)
        seen_features, file = cached_features(method, history, settings.feature_size, spill, fading, timeline.joined)
        features = seen_features
        description["features"] = f"{settings.feature_size} dimensions, by {method} on each snapshot"
        if settings.inductive:
            features, file = with_blank_rows(seen_features, len(dataset.ids)), None
            anchor_features(graph, features, fading)
        if settings.model == "gsat":
            features, seen_features = (scipy.sparse.csr_matrix(values[0]) for values in (features, seen_features))
            file = None
    if isinstance(features, np.memmap) and features.nbytes > available_bytes():
        description["warnings"].append(
            f"the features take {features.nbytes / 1e9:,.1f} GB, more than the free memory, so the run will be slow"
        )
    if settings.input_threshold:
        description["warnings"] += _silence_warnings(features[-1], settings.input_threshold)
    for warning in description["warnings"]:
        log.warning("Warning: %s", warning)
    description["split"] = {name: len(nodes) for name, nodes in split._asdict().items()}
    whole = Source(graph, features)
    seen = Source(seen_graph, seen_features) if settings.inductive else whole
    lessons = None
    if settings.teacher == "propagation":
        lessons = Propagation(dataset, whole_timeline(dataset, settings).assign(dataset.time), hidden).teach(split)
        checked = split.validation[lessons[split.validation] != UNLABELLED]
        description["teacher"] = {
            "nodes": int(np.count_nonzero(lessons != UNLABELLED)) - len(split.train),
            "validation_nodes": len(checked),
            "right": int(np.count_nonzero(lessons[checked] == dataset.labels[checked])),
        }
    return Prepared(whole, seen, split, timeline, scaling, description, file, lessons)


def _silence_warnings(features: Array, threshold: float) -> list[str]:
    largest = np.maximum(features.max(1), -features.min(1))
    is_silent = largest[largest > 0] < threshold * FEATURE_UNIT
    share = int(is_silent.sum()) / max(len(is_silent), 1)
    warning = f"{share:.0%} of the nodes have no feature large enough to send a spike; lower --input-threshold"
    return [warning] if share > _SILENT_SHARE_WORTH_A_WARNING else []


def _graph(dataset: Dataset, timeline: Timeline, settings: Settings) -> TemporalGraph:
    empty = edgeless_graph(dataset.ids, len(timeline), settings.window, settings.directed)
    return empty.with_events(dataset.ids, dataset.source, dataset.target, timeline.assign(dataset.time))


def _split(dataset: Dataset, settings: Settings, description: dict[str, Any]) -> Split:
    if not dataset.classes:
        raise InputError(f"{dataset.origin}: no node has a label; give a table of them with --labels FILE")
    if len(dataset.classes) == 1:
        raise InputError(f"{dataset.origin}: every label is {dataset.classes[0]!r}; training needs two classes")
    if dataset.split is None or settings.sets_ratio:
        try:
            return stratified_split(dataset.labels, settings.train_ratio, settings.validation_ratio, settings.seed)
        except InputError as error:
            raise InputError(f"{dataset.origin}: {error}") from error
    description["notes"].append("the split is the data's own; --train-ratio would draw a new one")
    shuffle = np.random.default_rng(settings.seed).permutation
    parts: list[Array] = [shuffle(nodes[dataset.labels[nodes] != UNLABELLED]) for nodes in dataset.split]
    if not all(map(len, parts)):
        raise InputError(f"{dataset.origin}: a part of its split has no labelled node; pass --train-ratio")
    return Split(*parts)
