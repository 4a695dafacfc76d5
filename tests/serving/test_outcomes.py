"""Outcomes that come late, and events that repeat."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import spikeloom
from spikeloom import InputError
from spikeloom.runs.folder import Run
from spikeloom.serving.service import Service
from tests.streams.events import EARLIER, EVENTS, LATER, LINKS, Killed, ends, read_answers, streamed
from tests.tables import command

DELAY = 300
SHORT = EVENTS | {"outcome_delay": DELAY, "epochs": 1}
KNOWN = LATER[["amount", "channel"]]


@pytest.fixture(scope="module")
def delayed(tmp_path_factory):
    run = tmp_path_factory.mktemp("delayed") / "run"
    spikeloom.train(EARLIER, run, **EVENTS | {"outcome_delay": DELAY})
    return run


def chargebacks():
    """Fraud looks like any other five purchases in a row, until its chargeback comes."""
    random = np.random.default_rng(0)
    starts, is_fraud = 1.7e9 + random.integers(200 * 86_400, size=800), random.random(800) < 0.1
    table = pd.DataFrame({"source": random.integers(300, size=800), "time": starts, "chargeback": is_fraud * 1})
    table = table.loc[table.index.repeat(5)].assign(target=1_000 + random.integers(40, size=4_000))
    return table.assign(time=table["time"] + 60 * np.resize(range(5), 4_000)).sort_values("time")


@pytest.mark.parametrize("timing", [{"outcome_delay": "30d"}, {"outcome_time": "reported"}], ids=str)
def test_the_reported_score_is_the_live_one(tmp_path, timing):
    events = chargebacks()
    events["reported"] = (events["time"] + 30 * 86_400).where(events["chargeback"] > 0)
    options = {"task": "events", "event_labels": "chargeback", "outcomes": "chargeback", "epochs": 2}
    spikeloom.train(events, tmp_path / "late", **options, **timing)
    reported = spikeloom.simulate(tmp_path / "late")["integer"]["average_precision"]
    stream = spikeloom.open_stream(tmp_path / "late", history="before-test")
    test = events[events["time"] > stream.time]
    live = stream.process(*ends(test), outcomes=test[["chargeback", "reported"]])
    assert average_precision_score(test["chargeback"], live) == pytest.approx(reported)
    assert reported < 0.3
    assert spikeloom.train(events, tmp_path / "at once", **options, outcome_delay=0)["float"]["average_precision"] > 0.7


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (EARLIER, {"outcome_delay": None}, "--outcome-delay, such as 30d, or --outcome-time"),
        (EARLIER, {"outcomes": None}, "are about --outcomes"),
        (EARLIER, {"outcome_delay": -1}, "from 0 up"),
        (EARLIER, {"outcome_delay": "3d"}, "as a number in their unit"),
        (EARLIER, {"outcome_delay": "3m"}, "such as 2w"),
        (EARLIER.assign(time=pd.to_datetime(EARLIER.time, unit="h")), {"outcome_delay": 3}, "needs a unit"),
        (EARLIER.assign(seen=EARLIER.time - 1), {"outcome_time": "seen"}, "seen is before the event's own time"),
        (EARLIER.assign(seen="soon"), {"outcome_time": "seen"}, "seen is no time"),
    ],
    ids=range(8),
)
def test_an_unclear_timing_is_refused(tmp_path, table, options, cause):
    with pytest.raises(InputError, match=cause):
        spikeloom.train(table, tmp_path, **EVENTS | options)


def test_dates_of_outcomes_are_read_as_the_events_are(tmp_path):
    days = pd.to_datetime(EARLIER.time // 100, unit="D")
    table = EARLIER.assign(time=days.dt.strftime("%d/%m/%Y"), seen=(days + pd.Timedelta("2D")).dt.strftime("%d/%m/%Y"))
    table.loc[::2, "seen"] = ""
    table.to_csv(tmp_path / "events.csv", index=False)
    options = EVENTS | {"outcome_time": "seen", "outcome_delay": "1w", "epochs": 1}
    spikeloom.train(tmp_path / "events.csv", tmp_path / "run", **options)
    events = Run(tmp_path / "run").data.log.events
    assert set((events.known - events.time) / 86_400e6) == {2, 7}
    answers, _ = streamed(tmp_path / "run", table.to_csv(index=False), tmp_path, history="none")
    np.testing.assert_array_equal(answers.score, spikeloom.predict(tmp_path / "run", tmp_path / "events.csv").score)


def test_an_outcome_counts_only_after_the_delay(delayed):
    streams = [spikeloom.open_stream(delayed) for _ in range(2)]
    now = streams[0].time + 1
    for stream, rating in zip(streams, (1, 5), strict=True):
        stream.observe("a1", "a9", now, {"amount": 20, "channel": "web"}, rating)
    for wait, differs in (DELAY + 1, True), (DELAY, False), (1, False):
        asked = streams[0].numbering.events(streams[0].parser.parse("a1", "a9", now + wait, KNOWN[:1], None), False)
        assert np.array_equal(*(stream.order.encode(asked) for stream in streams)) != differs


def test_resolving_in_time_equals_giving_the_outcome_with_its_event(delayed, tmp_path):
    expected = spikeloom.predict(delayed, LATER).score
    stream, scores = spikeloom.open_stream(delayed), []
    for first in range(0, len(LATER), 10):
        some = LATER[first : first + 10]
        scores += list(stream.process(*ends(some), some[["amount", "channel"]]))
        stream.resolve(*ends(some), some.rating)
        if first % 100 == 0:
            stream.save(tmp_path / "state")
            stream = spikeloom.open_stream(delayed, state=tmp_path / "state")
    np.testing.assert_array_equal(scores, expected)
    assert (spikeloom.predict(delayed, LATER.drop(columns="rating")).score != expected).any()
    with pytest.raises(InputError, match="has seen no event from nobody to a1"):
        stream.resolve("nobody", "a1", stream.time, 3)
    with pytest.raises(InputError, match="has seen no event"):
        stream.resolve(LATER.source.iloc[-1], LATER.target.iloc[-1], stream.time - 0.5, 3)


def test_a_resolved_outcome_counts_once_it_is_known_and_the_delay_has_passed(delayed):
    for known_after, counts_after in (2 * DELAY, 2 * DELAY), (1, DELAY):
        streams = [spikeloom.open_stream(delayed) for _ in range(2)]
        now = streams[0].time + 1
        for stream in streams:
            stream.observe("a1", "a9", now, KNOWN[:1])
        streams[0].resolve("a1", "a9", now, 1, known_at=now + known_after)
        for wait, differs in (counts_after, False), (counts_after + 1, True):
            asked = stream.numbering.events(stream.parser.parse("a1", "a9", now + wait, KNOWN[:1], None), False)
            assert np.array_equal(*(stream.order.encode(asked) for stream in streams)) != differs
    with pytest.raises(InputError, match="known_at is before"):
        stream.resolve("a1", "a9", now, 1, known_at=now - 1)


def test_a_line_attaches_an_outcome_once_and_survives_a_restart(delayed, tmp_path):
    events = LATER.drop_duplicates(["source", "target", "time"])
    blocks = [events[first : first + 10] for first in range(0, len(events), 10)]
    outcomes = [block.assign(note=np.where(block.time == block.time.max(), "Outcome", "")) for block in blocks]
    lines = pd.concat(
        [part for pair in zip(blocks, outcomes, strict=True) for part in (pair[0].assign(rating=""), pair[1])]
    )
    answers = []
    for part in lines[:410], lines[410:]:
        found, counts = streamed(delayed, part.to_csv(index=False), tmp_path, state=tmp_path / "state", strict=True)
        answers.append(found)
        assert (counts["late"], counts["outcomes"]) == (0, (part.rating != "").sum())
    answers = pd.concat(answers)
    np.testing.assert_array_equal(answers.score[answers.note != "outcome"], spikeloom.predict(delayed, events).score)
    again = streamed(delayed, blocks[-3].to_csv(index=False), tmp_path, state=tmp_path / "state")[1]
    assert (again["outcomes"], again["late"]) == (0, 10)


def test_a_repeat_with_an_outcome_is_an_event_unless_it_is_marked(delayed, tmp_path):
    twice = LATER.loc[LATER.index[:100].repeat(2)].astype({"rating": float})
    twice.iloc[::2, twice.columns.get_loc("rating")] = np.nan
    twice.to_csv(tmp_path / "twice.csv", index=False)
    result = command("stream", delayed, tmp_path / "twice.csv")
    np.testing.assert_array_equal(read_answers(result.out).score, spikeloom.predict(delayed, twice).score)
    assert result.err.count("counts as a new event") == 1
    event = LATER[:1].drop(columns="rating")
    marked = [event.assign(rating=5, note="outcome")] * 2 + [event.assign(source="nobody", rating=5, note="outcome")]
    (tmp_path / "lines").write_text("".join(line.to_json(orient="records", lines=True) for line in [event, *marked]))
    result = command("stream", delayed, tmp_path / "lines")
    assert read_answers(result.out).note.tolist()[1:] == ["outcome"] * 3
    assert "line 2 attaches" not in result.err
    assert "line 3 attaches no outcome, as its event has one already" in result.err
    assert "line 4 attaches no outcome, as the stream has had no such event" in result.err


def test_each_event_of_a_burst_takes_its_outcome_in_a_stream_and_in_a_table(delayed, tmp_path):
    now = EARLIER.time.max() + 1
    events = LATER.loc[[0] * 7].assign(time=now + np.array([0, 1, 1, 1, 1, 2, 1_000]), rating=[5, 1, 1, 1, 1, 3, 3])
    lines = pd.concat([events[:6].assign(rating=""), events[:6].assign(note="outcome"), events[6:]])
    expected = spikeloom.predict(delayed, events).score
    answers, counts = streamed(delayed, pd.concat([lines[:-1], lines[8:9], lines[-1:]]).to_csv(index=False), tmp_path)
    assert counts["outcomes"] == 6
    np.testing.assert_array_equal(answers.score.dropna(), expected)
    np.testing.assert_array_equal(spikeloom.predict(delayed, lines).score, expected)
    assert spikeloom.update(delayed, lines, tmp_path / "new", epochs=0)["data"]["events"] == len(EARLIER) + 7
    assert Run(tmp_path / "new").data.log.events.values.all()


def test_a_whole_log_that_is_sent_again_attaches_no_outcome_twice(delayed, tmp_path):
    streamed(delayed, LATER[:500].to_csv(index=False), tmp_path, state=tmp_path / "state")
    answers, counts = streamed(delayed, "# again\n" + LATER.to_csv(index=False), tmp_path, state=tmp_path / "state")
    assert counts["outcomes"] == 0
    np.testing.assert_array_equal(answers.score[500:], spikeloom.predict(delayed, LATER).score[500:])


def test_a_marked_row_is_never_an_event(delayed, tmp_path, caplog):
    stray = LATER[:1].assign(source="nobody", note="outcome")
    spikeloom.train(pd.concat([EARLIER.assign(rating=EARLIER.rating[:-5]), stray]), tmp_path / "open", **SHORT)
    assert Run(tmp_path / "open").data.log.events.size == len(EARLIER)
    rows = pd.concat([EARLIER[-5:].assign(note="outcome"), stray, LATER[:200]])
    scores = spikeloom.predict(tmp_path / "open", rows).score
    assert caplog.text.count("no such event or it has its outcome: 1 row") == 2
    assert "'note'" not in caplog.text
    np.testing.assert_array_equal(streamed(tmp_path / "open", rows.to_csv(index=False), tmp_path)[0].score[6:], scores)
    assert (spikeloom.predict(tmp_path / "open", LATER[:200]).score != scores).any()
    with pytest.raises(InputError, match="has only outcomes"):
        spikeloom.predict(tmp_path / "open", stray)
    spikeloom.update(tmp_path / "open", rows, tmp_path / "new", epochs=0)
    log = Run(tmp_path / "new").data.log
    assert (log.events.size, "nobody" in log.ids, log.events.values.all()) == (len(EARLIER) + 200, False, True)


@pytest.mark.parametrize("later_events", [0, 40], ids=["remembered", "forgotten"])
def test_outcomes_that_are_sent_again_after_a_kill_count_once(delayed, tmp_path, monkeypatch, later_events):
    now = EARLIER.time.max() + 1
    events = LATER.loc[[0] * (4 + later_events)].assign(time=now + np.r_[[0] * 4, 1 : 1 + later_events], rating="")
    outcomes = events[:3].assign(rating=5, note="outcome")
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(Service, "end", lambda _: (_ for _ in ()).throw(Killed))
        streamed(delayed, pd.concat([events, outcomes[:2]]).to_csv(index=False), tmp_path, state=tmp_path / "state")
    assert streamed(delayed, outcomes.to_csv(index=False), tmp_path, state=tmp_path / "state")[1]["outcomes"] == 1


@pytest.mark.parametrize("later_events", [1, 40], ids=["remembered", "forgotten"])
def test_resolving_twice_counts_once(delayed, tmp_path, caplog, later_events):
    stream = spikeloom.open_stream(delayed)
    now = stream.time + 1
    stream.observe("a1", "a9", now + np.arange(1 + later_events), KNOWN.loc[[0] * (1 + later_events)])
    stream.resolve("a1", "a9", now, 1)
    stream.observe("a2", "a3", now + 100, KNOWN[:1])
    stream.save(tmp_path / "once")
    streams = stream, spikeloom.open_stream(delayed, state=tmp_path / "once")
    streams[1].resolve("a1", "a9", now, 5)
    asked = stream.numbering.events(stream.parser.parse("a1", "a9", now + 2 * DELAY, KNOWN[:1], None), False)
    np.testing.assert_array_equal(*(stream.order.encode(asked) for stream in streams))
    assert "has one already: 1 outcome" in caplog.text


def bursts():
    """A host's next event is bad if it has just sent the same line many times within one minute."""
    random, rows = np.random.default_rng(0), []
    for minute in range(0, 2_400, 2):
        ends, is_bad = (f"h{random.integers(20)}", f"s{random.integers(5)}"), random.random() < 0.3
        rows += [(*ends, minute, "")] * (7 if is_bad else 1) + [(*ends, minute + 1, str(int(is_bad)))]
    return pd.DataFrame(rows, columns=["source", "target", "time", "bad"])


def test_a_burst_at_one_time_shows_and_is_named(tmp_path):
    summary = spikeloom.train(bursts(), tmp_path, task="events", event_labels="bad", epochs=3)
    assert summary["float"]["auc"] > 0.95
    stream = spikeloom.open_stream(tmp_path)
    stream.observe(["h1"] * 7, "s1", 2_400)
    reasons = dict(stream.explain("h1", "s1", 2_401, k=4))
    assert any("was repeated about 6 times at once" in text and effect > 0 for text, effect in reasons.items())


def test_repeats_count_but_not_when_they_are_sent_again(links_run, tmp_path, monkeypatch):
    first, line = (f"a1,a2,{EARLIER.time.max() + wait}\n" for wait in (1, 2))
    inputs = itertools.count()

    def added(text):
        counts = streamed(links_run, f"# {next(inputs)}\n{text}", tmp_path, state=tmp_path / "state")[1]
        return counts["events"] - len(EARLIER)

    assert added(first + line * 3) == 4
    assert added(line * 2) == 6  # the same time goes on in the next input
    assert added(first + line * 6) == 7  # it begins earlier, so it overlaps
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(Service, "end", lambda _: (_ for _ in ()).throw(Killed))
        added(line)
    assert added(line * 8) == 9
    assert added(line) == 10


@pytest.fixture(scope="module")
def busy_days(tmp_path_factory):
    """Each node has more partners on a day than it can remember, and some rows repeat."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(60, size=(9_000, 2)), columns=["source", "target"])
    table = table.assign(time=np.arange(9_000) // 1_500)
    run = tmp_path_factory.mktemp("busy") / "run"
    spikeloom.train(table, run, **LINKS | {"epochs": 1, "train_ratio": 0.8})
    return run, table


def test_predict_equals_the_stream_however_busy_a_day_is(busy_days):
    run, table = busy_days
    expected = spikeloom.open_stream(run, history="none").process(*ends(table))
    np.testing.assert_array_equal(spikeloom.predict(run, table).score, expected)
    later = pd.concat([table[:300].assign(time=6), table[:300].assign(time=7)])
    alone = spikeloom.predict(run, later).score
    np.testing.assert_array_equal(spikeloom.predict(run, pd.concat([table, later])).score[-600:], alone)
    np.testing.assert_array_equal(
        spikeloom.open_stream(run).process(*ends(pd.concat([table[-1_500:], later])))[-600:], alone
    )


def test_shuffling_the_rows_of_each_time_moves_no_score(busy_days, tmp_path):
    run, table = busy_days
    shuffled = table.sample(frac=1, random_state=0).sort_values("time", kind="stable")
    spikeloom.train(shuffled, tmp_path, **LINKS | {"epochs": 1, "train_ratio": 0.8})
    expected = spikeloom.predict(run, table).score[shuffled.index]
    np.testing.assert_array_equal(spikeloom.open_stream(tmp_path, history="none").process(*ends(shuffled)), expected)


def test_candidates_are_not_taken_for_events(links_run, tmp_path):
    LATER.to_csv(tmp_path / "asked.csv", index=False)
    command("predict", links_run, tmp_path / "asked.csv", "--candidates", "--explain=2", "--out", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    stream = spikeloom.open_stream(links_run)
    np.testing.assert_allclose(table.score, stream.score(*ends(LATER)), rtol=1e-12)
    reasons = stream.explain(*(column[0] for column in ends(LATER)), k=2)
    assert table.why[0] == "; ".join(f"{text} ({effect:+.2f})" for text, effect in reasons)
