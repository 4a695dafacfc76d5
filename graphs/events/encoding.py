"""Encoding a query as input spikes, from the histories of its two nodes.

A query's two ends are its source and its target, and a node's partners are the neighbours that it met most recently.
Each spike marks one bin: of an event's age, of a flag about its partner (a mark), of a count (a tally), or of a value.
"""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.backlog import Backlog
from spikeloom.graphs.events.bins import FOR_A_BIN, NO_SPIKE, add, add_if, add_tally
from spikeloom.graphs.events.long_term import long_term_operations, long_term_spikes
from spikeloom.graphs.events.memory import MEAN_BITS, NODE_ROW, RECEIVED, SENT, Row, find_partner, ring_place
from spikeloom.graphs.events.recipe import (
    AGE_SHIFT,
    HISTORIES,
    LAGS,
    MARKS,
    NODE_EVENTS,
    NODE_HISTORIES,
    NODE_MATCHES,
    OWN_VALUE,
    PAIR_EVENTS,
    PARTNERS,
    TALLIES,
    ChannelLayout,
    HistoryRecipe,
)
from spikeloom.kernels.compiling import as_int, routine, subroutine
from spikeloom.kernels.lanes import LANES, convert, store_clipped

_FOR_A_WEIGHT = 4  # to standardise a number of a vector, and to weigh it
_LAGS_WITH_REPEATS = 2  # earlier ones show in the fading counts, where there are any
_IS_OTHER_END, _IS_KNOWN_TO_OTHER_END, _WAS_NEW = 1, 2, 3


def encoding_operations(recipe: HistoryRecipe) -> int:
    """Return an upper bound on the operations that encode one query.

    A search among a node's partners is a comparison with each.
    """
    searches = NODE_HISTORIES * recipe.steps + 4
    return searches * PARTNERS + FOR_A_BIN * _max_spikes(recipe) + long_term_operations(recipe)


def storing_operations(recipe: HistoryRecipe) -> int:
    """Return an upper bound on the operations that store one event.

    Each end makes three searches and copies its history, at one operation for each 64-bit word.
    """
    writes = _FOR_A_WEIGHT * recipe.projection_weights + 20 + 8 * len(recipe.column_bins) + 60 * bool(recipe.half_lives)
    return 2 * (3 * PARTNERS + NODE_ROW.itemsize // 8 + writes)


def _max_spikes(recipe: HistoryRecipe) -> int:
    columns = len(recipe.column_bins)
    node_spikes = NODE_HISTORIES * recipe.steps * (2 + columns)
    repeats = (NODE_HISTORIES * (recipe.steps + recipe.outcomes) + 2) * recipe.counts_repeats
    return node_spikes + repeats + 2 * PAIR_EVENTS + TALLIES + columns * (NODE_HISTORIES + 3) + recipe.node_spikes


@routine
def encode(log: Backlog, rows: tuple[int, int], time: float, known: Array, layout: Any, out: Array) -> None:
    """Fill `out`, `[steps, most spikes]`, with each step's channels and then `NO_SPIKE`.

    Args:
        rows: Those of the source and of the target.
        known: The bins of the query's own attributes.
    """
    nodes, keys = log.rows, log.keys
    ends = nodes[rows[0]], nodes[rows[1]]
    places = find_partner(ends[0], rows[1]), find_partner(ends[1], rows[0])
    # Either end may have forgotten the other at some time, so the pair's history is that of the end that has more.
    owner = int(_pair_events(ends[1], places[1]) > _pair_events(ends[0], places[0]))
    for step in range(len(out)):
        spikes = out[step]
        for at in range(0, len(spikes), LANES):
            store_clipped(spikes, (at,), convert(NO_SPIKE, np.int16))
        back = len(out) - 1 - step
        count = 0
        for end in range(2):
            count = _node_spikes(ends[end], end, ends[1 - end], rows[1 - end], LAGS[back], time, layout, spikes, count)
        if places[owner] < PARTNERS and back < PAIR_EVENTS:
            count = _pair_spikes(ends[owner], places[owner], owner, back, time, layout, spikes, count)
        if not back:
            count = _tally_spikes(ends, places, owner, rows[0] == rows[1], layout, spikes, count)
            count = _summary_spikes(ends, known, layout, spikes, count)
            count = _attribute_spikes(log.attributes, rows, ends[0], layout, spikes, count)
            if len(layout.half_lives):
                count = long_term_spikes(nodes, keys, rows, time, layout, out, count)


@subroutine
def _node_spikes(
    row: Row, end: int, other: Row, other_row: int, lag: int, time: float, layout: Any, spikes: Array, count: int
) -> int:
    """Append the spikes of one node's history.

    Like the functions below, it adds to the `count` spikes so far, and returns their new number.
    """
    for direction in SENT, RECEIVED:
        if lag >= row.events[direction]:
            continue
        history = 2 * end + direction
        at = ring_place(row, direction, lag)
        count = add(_age_channel(history, time - row.time[direction, at], layout), spikes, count)
        partner = row.partner[direction, at]
        mark = _IS_KNOWN_TO_OTHER_END * (find_partner(other, partner) < PARTNERS)
        mark = (_IS_OTHER_END if partner == other_row else mark) + _WAS_NEW * row.was_new[direction, at]
        count = add_if(mark > 0, layout.marks + history * MARKS + mark - 1, spikes, count)
        if lag < _LAGS_WITH_REPEATS or not len(layout.half_lives):
            count = add_tally(layout.repeats, history, row.repeats[direction, at], spikes, count)
        for column in range(len(layout.columns)):
            count = _add_value(column, history, row.values[direction, at, column], layout, spikes, count)
    return count


@subroutine
def _pair_spikes(row: Row, place: int, end: int, lag: int, time: float, layout: Any, spikes: Array, count: int) -> int:
    for direction in SENT, RECEIVED:
        events = row.pair_events[place, direction]
        if lag >= events:
            continue
        history = NODE_HISTORIES + (direction ^ end)
        age = time - row.pair_time[place, direction, (events - 1 - lag) % PAIR_EVENTS]
        count = add(_age_channel(history, age, layout), spikes, count)
        if not lag:
            count = add_tally(layout.repeats, history, row.pair_repeats[place, direction], spikes, count)
            for column in range(len(layout.columns)):
                count = _add_value(column, history, row.pair_values[place, direction, column], layout, spikes, count)
    return count


@subroutine
def _tally_spikes(
    ends: tuple[Row, Row], places: tuple[int, int], owner: int, is_loop: bool, layout: Any, spikes: Array, count: int
) -> int:
    """Append the spikes of the counts.

    For each end: its events by direction, its partners, and how recently it met the other. Then the pair's.
    """
    for end in range(2):
        row = ends[end]
        recency = _recency_rank(row, places[end])
        tallies = row.events[SENT], row.events[RECEIVED], row.met, recency, _new_partners(row, end)
        for number in range(len(tallies)):
            count = _add_tally(end * len(tallies) + number, tallies[number], layout, spikes, count)
    if places[owner] < PARTNERS:
        for direction in SENT, RECEIVED:
            events = ends[owner].pair_events[places[owner], direction]
            count = _add_tally(TALLIES - 3 + (direction ^ owner), events, layout, spikes, count)
    return _add_tally(TALLIES - 1, ends[0].met if is_loop else 0, layout, spikes, count)


@subroutine
def _summary_spikes(ends: tuple[Row, Row], known: Array, layout: Any, spikes: Array, count: int) -> int:
    """Append the spikes of each node history's mean of each column of numbers, and the query's own attributes."""
    for column in range(len(layout.columns)):
        for history in range(NODE_HISTORIES if layout.is_ordered[column] else 0):
            mean = ends[history >> 1].means[history & 1, column]
            nearest_bin = (mean + (1 << MEAN_BITS - 1)) >> MEAN_BITS
            count = _add_value(column, HISTORIES + history, nearest_bin, layout, spikes, count)
        for history in range(NODE_HISTORIES if layout.counts_repeats and column >= layout.first_outcome else 0):
            # The bin of a mean hides how often a rare outcome came.
            above_least = ends[history >> 1].means[history & 1, column] - (1 << MEAN_BITS)
            group = (column - layout.first_outcome) * NODE_HISTORIES + history
            count = add_tally(layout.outcome_rates, group, above_least, spikes, count)
        if column < layout.known_columns:
            count = _add_value(column, OWN_VALUE, known[column], layout, spikes, count)
    return count


@subroutine
def _attribute_spikes(
    attributes: Array, rows: tuple[int, int], source: Row, layout: Any, spikes: Array, count: int
) -> int:
    """Append the bins of the two ends' own attributes, and where the target's match."""
    others = rows[0], np.int64(source.partner[SENT, ring_place(source, SENT, as_int(0))])
    for column in range(len(layout.node_columns)):
        first, bins = layout.node_columns[column], layout.node_bins[column]
        for end in range(2):
            if attributes[rows[end], column]:
                count = add(first + end * bins + attributes[rows[end], column] - 1, spikes, count)
        for match in range(NODE_MATCHES if attributes[rows[1], column] else 0):
            if attributes[others[match], column] == attributes[rows[1], column]:
                count = add(first + 2 * bins + match, spikes, count)
    return count


@subroutine
def _pair_events(row: Row, place: int) -> int:
    return int(row.pair_events[place, SENT] + row.pair_events[place, RECEIVED]) if place < PARTNERS else 0


@subroutine
def _recency_rank(row: Row, place: int) -> int:
    """Return 1 for the latest partner, and 0 for none."""
    rank = 0
    if place < PARTNERS:
        for other in range(PARTNERS):
            rank += row.last_met[other] >= row.last_met[place]
    return rank


@subroutine
def _new_partners(row: Row, direction: int) -> int:
    """Count the new partners among the events in the node's ring buffer."""
    total = 0
    for at in range(NODE_EVENTS):
        total += row.was_new[direction, at]
    return total


@subroutine
def _age_channel(history: int, age: float, layout: ChannelLayout) -> int:
    younger = layout.oldest_age - (np.float64(age).view(np.int64) >> AGE_SHIFT)
    return history * layout.age_bins + min(max(int(younger), 0), layout.age_bins - 1)


@subroutine
def _add_tally(tally: int, value: int, layout: ChannelLayout, spikes: Array, count: int) -> int:
    return add_tally(layout.tallies, tally, value, spikes, count)


@subroutine
def _add_value(column: int, group: int, value: int, layout: ChannelLayout, spikes: Array, count: int) -> int:
    if not value:
        return count
    return add(layout.columns[column] + group * layout.column_bins[column] + int(value) - 1, spikes, count)
