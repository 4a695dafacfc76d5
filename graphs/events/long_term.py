"""The spikes of what outlasts the latest events: how busy and how old a query's ends are, and how alike.

A target that was chosen together with the source's latest ones is likely, even if the two have never met.
"""

import math
from typing import Any

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.bins import FOR_A_BIN, NO_SPIKE, add, add_fine, add_tally
from spikeloom.graphs.events.memory import RECEIVED, SENT, has_sent, rate, ring_place
from spikeloom.graphs.events.recipe import (
    LAGS,
    LONG_TERM_SPIKES,
    NODE_EVENTS,
    NODE_HISTORIES,
    PARTNERS,
    RATE_GROUPS,
    RATES,
    HistoryRecipe,
)
from spikeloom.graphs.events.similarity import PEER_WORDS, SESSION_WORDS, cosine
from spikeloom.kernels.compiling import routine, subroutine

FEW_TARGETS = 4
LIKENESS_UNIT = 1_024  # a cosine of 1 is in the last bin
RATE_UNIT = 4
_FOR_A_COSINE, _FOR_A_RATE = 8, 8


def long_term_operations(recipe: HistoryRecipe) -> int:
    """Return an upper bound on their operations. Two sets take an AND and a count for each of their 64-bit words."""
    if not recipe.half_lives:
        return 0
    sessions = NODE_EVENTS * (2 * SESSION_WORDS + _FOR_A_COSINE)
    peers = (FEW_TARGETS + NODE_HISTORIES) * (2 * PEER_WORDS + _FOR_A_COSINE)
    return sessions + peers + 4 * PARTNERS + _FOR_A_RATE * RATE_GROUPS + FOR_A_BIN * (LONG_TERM_SPIKES + recipe.steps)


@routine
def long_term_spikes(
    nodes: Array, keys: Array, rows: tuple[int, int], time: float, layout: Any, out: Array, count: int
) -> int:
    """Append the spikes to the last step's `count`, and return their new number. Each earlier step gets one too."""
    spikes = out[len(out) - 1]
    for end in range(2):
        row = nodes[rows[end]]
        for direction in SENT, RECEIVED:
            history = 2 * end + direction
            for scale in range(RATES):
                level = RATE_UNIT * rate(row, direction, scale, time, layout.half_lives)
                count = add_tally(layout.rates, history * RATES + scale, level, spikes, count)
        if row.met:
            count = add_tally(layout.lives, end, 1 + (time - row.first_time) / layout.half_lives[-1], spikes, count)
    source, target = nodes[rows[0]], nodes[rows[1]]
    for direction in SENT, RECEIVED:
        if has_sent(nodes, keys, rows[direction], rows[1 - direction]):
            count = add(layout.acquaintances + direction, spikes, count)
    count = _common_peer_spikes(source, target, layout, spikes, count)
    return _taste_spikes(nodes, rows, layout, out, count)


@subroutine
def _common_peer_spikes(source: Any, target: Any, layout: Any, spikes: Array, count: int) -> int:
    """Append how many peers the ends share: in the same direction, and as a path from one to the other."""
    for is_path in range(2):
        total = 0.0
        for direction in SENT, RECEIVED:
            total += cosine(source.peers[direction], target.peers[direction ^ is_path])
        count = add_fine(layout.likenesses, is_path, total * (LIKENESS_UNIT / 2), spikes, count)
    return count


@subroutine
def _taste_spikes(nodes: Array, rows: tuple[int, int], layout: Any, out: Array, count: int) -> int:
    """Append how like the source's latest targets this one is, and how popular those are.

    One step's neurons cannot rank thousands of targets, so each step gets the likeness back to its own event.
    """
    spikes, back = out[len(out) - 1], 1
    source, target = nodes[rows[0]], nodes[rows[1]]
    latest = min(source.events[SENT], NODE_EVENTS)
    by_sessions = by_sources = popularity = 0.0
    for lag in range(latest):
        partner = source.partner[SENT, ring_place(source, SENT, lag)]
        other = nodes[partner]
        popularity += math.sqrt(other.events[RECEIVED])
        if partner != rows[1]:
            by_sessions += LIKENESS_UNIT * cosine(target.sessions, other.sessions)
            if lag < FEW_TARGETS:
                by_sources += LIKENESS_UNIT * cosine(target.peers[RECEIVED], other.peers[RECEIVED])
        if not lag:
            count = add_fine(layout.likenesses, 2, by_sessions, spikes, count)
        if lag + 1 == min(latest, FEW_TARGETS):
            count = add_fine(layout.likenesses, 3, by_sessions / (lag + 1), spikes, count)
            count = add_fine(layout.likenesses, 4, by_sources / (lag + 1), spikes, count)
        while back < len(out) and lag + 1 == min(latest, LAGS[back] + 1):
            earlier, free = out[len(out) - 1 - back], 0
            while earlier[free] != NO_SPIKE:
                free += 1
            add_fine(layout.likenesses, 6, by_sessions / (lag + 1), earlier, free)
            back += 1
    if not latest:
        return count
    count = add_fine(layout.likenesses, 5, by_sessions / latest, spikes, count)
    return add_tally(layout.lives, 2, (popularity / latest) * (popularity / latest), spikes, count)
