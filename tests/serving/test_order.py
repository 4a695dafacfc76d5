"""Mistyped times, real pauses and events out of order."""

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.serving import lines
from spikeloom.serving.order import PROVISIONAL_EVENTS, EventOrder
from tests.streams.events import EARLIER, LATER, ends, streamed
from tests.streams.test_histories import COLUMNS, keys_of, random_events

NOW = EARLIER.time.max()
HOUR, DAY, MONTH, YEAR = 60, 1_440, 43_200, 525_600
CLEAN = LATER.loc[:89, ["source", "target"]].assign(time=NOW + 5 * (1 + np.arange(90) // 2))
CLEAN.loc[::3, "source"] = "a3"  # so that most events change the scores of the next ones
TYPOS = {
    "an hour ahead": {30: HOUR},
    "a day ahead": {31: DAY},
    "a month ahead": {30: MONTH},
    "a year ahead": {30: YEAR},
    "minutes back": {30: -20},
    "an hour back": {30: -HOUR},
    "a year back": {30: -YEAR},
    "the first line": {0: MONTH},
    "the second line": {1: DAY},
    "two in a row, rising": {30: DAY, 31: YEAR},
    "two in a row, falling": {30: YEAR, 31: DAY},
    "two in a row, ahead and back": {30: DAY, 31: -DAY},
    "two with a good line between": {30: DAY, 32: YEAR},
    "a clock that is wrong for a while": dict.fromkeys(range(30, 30 + PROVISIONAL_EVENTS), MONTH),
}


def mistyped(typos):
    return CLEAN.assign(time=CLEAN.time + [typos.get(row, 0) for row in CLEAN.index])


def answered(run, times, tmp_path, **options):
    return streamed(
        run, "".join(f"a1,a{number + 8},{time}\n" for number, time in enumerate(times)), tmp_path, **options
    )


@pytest.mark.parametrize("typos", TYPOS.values(), ids=TYPOS)
def test_a_mistyped_time_costs_its_line_alone(links_run, tmp_path, caplog, typos):
    table = mistyped(typos)
    expected = spikeloom.predict(links_run, CLEAN.drop(index=list(typos))).score.tolist()
    assert expected != spikeloom.predict(links_run, CLEAN).score.drop(index=list(typos)).tolist()

    answers, counts = streamed(links_run, table.to_csv(index=False), tmp_path)
    assert answers.score.drop(index=list(typos)).tolist() == expected
    assert (counts["events"], counts["time"]) == (len(EARLIER) + len(expected), str(CLEAN.time.max()))
    assert counts["late"] + counts["out_of_order"] == len(typos)
    assert all(answers.note[row] == "late" or f"line {row + 2}: the event" in caplog.text for row in typos)

    caplog.clear()
    stream = spikeloom.open_stream(links_run)
    scores = []
    for row, event in enumerate(zip(*ends(table), strict=True)):
        asked = None if row in typos else stream.score(*event)
        scores.append(stream.process(*event)[0])
        assert row in typos or asked == scores[-1]
    assert np.delete(scores, list(typos)).tolist() == expected
    assert (len(caplog.records), stream.time) == (len(typos), CLEAN.time.max())


@pytest.mark.parametrize("cut", [31, 32, 33, 34])
@pytest.mark.parametrize("name", ["a month ahead", "two in a row, rising", "minutes back"])
def test_a_state_that_is_saved_near_a_mistyped_time_recovers(links_run, tmp_path, name, cut):
    table, wrong = mistyped(TYPOS[name]), list(TYPOS[name])
    expected = spikeloom.predict(links_run, CLEAN.drop(index=wrong)).score.tolist()
    texts = table[:cut].to_csv(index=False), table.to_csv(index=False)
    scores = [streamed(links_run, text, tmp_path, state=tmp_path / "state")[0].score for text in texts]
    assert np.delete(np.concatenate(scores), wrong).tolist() == expected

    stream = spikeloom.open_stream(links_run)
    for event in zip(*ends(table[:cut]), strict=True):
        stream.observe(*event)
    stream.save(tmp_path / "saved")
    rest = CLEAN[cut:].drop(index=wrong, errors="ignore")
    found = spikeloom.open_stream(links_run, state=tmp_path / "saved").process(*ends(rest))
    assert found.tolist() == expected[-len(rest) :]


def test_a_mistyped_time_in_a_batch_from_python_costs_the_next_batch_nothing(links_run):
    stream = spikeloom.open_stream(links_run)
    first = stream.process(*ends(mistyped({30: YEAR})[:60]))
    expected = spikeloom.open_stream(links_run)
    assert np.delete(first, 30).tolist() == expected.process(*ends(CLEAN[:60].drop(index=30))).tolist()
    assert stream.top("a3", CLEAN.time[60]) == expected.top("a3", CLEAN.time[60])
    assert stream.process(*ends(CLEAN[60:])).tolist() == expected.process(*ends(CLEAN[60:])).tolist()


def test_real_pauses_give_the_batch_scores(links_run, tmp_path):
    table = CLEAN.assign(time=CLEAN.time + np.isin(CLEAN.index, [0, 20, 21, 22, 50, 89]).cumsum() * YEAR)
    table.loc[70:, "time"] += 2 * DAY
    answers, counts = streamed(links_run, table.to_csv(index=False), tmp_path, strict=True)
    assert answers.score.tolist() == spikeloom.predict(links_run, table).score.tolist()
    assert np.flatnonzero(answers.note == "ahead").tolist() == [0, 20, 21, 22, 50, 89]
    assert (counts["out_of_order"], counts["events"]) == (0, len(EARLIER) + len(table))

    table.loc[51, "time"] -= MONTH  # into the pause, where it is as plausible as the line before it
    answers, _ = streamed(links_run, table.to_csv(index=False), tmp_path)
    assert answers.score.drop(51).tolist() == spikeloom.predict(links_run, table.drop(51)).score.tolist()


def test_top_is_not_moved_by_a_mistyped_time(links_run, tmp_path):
    table = mistyped({30: DAY})[:40]
    table.loc[30, "target"] = "never seen again"
    found, expected = (streamed(links_run, t.to_csv(index=False), tmp_path, top=90)[0] for t in (table, table.drop(30)))
    pd.testing.assert_frame_equal(found.drop(30).reset_index(drop=True).iloc[:, 1:], expected.iloc[:, 1:])


def test_lines_that_are_sent_again_change_nothing(links_run, tmp_path):
    table = pd.concat([CLEAN[:50], CLEAN[20:45], CLEAN[38:45], CLEAN[50:]])
    answers, counts = streamed(links_run, table.to_csv(index=False), tmp_path)
    expected = spikeloom.predict(links_run, CLEAN).score[table.index].to_numpy()
    is_late = (answers.note == "late").to_numpy()
    assert answers.score[~is_late].tolist() == expected[~is_late].tolist()
    assert (is_late[-40:].any(), counts["late"] + counts["repeated"]) == (False, len(table) - len(CLEAN))


def test_a_busy_time_that_is_sent_again_displaces_no_later_event(links_run, tmp_path):
    days = CLEAN.assign(time=NOW + DAY * (1 + (CLEAN.index >= 60)))
    last = CLEAN.assign(time=NOW + 3 * DAY)
    answers, _ = streamed(links_run, pd.concat([days[:63], days[:60], last]).to_csv(index=False), tmp_path)
    assert (
        answers.score[123:].tolist() == spikeloom.predict(links_run, pd.concat([days[:63], last])).score[63:].tolist()
    )


def test_a_late_event_is_skipped_or_taken_as_of_now(links_run, tmp_path):
    answers, counts = answered(links_run, [NOW + 9, NOW - 3, NOW + 10], tmp_path)
    assert (answers.note.fillna("").tolist(), answers.score.isna().tolist()) == (["", "late", ""], [0, 1, 0])
    assert (counts["late"], counts["events"]) == (1, len(EARLIER) + 2)
    expected = answered(links_run, [NOW + 9, NOW + 9, NOW + 10], tmp_path)[0].score.tolist()
    assert answered(links_run, [NOW + 9, NOW - 3, NOW + 10], tmp_path, late="now")[0].score.tolist() == expected
    assert answered(links_run, [NOW + 9, NOW + 3, NOW + 10], tmp_path, late="now")[0].score[2] == expected[2]


def test_with_late_now_a_mistyped_event_counts_at_the_time_before_it(links_run, tmp_path):
    answers, counts = streamed(links_run, mistyped({31: MONTH}).to_csv(index=False), tmp_path, late="now")
    assert answers.score.drop(31).tolist() == spikeloom.predict(links_run, CLEAN).score.drop(31).tolist()
    assert (counts["events"], counts["time"]) == (len(EARLIER) + len(CLEAN), str(CLEAN.time.max()))


def test_strict_ends_at_a_step_back_but_not_after_a_line_that_is_ahead(links_run, tmp_path):
    with pytest.raises(InputError, match="line 2: its time is before"):
        answered(links_run, [NOW + 9, NOW + 3], tmp_path, strict=True)
    answers, counts = answered(links_run, [NOW + 9, NOW * 1_000, NOW + 10, NOW + 11], tmp_path, strict=True)
    assert (answers.note.fillna("").tolist(), counts["time"]) == (["", "ahead", "", ""], str(NOW + 11))


@pytest.mark.parametrize("late", ["skip", "now"])
def test_the_answers_do_not_depend_on_how_the_lines_come_in_batches(links_run, tmp_path, monkeypatch, late):
    random = np.random.default_rng(0)
    shift = random.choice([0, 30, -30, DAY, -DAY], len(LATER), p=[0.9, 0.04, 0.04, 0.01, 0.01])
    text = LATER.assign(time=LATER.time + shift).to_csv(index=False)
    whole = streamed(links_run, text, tmp_path, late=late)
    for size in 20, 700:
        monkeypatch.setattr(lines, "_BYTES_AT_ONCE", size)
        answers, counts = streamed(links_run, text, tmp_path, late=late)
        pd.testing.assert_frame_equal(answers, whole[0])
        assert counts == whole[1]


@pytest.mark.parametrize("late", ["skip", "now"])
@pytest.mark.parametrize("seed", range(6))
def test_taking_events_back_leaves_no_trace(late, seed):
    """Through any disorder and restarts, the settled histories are those of the settled events alone."""
    random = np.random.default_rng(seed)
    events = random_events(seed, 600, 70, 150)
    order = np.argsort(np.arange(600) + random.normal(0, 60, 600) * (random.random(600) < [0.1, 0.9][seed % 2]))
    events = events.take(order if seed < 5 else np.r_[:300, 599:299:-1])
    recipe = HistoryRecipe.fit(np.sort(events.time), **COLUMNS)
    histories = Histories(recipe, keys_of(70))
    timeline = EventOrder(histories, late, lambda *_: None)
    for part in np.split(np.arange(600), np.sort(random.integers(600, size=80))):
        some = events.take(part)
        timeline.add(some, None, encodes=True)
        arrays, provisional = timeline.stored()
        settled = arrays["rows"].tobytes()
        copy = Histories.from_arrays(recipe, keys_of(70), arrays)
        restored = EventOrder(copy, late, lambda *_: None, provisional)
        asked = some._replace(time=np.maximum(some.time, timeline.settled_time))
        np.testing.assert_array_equal(timeline.encode(asked), restored.encode(asked))
        assert timeline.stored()[0]["rows"].tobytes() == settled
        assert len(provisional) < 3 * PROVISIONAL_EVENTS
        if random.random() < 0.2:
            histories, timeline = copy, restored


@pytest.mark.parametrize(("nodes", "moments", "calls"), [(5, 9, 300), (400, 3, 10), (60, 2_000, 300), (5, 40, 10)])
def test_far_queries_and_restarts_change_nothing_while_outcomes_wait(nodes, moments, calls):
    random, events, keys = np.random.default_rng(3), random_events(3, 4_000, nodes, moments), keys_of(nodes)
    recipe = HistoryRecipe.fit(events.time, **COLUMNS)
    timeline, spikes = EventOrder(Histories(recipe, keys), "skip", lambda *_: None), []
    for part in np.array_split(np.arange(events.size), calls):
        spikes.append(timeline.add(events.take(part), None, encodes=True)[0])
        if random.random() < 0.3:
            asked = events.take(part[-3:])._replace(time=events.time[part[-1]] + np.array([0, 1e3, 1e9]))
            expected = Histories(recipe, keys).advance(events.take(slice(part[-1] + 1)), asked)
            np.testing.assert_array_equal(timeline.encode(asked.take([2, 0, 1])), expected[[2, 0, 1]])
        if random.random() < 0.2:
            arrays, provisional = timeline.stored()
            timeline = EventOrder(Histories.from_arrays(recipe, keys, arrays), "skip", lambda *_: None, provisional)
    np.testing.assert_array_equal(np.concatenate(spikes), Histories(recipe, keys).advance(events, events))
