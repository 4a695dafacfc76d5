"""The plain twin of the history kernels: a query's spikes, worked out from the whole list of events."""

import math
from collections import defaultdict
from types import SimpleNamespace

from spikeloom.graphs.events.recipe import LAGS, PARTNERS


class PlainNode:
    def __init__(self):
        self.events = [], []  # sent, received
        self.partners = {}  # the latest last; each with its events by direction
        self.met = 0
        self.means = defaultdict(int)

    def add(self, direction, partner, time, values):
        is_new = partner not in self.partners
        self.met += is_new
        self.partners[partner] = self.partners.pop(partner, ([], []))
        if len(self.partners) > PARTNERS:
            del self.partners[next(iter(self.partners))]
        event = SimpleNamespace(partner=partner, time=time, values=values, was_new=is_new)
        self.partners[partner][direction].append(event)
        self.events[direction].append(event)
        slowness = min(int(math.log2(len(self.events[direction]))), 5)
        for column, value in enumerate(values):
            mean = self.means[direction, column]
            if value:
                self.means[direction, column] = mean + (value * 256 - mean) // 2**slowness if mean else value * 256

    def rank(self, partner):
        return list(self.partners)[::-1].index(partner) + 1 if partner in self.partners else 0


def plain_spikes(recipe, events, source, target, time, known):
    """For each step, the set of channels. `events` are tuples of source, target, time and values."""
    nodes = defaultdict(PlainNode)
    seen = set()
    for event in events:
        if event[2] < time and event[:3] not in seen:
            seen.add(event[:3])
            nodes[event[0]].add(0, event[1], *event[2:])
            nodes[event[1]].add(1, event[0], *event[2:])
    ends = nodes[source], nodes[target]
    views = ends[0].partners.get(target, ([], [])), ends[1].partners.get(source, ([], []))[::-1]
    pair = max(views, key=lambda view: len(view[0]) + len(view[1]))
    layout = recipe.layout
    steps = [set() for _ in LAGS]

    def add_age(step, history, event):
        mantissa, exponent = math.frexp(time - event.time)
        quarters = (exponent + 1_022) * 4 + int(mantissa * 8) - 4
        steps[step].add(history * recipe.age_bins + min(max(recipe.oldest_age - quarters, 0), recipe.age_bins - 1))

    def add_values(step, group, values):
        for column, value in enumerate(values):
            if value:
                steps[step].add(layout.columns[column] + group * recipe.column_bins[column] + value - 1)

    for history in range(4):
        own = ends[history // 2]
        other = (target, source)[history // 2]
        earlier = own.events[history % 2][::-1]
        for back, lag in enumerate(lag for lag in LAGS if lag < len(earlier)):
            event = earlier[lag]
            add_age(-1 - back, history, event)
            add_values(-1 - back, history, event.values)
            relation = 1 if event.partner == other else 2 * (event.partner in nodes[other].partners)
            if mark := relation + 3 * event.was_new:
                steps[-1 - back].add(layout.marks + history * 5 + mark - 1)
        means = [own.means[history % 2, column] * ordered for column, ordered in enumerate(recipe.is_ordered)]
        add_values(-1, 6 + history, [(mean + 128) // 256 for mean in means])
    for direction, earlier in enumerate(pair):
        for back, event in enumerate(earlier[::-1][:4]):
            add_age(-1 - back, 4 + direction, event)
        add_values(-1, 4 + direction, earlier[-1].values if earlier else ())
    add_values(-1, 10, known[: recipe.known_columns])

    tallies = []
    for end, (own, other) in enumerate(zip(ends, (target, source), strict=True)):
        new_partners = sum(event.was_new for event in own.events[end][-16:])
        tallies += [*map(len, own.events), own.met, own.rank(other), new_partners]
    for number, tally in enumerate([*tallies, *map(len, pair), ends[0].met * (source == target)]):
        if tally:
            mantissa, exponent = math.frexp(tally)
            steps[-1].add(layout.tallies + number * 24 + min(2 * (exponent - 1) + (mantissa >= 0.75), 23))
    return steps
