"""Class weights, and the score that picks the epoch. Both have other defaults where one class dwarfs the rest."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import examples, loose_spelling
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.tasks.settings import TaskSettings

_SKEWED_SHARE = 0.75
_RANKING_METRICS = "auc", "average_precision"


class Emphasis(NamedTuple):
    """Class weights, which average 1 over the training nodes; the metric; and a note on what was chosen unasked."""

    weights: Array
    metric: str
    note: str | None


def is_skewed(dataset: Dataset, nodes: Array | slice) -> bool:
    labels = dataset.labels[nodes]
    sizes = np.bincount(labels[labels != UNLABELLED])
    return bool(sizes.max() >= _SKEWED_SHARE * sizes.sum())


def choose_emphasis(dataset: Dataset, train: Array, settings: TaskSettings) -> Emphasis:
    """Choose the class weights and the metric. Only the training nodes decide."""
    sizes = np.bincount(dataset.labels[train], minlength=len(dataset.classes))
    has_two = len(dataset.classes) == 2
    if settings.metric in _RANKING_METRICS and not has_two:
        raise InputError(f"--metric {settings.metric} needs two classes, and there are {len(dataset.classes)}")
    rule = settings.class_weights
    metric = settings.metric
    chosen = []
    if is_skewed(dataset, train):
        if rule is None:
            rule = "balanced"
            chosen.append("--class-weights balanced")
        if metric is None:
            metric = "auc" if has_two else "macro_f1"
            chosen.append(f"--metric {metric}")
    note = None
    if chosen:
        largest = f"the class {dataset.classes[sizes.argmax()]!r} has {sizes.max() / sizes.sum():.0%} of the labels"
        note = f"{largest} that train, so the run takes {' and '.join(chosen)}"
    weights = _weights(rule or "none", dataset.classes, sizes)
    return Emphasis(weights / np.average(weights, weights=sizes), metric or "micro_f1", note)


def _weights(rule: str | dict[str, float], classes: tuple[str, ...], sizes: Array) -> Array:
    weights = np.ones(len(classes))
    if rule == "balanced":
        weights /= np.maximum(sizes, 1)
    if isinstance(rule, dict):
        places = {loose_spelling(name): place for place, name in enumerate(classes)}
        for name, weight in rule.items():
            if loose_spelling(name) not in places:
                raise InputError(f"--class-weights names {name!r}, which is no class; they are {examples(classes)}")
            weights[places[loose_spelling(name)]] = weight
    return weights
