"""The plain twin of the history kernels: a query's spikes, worked out from the whole list of events."""

import itertools
import math
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from spikeloom.graphs.events.recipe import LAGS, PARTNERS
from spikeloom.graphs.randomness import mix


def hashed(key, value):
    with np.errstate(over="ignore"):
        return int(mix.py_func(np.uint64(key), np.uint64(value)))


class PlainSet:
    def __init__(self, words):
        self.words, self.bits = words, set()

    def place(self, key):
        return (key >> 32) % self.words, key % 64

    def add(self, key):
        word, bit = self.place(key)
        others = sorted(other for place, other in self.bits if place == word)
        if len(others) == 16 and bit not in others:
            self.bits.remove((word, next((other for other in others if other > bit), others[0])))
        self.bits.add((word, bit))

    def cosine(self, other):
        sizes = len(self.bits) * len(other.bits)
        return sizes and max(len(self.bits & other.bits) - sizes / (64 * self.words), 0) / math.sqrt(sizes)


class PlainNode:
    def __init__(self):
        self.events = [], []  # sent, received
        self.partners = {}  # the latest last; each with its events by direction
        self.pair_values = {}
        self.met = 0
        self.means = defaultdict(int)
        self.peers, self.sessions = (PlainSet(32), PlainSet(32)), PlainSet(64)

    def add(self, direction, partner, time, rows, kept_from):
        is_new = partner not in self.partners
        self.met += is_new
        self.partners[partner] = self.partners.pop(partner, ([], []))
        if len(self.partners) > PARTNERS:
            del self.partners[next(iter(self.partners))]
        values = list(map(max, zip(*rows, strict=True)))
        event = SimpleNamespace(partner=partner, time=time, values=values, was_new=is_new, repeats=len(rows) - 1)
        if is_new:
            self.pair_values |= {(partner, either): [0] * len(values) for either in (0, 1)}
        self.partners[partner][direction].append(event)
        self.events[direction].append(event)
        for column, value in enumerate(values):
            if value or column < kept_from:
                self.pair_values[partner, direction][column] = value
            given = [row[column] for row in rows if row[column]]
            for _ in given:
                self.move_mean(direction, column, sum(given) * 256 // len(given))

    def add_outcome(self, direction, partner, time, values):
        for column, value in enumerate(values):
            if value:
                for event in self.events[direction]:
                    if (event.partner, event.time) == (partner, time):
                        event.values[column] = max(event.values[column], value)
                self.pair_values[partner, direction][column] = value
                self.move_mean(direction, column, value * 256)

    def move_mean(self, direction, column, value):
        mean, slowness = self.means[direction, column], min(int(math.log2(len(self.events[direction]))), 5)
        self.means[direction, column] = mean + (value - mean) // 2**slowness if mean else value

    def rank(self, partner):
        return list(self.partners)[::-1].index(partner) + 1 if partner in self.partners else 0

    def rate(self, direction, time, half_life):
        level, last = 0.0, time
        for when, count in [*((event.time, 1 + event.repeats) for event in self.events[direction]), (time, 0)]:
            level, last = level / (1 + abs(when - last) / half_life * 0.09) ** 8 + count, when
        return level

    def has_met(self, direction, partner, key):
        """Whether it remembers the partner, and whether its set has it."""
        is_in_set = self.peers[direction].place(key) in self.peers[direction].bits
        return bool(self.partners.get(partner, ([], []))[direction]), is_in_set


def plain_nodes(recipe, keys, events, now):
    """Apply all that is known before `now`: time by time, the events and then the outcomes, in the hashes' order."""
    entries, first = [], recipe.first_outcome
    for source, target, time, values, known in events:
        order, hidden = hashed(keys[source], keys[target]), [0] * (len(values) - first)
        entries.append((time, 0, order, time, source, target, values if known == time else values[:first] + hidden))
        if known > time:
            entries.append((known, 1, order, time, source, target, [0] * first + values[first:]))
    entries = [entry for entry in entries if entry[0] < now]
    if recipe.counts_repeats:
        entries.sort()
    else:
        entries = list({entry[:6]: entry for entry in reversed(entries)}.values())
        arrival = {event[:3]: place for place, event in reversed(list(enumerate(events)))}
        entries.sort(key=lambda entry: arrival[entry[4], entry[5], entry[0]])
    nodes = defaultdict(PlainNode)
    for (_, is_outcome, _, time, source, target), group in itertools.groupby(entries, lambda entry: entry[:6]):
        rows = [entry[6] for entry in group]
        if not is_outcome:
            nodes[target].sessions.add(hashed(keys[source], len(nodes[source].events[0]) // 32))
        for direction, (own, partner) in enumerate(((source, target), (target, source))):
            for row in rows if is_outcome else ():
                nodes[own].add_outcome(direction, partner, time, row)
            if not is_outcome:
                nodes[own].peers[direction].add(keys[partner])
                nodes[own].add(direction, partner, time, rows, first if recipe.counts_repeats else math.inf)
    return nodes


def size_bin(value, in_a_doubling, bins):
    mantissa, exponent = math.frexp(value)
    return min(in_a_doubling * (exponent - 1) + int((2 * mantissa - 1) * in_a_doubling), bins - 1)


def long_term_channels(recipe, keys, nodes, source, target, time):
    layout, ends = recipe.layout, (nodes[source], nodes[target])
    histories = list(itertools.product(ends, (0, 1)))
    latest = [event.partner for event in ends[0].events[0][::-1][:16]]
    sizes = [4 * own.rate(direction, time, life) for own, direction in histories for life in recipe.half_lives]
    firsts = [min((event.time for side in own.events for event in side), default=math.inf) for own in ends]
    sizes += [1 + (time - first) / recipe.half_lives[-1] for first in firsts]
    sizes.append((sum(math.sqrt(len(nodes[other].events[1])) for other in latest) / max(len(latest), 1)) ** 2)
    channels = [layout.rates + 24 * group + size_bin(size, 2, 24) for group, size in enumerate(sizes) if size >= 1]

    def likeness_bin(group, cosine):
        return [layout.likenesses + 40 * group + size_bin(1_024 * cosine, 4, 40)] * (1_024 * cosine >= 1)

    def likeness(count, members):
        alike = [members(ends[1]).cosine(members(nodes[other])) * (other != target) for other in latest[:count]]
        return sum(alike) / max(len(alike), 1)

    cosines = [sum(ends[0].peers[side].cosine(ends[1].peers[side ^ turn]) for side in (0, 1)) / 2 for turn in (0, 1)]
    cosines += [likeness(count, lambda own: own.sessions) for count in (1, 4)]
    cosines += [likeness(4, lambda own: own.peers[1]), likeness(16, lambda own: own.sessions)]
    for group, cosine in enumerate(cosines):
        channels += likeness_bin(group, cosine)
    for direction, (one, other) in enumerate(((source, target), (target, source))):
        remembered, in_sets = zip(
            nodes[one].has_met(0, other, keys[other]), nodes[other].has_met(1, one, keys[one]), strict=True
        )
        channels += [layout.acquaintances + direction] * (any(remembered) or all(in_sets))
    return [*(likeness_bin(6, likeness(lag + 1, lambda own: own.sessions)) for lag in LAGS[:0:-1]), channels]


def plain_spikes(recipe, keys, events, source, target, time, known):
    """For each step, the set of channels. `events` are tuples of the fields of `Events`."""
    nodes = plain_nodes(recipe, keys, events, time)
    ends = nodes[source], nodes[target]
    views = ends[0].partners.get(target, ([], [])), ends[1].partners.get(source, ([], []))[::-1]
    pair = max(views, key=lambda view: len(view[0]) + len(view[1]))
    owner = int(pair is not views[0])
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

    def add_repeats(step, history, event):
        if event.repeats and (step >= -2 or not recipe.half_lives):
            steps[step].add(layout.repeats + history * 24 + size_bin(event.repeats, 2, 24))

    for history in range(4):
        own = ends[history // 2]
        other = (target, source)[history // 2]
        earlier = own.events[history % 2][::-1]
        for back, lag in enumerate(lag for lag in LAGS if lag < len(earlier)):
            event = earlier[lag]
            add_age(-1 - back, history, event)
            add_values(-1 - back, history, event.values)
            add_repeats(-1 - back, history, event)
            relation = 1 if event.partner == other else 2 * (event.partner in nodes[other].partners)
            if mark := relation + 3 * event.was_new:
                steps[-1 - back].add(layout.marks + history * 5 + mark - 1)
        means = [own.means[history % 2, column] * ordered for column, ordered in enumerate(recipe.is_ordered)]
        add_values(-1, 6 + history, [(mean + 128) // 256 for mean in means])
    for direction, earlier in enumerate(pair):
        for back, event in enumerate(earlier[::-1][:4]):
            add_age(-1 - back, 4 + direction, event)
        if earlier:
            add_values(-1, 4 + direction, ends[owner].pair_values[(target, source)[owner], direction ^ owner])
            add_repeats(-1, 4 + direction, earlier[-1])
    add_values(-1, 10, known[: recipe.known_columns])

    tallies = []
    for end, (own, other) in enumerate(zip(ends, (target, source), strict=True)):
        new_partners = sum(event.was_new for event in own.events[end][-16:])
        tallies += [*map(len, own.events), own.met, own.rank(other), new_partners]
    for number, tally in enumerate([*tallies, *map(len, pair), ends[0].met * (source == target)]):
        if tally:
            steps[-1].add(layout.tallies + number * 24 + size_bin(tally, 2, 24))
    for number, column in enumerate(
        range(recipe.first_outcome, len(recipe.column_bins)) if recipe.counts_repeats else ()
    ):
        for history in range(4):
            if (above_least := ends[history // 2].means[history % 2, column] - 256) > 0:
                steps[-1].add(layout.outcome_rates + (4 * number + history) * 24 + size_bin(above_least, 2, 24))
    if recipe.half_lives:
        for step, channels in zip(steps, long_term_channels(recipe, keys, nodes, source, target, time), strict=True):
            step.update(channels)
    return steps
