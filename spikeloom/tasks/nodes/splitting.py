"""Which nodes train, validate and test."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.splits import Split, stratified_split
from spikeloom.graphs.time_split import time_split
from spikeloom.graphs.windows import plan_window
from spikeloom.tasks.nodes.skew import is_skewed
from spikeloom.tasks.settings import TaskSettings


def split_nodes(dataset: Dataset, settings: TaskSettings) -> tuple[Split, list[str]]:
    """Split the labelled nodes, and return notes on how that was done."""
    if not dataset.classes:
        raise InputError(f"{dataset.origin}: no node has a label; give a table of them with --labels FILE")
    if len(dataset.classes) == 1:
        raise InputError(f"{dataset.origin}: every label is {dataset.classes[0]!r}; training needs two classes")
    if settings.splits_by_time:
        return _by_time(dataset, settings)
    if dataset.split is None or settings.sets_ratio:
        return _at_random(dataset, settings)
    shuffle = np.random.default_rng(settings.seed).permutation
    parts: list[Array] = [shuffle(nodes[dataset.labels[nodes] != UNLABELLED]) for nodes in dataset.split]
    if not all(map(len, parts)):
        raise InputError(f"{dataset.origin}: a part of its split has no labelled node; pass --train-ratio")
    return Split(*parts), [] if settings.split else ["the split is the data's own; --train-ratio would draw a new one"]


def _at_random(dataset: Dataset, settings: TaskSettings) -> tuple[Split, list[str]]:
    validation_ratio = settings.validation_ratio
    notes = []
    if settings.skewed_validation_ratio and not settings.sets_ratio and is_skewed(dataset, slice(None)):
        validation_ratio = settings.skewed_validation_ratio
        notes.append(f"{validation_ratio:.0%} of the labelled nodes validate, so that the rare classes have some there")
    try:
        return stratified_split(dataset.labels, settings.train_ratio, validation_ratio, settings.seed), notes
    except InputError as error:
        raise InputError(f"{dataset.origin}: {error}") from error


def _by_time(dataset: Dataset, settings: TaskSettings) -> tuple[Split, list[str]]:
    timeline, _, past = plan_window(dataset, settings)
    split = time_split(dataset, timeline, past, settings.validation_ratio / settings.train_ratio, settings.seed)
    share = np.mean(timeline.assign(dataset.time) < past)
    notes = [
        f"the split is by time: training reads the {share:.0%} of the events before {timeline.names()[past]}. The test "
        "nodes have their first event from then on, and are scored with all events"
    ]
    if left_out := int(np.sum(dataset.labels != UNLABELLED)) - sum(map(len, split)):
        notes.append(f"the split leaves out {counted(left_out, 'labelled node')} with no event")
    if dataset.split is not None:
        notes.append("the data's own split is not used")
    return split, notes
