"""Dividing the labelled nodes into training, validation and test nodes."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import SMALLEST_CLASS, UNLABELLED


class Split(NamedTuple):
    """The indices of the training, validation and test examples.

    Their order is random, so the first few are a fair sample.
    """

    train: Array
    validation: Array
    test: Array

    @property
    def known(self) -> Array:
        """The examples whose labels may be read."""
        return np.concatenate([self.train, self.validation])


def stratified_split(labels: Array, train_ratio: float, validation_ratio: float, seed: int) -> Split:
    """Split the labelled nodes at random, class by class.

    Both ratios are shares of the labelled nodes, and `train_ratio` includes the validation nodes.

    A class too small to appear in all three parts goes to training whole.
    """
    from sklearn.model_selection import train_test_split  # it takes over a second to load

    labelled = np.flatnonzero(labels != UNLABELLED)
    is_rare = np.bincount(labels[labelled])[labels[labelled]] < SMALLEST_CLASS
    common = labelled[~is_rare]
    if not len(common):
        raise InputError(f"no class has {SMALLEST_CLASS} labelled nodes, so they cannot be split")
    classes = len(np.unique(labels[common]))
    seen_count = np.clip(round(train_ratio * len(common)), 2 * classes, len(common) - classes)
    seen, test = train_test_split(common, train_size=seen_count, stratify=labels[common], random_state=seed)

    # A lopsided ratio can leave a class one node here, which only training can use.
    is_alone = np.bincount(labels[seen])[labels[seen]] < 2
    divisible = seen[~is_alone]
    classes = len(np.unique(labels[divisible]))
    held_out = np.clip(round(validation_ratio * len(common)), classes, len(divisible) - classes)
    train, validation = train_test_split(divisible, test_size=held_out, stratify=labels[divisible], random_state=seed)
    return Split(np.concatenate([train, seen[is_alone], labelled[is_rare]]), validation, test)


def held_out(train: Array, labels: Array, share: float, seed: int) -> Array:
    """Hold out the same share of each class, whatever the order of the rows."""
    shuffled = np.random.default_rng(seed).permutation(np.sort(train))
    held = [shuffled[:0]]
    for label in np.setdiff1d(labels[train], [UNLABELLED]):
        members = shuffled[labels[shuffled] == label]
        if len(members) > 1:
            held.append(members[: np.clip(round(share * len(members)), 1, len(members) - 1)])
    return np.concatenate(held)


def folds(examples: Array, count: int) -> list[tuple[Array, Array]]:
    """Deal the examples into folds for cross-validation. Return each fold's other examples, and its own."""
    places = np.random.default_rng(0).permutation(len(examples)) % count
    return [(examples[places != fold], examples[places == fold]) for fold in range(min(count, len(examples)))]
