"""`open_stream`."""

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from tests.streams.events import EARLIER, LATER, LINKS, ends, streamed
from tests.tables import contents

NOW = EARLIER.time.max()


def columns(table):
    return {"attributes": table[["amount", "channel"]], "outcomes": table.rating}


def test_every_way_to_feed_a_stream_gives_the_batch_scores(events_run):
    expected = spikeloom.predict(events_run, LATER).score.to_numpy()
    assert len(np.unique(expected)) > 50
    np.testing.assert_array_equal(spikeloom.open_stream(events_run).process(*ends(LATER), **columns(LATER)), expected)

    stream = spikeloom.open_stream(events_run)
    for event, score in zip(LATER.itertuples(), expected, strict=True):
        known = {"Amount": event.amount, "channel": event.channel.upper()}
        stream.score(event.target, event.source, event.time + 99, known)
        assert stream.score(event.source, event.target, event.time, known).tolist() == [score]
        stream.observe(event.source, event.target, event.time, known, event.rating)
    assert (stream.events, stream.time) == (len(EARLIER) + len(LATER), LATER.time.max())

    both = pd.concat([EARLIER, LATER])
    from_nothing = spikeloom.open_stream(events_run, history="none").process(*ends(both), **columns(both))
    np.testing.assert_array_equal(from_nothing, spikeloom.predict(events_run, both).score)
    np.testing.assert_array_equal(from_nothing[len(EARLIER) :], expected)


@pytest.mark.parametrize("seed", range(12))
def test_nothing_from_a_querys_own_time_on_moves_its_score(events_run, seed):
    random = np.random.default_rng(seed)
    query = random.choice(np.flatnonzero(LATER.time.duplicated()))
    may_change = (LATER.time >= LATER.time[query]) & (LATER.index != query)
    changed = LATER.copy()
    for column in "source", "target", "amount", "channel", "rating":
        changed.loc[may_change, column] = random.choice(LATER[column], may_change.sum())
    for column in "source", "target":  # so that they touch the query's own nodes
        is_chosen = may_change & (random.random(len(LATER)) < 0.4)
        changed.loc[is_chosen, column] = random.choice(LATER.loc[query, ["source", "target"]], is_chosen.sum())
    changed.loc[query, ["rating", "fraud"]] = 6 - LATER.rating[query], 1 - LATER.fraud[query]

    def scores(table):
        stream = spikeloom.open_stream(events_run)
        so_far = table[table.time <= table.time[query]]
        stream.observe(*ends(so_far), **columns(so_far))
        own = table[query : query + 1]
        after_observing = stream.score(*ends(own), own[["amount", "channel"]])[0]
        return after_observing, spikeloom.open_stream(events_run).process(*ends(table), **columns(table))

    (before, all_before), (after, all_after) = scores(LATER), scores(changed)
    assert before == after == all_before[query] == all_after[query]
    assert (all_before != all_after).any()


def test_an_outcome_counts_from_the_next_time_on(events_run):
    scores = []
    for rating in 1, 5:
        stream = spikeloom.open_stream(events_run)
        stream.observe(["a1", "a2", "a3"], "new", NOW + np.arange(1, 4), {"amount": 50, "channel": "web"}, rating)
        scores.append(stream.score("a4", "new", NOW + 4, {"amount": 50, "channel": "web"})[0])
    assert scores[0] > scores[1]


def test_scoring_changes_nothing_and_new_nodes_need_nothing(links_run, tmp_path):
    stream = spikeloom.open_stream(links_run)
    stream.save(tmp_path / "before")
    scores = stream.score(["a1", "x", "y", 7.0], ["x", "y", "y", "a1"], NOW + 5)
    stream.top("z", NOW + 9)
    stream.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert scores[1] == scores[2]
    stream.observe(7, "a1", NOW + 1)
    assert stream.score("7", "a1", NOW + 5) > scores[3]
    assert stream.score([], [], []).shape == (0,)


def test_top_ranks_all_targets_by_their_scores(links_run):
    stream = spikeloom.open_stream(links_run)
    targets = sorted(set(EARLIER.target))
    expected = sorted(zip(targets, stream.score("a3", targets, NOW + 1), strict=True), key=lambda pair: -pair[1])
    assert stream.top("a3", NOW + 1, 7) == expected[:7]
    assert {name for name, _ in expected[:3]} == {"a22", "a23", "a24"}
    assert spikeloom.open_stream(links_run, history="none").top("a3", 0) == []


def test_repeated_and_late_events_follow_their_rules(links_run, caplog):
    def probe(stream):
        return stream.score(LATER.source, LATER.target, NOW + 10).tolist()

    plain, noisy, lenient = (spikeloom.open_stream(links_run, late=late) for late in ("skip", "skip", "now"))
    for _ in range(3):
        plain.observe("a1", "a2", NOW + 5)
    noisy.observe(["a1", "a1"], "a2", NOW + 5)
    scores = noisy.process(["a1", "a5"], "a2", [NOW + 5, NOW - 4])
    assert np.isnan(scores).tolist() == [False, True]
    assert "1 late event" in caplog.text
    assert probe(plain) == probe(noisy)
    with pytest.raises(InputError, match="has seen events up to"):
        plain.score("a1", "a2", NOW - 1)

    lenient.observe(["a1"] * 3, "a2", NOW + 5)
    assert lenient.process("a5", "a2", 0) == plain.process("a5", "a2", NOW + 5)
    assert probe(plain) == probe(lenient) != probe(noisy)


def test_a_saved_stream_goes_on_as_it_would_have(links_run, tmp_path):
    half = int(np.flatnonzero(LATER.time.duplicated())[40])  # in the middle of one time
    renamed = LATER.replace("a7", "new")
    stream = spikeloom.open_stream(links_run)
    stream.observe(*ends(renamed[:half]))
    stream.save(tmp_path / "state")
    restored = spikeloom.open_stream(links_run, state=tmp_path / "state")
    np.testing.assert_array_equal(restored.process(*ends(renamed[half:])), stream.process(*ends(renamed[half:])))


def test_a_state_replaces_no_other_file(links_run, events_run, tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "other.journal").write_text("mine")
    spikeloom.open_stream(events_run).save(tmp_path / "events")
    before = contents(tmp_path), contents(links_run)
    stream = spikeloom.open_stream(links_run)
    for path in "notes", "other", "events", ".", links_run / "graph.safetensors", links_run / "report.html":
        with pytest.raises(InputError):
            stream.save(tmp_path / path)
    with pytest.raises(InputError, match="state of another run"):
        spikeloom.open_stream(links_run, state=tmp_path / "events")
    assert (contents(tmp_path), contents(links_run)) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a1", "a2"], ["a1", "a2", "a3"], NOW), "2 sources, 3 targets"),
        ((["a1", None], "a2", NOW), "None is no node's id"),
        (("a1", ["a2", float("nan")], NOW), "nan is no node's id"),
        (([["a1"]], "a2", NOW), "a text or a number"),
        (("a1", "a2", [NOW, np.nan]), "the time is missing"),
        (("a1", "a2", "2020-01-01"), "is not a number, as the run's times are"),
        (("a1", "a2", NOW, {"amount": "much", "channel": "web"}), "amount is 'much'"),
        (("a1", "a2", NOW, [3]), "give a mapping with amount, channel"),
    ],
)
def test_a_wrong_call_is_refused_and_adds_nothing(events_run, arguments, message):
    stream = spikeloom.open_stream(events_run)
    with pytest.raises(InputError, match=message):
        stream.observe(*arguments)
    assert stream.events == len(EARLIER)


def test_what_a_run_cannot_do_is_named(events_run, run):
    with pytest.raises(InputError, match="with its amount"):
        spikeloom.open_stream(events_run).score("a1", "a2", NOW)
    with pytest.raises(InputError, match="only a run of --task links"):
        spikeloom.open_stream(events_run).top("a1", NOW)
    with pytest.raises(InputError, match="needs a run of --task links or --task events"):
        spikeloom.open_stream(run)


def test_dates_in_any_form_are_one_time(tmp_path):
    def dates(table):
        return pd.Timestamp("2021-03-01") + pd.to_timedelta(table.time, "min")

    run = tmp_path / "run"
    spikeloom.train(EARLIER.assign(time=dates(EARLIER).dt.strftime("%d/%m/%Y %H:%M")), run, **LINKS | {"epochs": 1})
    later = dates(LATER)
    expected = spikeloom.predict(run, LATER.assign(time=later)).score
    zoned = later.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for times in later, zoned, list(zoned), later.astype(str), later.dt.strftime("%d.%m.%Y %H:%M"):
        np.testing.assert_array_equal(spikeloom.open_stream(run).process(LATER.source, LATER.target, times), expected)
    parted = LATER[["source", "target"]].assign(date=later.dt.date, clock=later.dt.time)
    np.testing.assert_array_equal(streamed(run, parted.to_csv(index=False), tmp_path)[0].score, expected)
    with pytest.raises(InputError, match="the run's times are dates"):
        spikeloom.open_stream(run).score("a1", "a2", 1_700_000_000)
    with pytest.raises(InputError, match="the run's times are dates"):
        spikeloom.predict(run, LATER)


@pytest.mark.parametrize("kind", ["<f8", ">f8", "<f4", "<i4", "<u8"])
def test_times_of_any_type_and_stride_give_the_same_scores(links_run, kind):
    """The stream's kernel does not check its arrays, so the parser must convert them."""
    strided = LATER.time.to_numpy().astype(kind).repeat(2)[::2]
    scores = spikeloom.open_stream(links_run).process(LATER.source, LATER.target, strided)
    assert scores.tolist() == spikeloom.predict(links_run, LATER).score.tolist()
