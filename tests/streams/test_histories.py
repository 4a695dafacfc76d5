import numpy as np
import pytest

from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.memory import NODE_ROW
from spikeloom.graphs.events.past import Occurrences
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.graphs.randomness import node_keys
from tests.streams.plain_histories import plain_spikes

COLUMNS = {"column_bins": (5, 3, 2), "is_ordered": (True, False, True), "known_columns": 1, "first_outcome": 1}
COLUMNS |= {"counts_repeats": True, "is_long_term": True}


def keys_of(nodes):
    return node_keys([f"n{node}" for node in range(nodes)])


def random_events(seed, count, nodes, moments):
    """A few nodes have more partners than they can remember. There are ties, repeats, loops and negative times.

    Outcomes are known at once, later, or never.
    """
    random = np.random.default_rng(seed)
    source, target = (random.random((2, count)) ** [[4], [1.5]] * nodes).astype(np.int32)
    times = np.sort(random.choice(random.exponential(5, moments).cumsum() ** 2 - 900, count))
    known = np.maximum(times, random.choice([*times[:: max(count // 40, 1)], -np.inf, np.inf], count))
    return Events(source, target, times, random.integers((6, 4, 3), size=(count, 3)).astype(np.uint8), known)


@pytest.mark.parametrize(("counts_repeats", "is_long_term"), [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize(("nodes", "moments"), [(90, 400), (6, 60), (60, 150)])
def test_the_kernel_gives_the_spikes_of_its_plain_twin(nodes, moments, counts_repeats, is_long_term):
    events = random_events(nodes, 700, nodes, moments)
    if not counts_repeats:
        events = events._replace(known=events.time)
    recipe = HistoryRecipe.fit(
        events.time[:300], **COLUMNS | {"counts_repeats": counts_repeats, "is_long_term": is_long_term}
    )
    found = Histories(recipe, keys_of(nodes)).advance(events, events)
    listed = list(zip(*(field.tolist() for field in events), strict=True))
    for query in range(0, events.size, 14):
        expected = plain_spikes(recipe, keys_of(nodes).tolist(), listed, *listed[query][:4])
        assert [sorted(step[step >= 0]) for step in found[query]] == list(map(sorted, expected))
    assert found.max() < recipe.channels


@pytest.mark.parametrize("seed", range(5))
def test_the_order_within_a_time_changes_no_spike(seed):
    events = random_events(seed, 1_500, 120, 8)
    recipe = HistoryRecipe.fit(events.time, **COLUMNS)
    shuffled = events.take(np.lexsort((np.random.default_rng(seed).random(events.size), events.time)))
    expected = Histories(recipe, keys_of(120)).advance(events, events)
    np.testing.assert_array_equal(Histories(recipe, keys_of(120)).advance(shuffled, events), expected)


def test_a_query_does_not_see_events_of_its_own_time_whatever_was_asked_in_between():
    """One node meets more partners at one time than it can remember, which pushes the earlier ones out."""
    events = random_events(0, 900, 120, 6)
    recipe = HistoryRecipe.fit(events.time, **COLUMNS)
    expected = Histories(recipe, keys_of(120)).advance(events, events)
    histories = Histories(recipe, keys_of(120))
    for place in range(events.size):
        one = events.take(slice(place, place + 1))
        histories.advance(one, histories.nothing)
        if place % 7 == 0:
            histories.advance(histories.nothing, one._replace(time=one.time + place * 5))
        if place % 100 == 50:
            arrays = histories.arrays()
            histories = Histories.from_arrays(recipe, keys_of(len(arrays["rows"]) // NODE_ROW.itemsize - 1), arrays)
            histories.add_nodes(keys_of(place))
        np.testing.assert_array_equal(histories.advance(histories.nothing, one)[0], expected[place])


def test_the_state_does_not_grow_with_the_events():
    recipe = HistoryRecipe.fit(np.arange(9.0), **COLUMNS)
    for count in 1_000, 50_000:
        histories, events = Histories(recipe, keys_of(20)), random_events(1, count, 20, count)
        histories.advance(events._replace(known=events.time), histories.nothing)
        assert sum(array.nbytes for array in histories.arrays().values()) < 21 * 8_000


@pytest.mark.parametrize("inclusive", [False, True])
def test_occurrences_agree_with_a_search_through_all_events(inclusive):
    random = np.random.default_rng(0)
    keys, times = random.integers(3, 12, (2, 60))
    asked_keys, asked_times = random.integers(15, size=(2, 400))
    expected = [
        max(times[(keys == key) & (times < time + inclusive)], default=-np.inf)
        for key, time in zip(asked_keys, asked_times, strict=True)
    ]
    assert Occurrences(keys, times).latest(asked_keys, asked_times, inclusive).tolist() == expected
    counts = [np.sum((keys == key) & (times < time)) for key, time in zip(asked_keys, asked_times, strict=True)]
    assert Occurrences(keys, times).count(asked_keys, asked_times).tolist() == counts


def test_events_that_are_taken_back_leave_no_trace():
    events = random_events(2, 600, 50, 40)
    recipe = HistoryRecipe.fit(events.time, **COLUMNS)
    plain, tried = Histories(recipe, keys_of(50)), Histories(recipe, keys_of(50))
    for place in range(0, 540, 9):
        some = events.take(slice(place, place + 9))
        wrong = events.take(np.arange(place, place + 48)[::-1]).moved_to(events.time[place:][:48])
        tried.advance(wrong, wrong, tried.time)
        tried.take_back(wrong)
        assert (tried.time, tried.events) == (plain.time, plain.events)
        np.testing.assert_array_equal(tried.advance(some, some), plain.advance(some, some))
