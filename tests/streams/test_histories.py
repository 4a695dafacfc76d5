import numpy as np
import pytest

from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.memory import UNDO_DEPTH
from spikeloom.graphs.events.past import Occurrences
from spikeloom.graphs.events.recipe import HistoryRecipe
from tests.streams.plain_histories import plain_spikes

COLUMNS = {"column_bins": (5, 3), "is_ordered": (True, False), "known_columns": 1}


def random_events(seed, count, nodes, moments):
    """A few nodes have more partners than they can remember. There are ties, repeats, loops and negative times."""
    random = np.random.default_rng(seed)
    source, target = (random.random((2, count)) ** [[4], [1.5]] * nodes).astype(np.int32)
    times = np.sort(random.choice(random.exponential(5, moments).cumsum() ** 2 - 900, count))
    return Events(source, target, times, random.integers((6, 4), size=(count, 2)).astype(np.uint8))


@pytest.mark.parametrize(("nodes", "moments"), [(90, 400), (6, 60), (60, 150)])
def test_the_kernel_gives_the_spikes_of_its_plain_twin(nodes, moments):
    events = random_events(nodes, 700, nodes, moments)
    recipe = HistoryRecipe.fit(events.time[:300], **COLUMNS)
    found = Histories(recipe, nodes).advance(events, events)
    listed = list(zip(*(field.tolist() for field in events), strict=True))
    for query in range(0, events.size, 5):
        expected = plain_spikes(recipe, listed, *listed[query])
        assert [sorted(step[step >= 0]) for step in found[query]] == list(map(sorted, expected))
    assert found.max() < recipe.channels


def test_a_query_does_not_see_events_of_its_own_time_that_came_before_it():
    """One node meets more partners at one time than it can remember, which pushes the earlier ones out."""
    events = random_events(0, 900, 120, 6)
    recipe = HistoryRecipe.fit(events.time, **COLUMNS)
    expected = Histories(recipe, 120).advance(events, events)
    histories = Histories(recipe, 120)
    for place in range(events.size):
        one = events.take(slice(place, place + 1))
        histories.advance(one, histories.nothing)
        if place % 100 == 50:
            histories = Histories.from_arrays(recipe, histories.arrays())
            histories.make_room(120 + place)
        np.testing.assert_array_equal(histories.advance(histories.nothing, one)[0], expected[place])


def test_the_state_does_not_grow_with_the_events():
    recipe = HistoryRecipe.fit(np.arange(9.0), **COLUMNS)
    sizes = []
    for count in 1_000, 50_000:
        histories = Histories(recipe, 20)
        histories.advance(random_events(1, count, 20, count), histories.nothing)
        sizes.append(histories.arrays()["rows"].nbytes)
        assert histories.arrays()["backups"].nbytes < sizes[-1]
    assert sizes[0] == sizes[1]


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


def test_events_that_are_taken_back_leave_no_trace():
    events = random_events(2, 600, 50, 40)
    recipe = HistoryRecipe.fit(events.time, **COLUMNS)
    plain, tried = Histories(recipe, 50), Histories(recipe, 50)
    for place in range(0, 540, 9):
        some = events.take(slice(place, place + 9))
        wrong = events.take(np.arange(place, place + UNDO_DEPTH)[::-1])._replace(time=events.time[place:][:UNDO_DEPTH])
        tried.advance(wrong, tried.nothing, UNDO_DEPTH)
        for histories in plain, tried:
            histories.make_room(50 + 3 * place)
        tried.take_back(wrong)
        assert [array.tobytes() for array in tried.arrays().values()] == [a.tobytes() for a in plain.arrays().values()]
        np.testing.assert_array_equal(tried.advance(some, some), plain.advance(some, some))
