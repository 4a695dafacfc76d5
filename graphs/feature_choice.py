"""Choosing, on the labelled nodes, which features a graph gets and how much of its past a network reads."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.label_block import MAX_CLASSES, LabelBlock
from spikeloom.graphs.past import FEWEST_STEPS, Past, choose_past
from spikeloom.graphs.probe import MIN_TO_DROP_BY, KnownClasses
from spikeloom.graphs.recipes import FeatureRecipe, RebuiltRecipe
from spikeloom.graphs.rolling.choice import choose_additions, choose_recipe
from spikeloom.graphs.rolling.recipe import RollingRecipe
from spikeloom.graphs.settings import REBUILT_FEATURES, ReadingSettings

STEPS_ON_LABELS = 2  # they are the same at each step, so more steps only make the firing rates finer
_MAX_CHANNELS_TO_ADD_TO = 256  # beyond, a copy for each snapshot is large


class FeatureChoice(NamedTuple):
    """The features that are computed for a graph, and the snapshots that they are computed for."""

    recipe: FeatureRecipe | None
    labels: LabelBlock | None
    past: Past


def choose_features(
    seen: EdgeHistory, coding: EdgeCoding, own: Any, steps: int, known: KnownClasses | None, settings: ReadingSettings
) -> FeatureChoice:
    """Choose what the settings leave open.

    Args:
        seen: The events that training may read.
        own: The user's features from the first of the `steps` on, if there are any.
        steps: The most that the settings allow.
    """
    has_events = len(seen.counts) > 0  # hiding the test nodes may have left none to fit blocks to
    is_rebuilt = (settings.features or settings.default_features) in REBUILT_FEATURES or not has_events
    recipe: FeatureRecipe | None = None
    if own is None and is_rebuilt:
        recipe = RebuiltRecipe.of(settings.features, settings.feature_size, settings.fading)
    past, labels, spread = Past(steps), None, None
    may_add = not settings.sparse_features and (own is None or not settings.only_own_features)
    may_shorten = False
    if known and has_events and not settings.sparse_features:
        own_rows = np.zeros((1, len(known.probed), 0), np.int8) if own is None else own[:steps, known.probed]
        block = LabelBlock.of(seen, len(known.weights), settings.label_levels, settings.splits_by_time)
        if may_add and settings.label_input == "auto" and len(known.weights) <= MAX_CLASSES:
            labels, spread = block, block.probed_rows(seen, known)
        may_shorten = _may_shorten(own, known, settings)
        if len(known.probed) >= MIN_TO_DROP_BY and seen.snapshots > FEWEST_STEPS:
            # With folds by arrival, a period's own labels would seem to add to them.
            shuffled = replace(block, by_arrival=False)
            last_rows = spread if spread is not None and not block.by_arrival else shuffled.probed_rows(seen, known)
            past = choose_past(seen, known, last_rows, own_rows)
            if not may_shorten or 2 * past.steps > steps:  # to save less than half is not worth the risk
                past = Past(steps, past.count_alike and steps > FEWEST_STEPS, past.count_alike and past.steps > steps)
        if may_add and (own is not None or is_rebuilt):
            adds_statistics = own is not None and own.shape[2] <= _MAX_CHANNELS_TO_ADD_TO
            added, reads_labels = choose_additions(seen, own_rows[-1], known, spread, adds_statistics)
            recipe, labels = recipe or added, labels if reads_labels else None
    if own is None and not is_rebuilt:
        recipe, reads_labels = choose_recipe(
            seen,
            coding,
            settings.feature_size,
            settings.fading,
            known,
            spread,
            settings.labels_may_suffice,
            past.count_alike,
        )
        labels = labels if reads_labels else None
        if recipe is None and may_shorten:
            past = Past(min(steps, STEPS_ON_LABELS))
    if isinstance(recipe, RollingRecipe):
        recipe = replace(recipe, is_aligned=settings.align_features)
    return FeatureChoice(recipe, labels, past)


def _may_shorten(own: Any, known: KnownClasses, settings: ReadingSettings) -> bool:
    """Whoever gives a window, or features for each snapshot, wants them read."""
    is_open = settings.recent_snapshots == "auto" and not settings.window and (own is None or len(own) == 1)
    return is_open and len(known.probed) >= MIN_TO_DROP_BY
