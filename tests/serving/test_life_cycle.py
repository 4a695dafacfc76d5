"""Updating a run on a stream, moving its state on, and forgetting a node."""

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.graphs.events.wording import Wording
from spikeloom.graphs.randomness import node_keys
from spikeloom.runs.folder import Run
from spikeloom.serving.service import Service
from tests.streams.events import EARLIER, EVENTS, LATER, LINKS, Killed, ends, streamed
from tests.tables import command, contents

NAME = "alice@example.org"


def columns(run, table):
    return (table[["amount", "channel"]], table.rating) if Run(run).data.log.codes else ()


@pytest.mark.parametrize("fixture", ["links_run", "events_run"])
def test_a_killed_stream_moves_to_the_updated_run(fixture, request, tmp_path, monkeypatch):
    run, state = request.getfixturevalue(fixture), tmp_path / "state"
    cut = int(np.searchsorted(LATER.time, LATER.time[400]))
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(Service, "end", lambda _: (_ for _ in ()).throw(Killed))
        streamed(run, LATER[:cut].to_csv(index=False), tmp_path, state=state)
    summary = spikeloom.update(run, pd.concat([EARLIER[-50:], LATER[:cut]]), tmp_path / "new", epochs=3)
    assert (summary["data"]["events"], summary["update"]["trained"]) == (len(EARLIER) + cut, True)
    assert summary["data"]["split"]["train"] > Run(run).data.log.validation_start
    rest = LATER[cut:]
    moved, rebuilt, old = (
        stream.process(*ends(rest), *columns(run, rest))
        for stream in (
            spikeloom.open_stream(tmp_path / "new", state=state),
            spikeloom.open_stream(tmp_path / "new"),
            spikeloom.open_stream(run, state=state),
        )
    )
    np.testing.assert_array_equal(moved, rebuilt)
    assert (moved != old).any()
    assert spikeloom.verify(tmp_path / "new", backend="native")["verify"]["native"]["mismatches"] == 0


def test_an_update_gives_earlier_events_their_outcomes_and_labels(tmp_path):
    lacking = EARLIER.astype({"rating": float, "fraud": float})
    lacking.loc[100:149, ["rating", "fraud"]] = np.nan
    spikeloom.train(lacking, tmp_path / "old", **EVENTS | {"epochs": 1})
    summary = spikeloom.update(tmp_path / "old", EARLIER[100:150], tmp_path / "new", epochs=0)
    assert (summary["data"]["events"], summary["data"]["labelled"]) == (len(EARLIER), len(EARLIER))
    assert Run(tmp_path / "new").data.log.events.values.all()
    with pytest.raises(InputError, match="classes that the run lacks"):
        spikeloom.update(tmp_path / "old", LATER.assign(fraud=7), tmp_path / "other")


def test_a_forgotten_node_is_nowhere_in_the_state_or_the_updated_run(tmp_path):
    earlier, later = (table.replace("a3", NAME) for table in (EARLIER, LATER))
    spikeloom.train(earlier, tmp_path / "run", **LINKS)
    (tmp_path / "live").mkdir()
    state = tmp_path / "live" / "state"
    last = later[: later.index[later.source == NAME][-1] + 1]
    streamed(tmp_path / "run", last.to_csv(index=False), tmp_path, state=state)
    assert NAME.encode() in state.read_bytes()
    assert command("forget", tmp_path / "run", "--state", state, "--nodes", "nobody").status == 2
    assert "Forgot     1 of" in command("forget", tmp_path / "run", "--state", state, "--nodes", NAME).out
    spikeloom.update(tmp_path / "run", last, tmp_path / "new", forget=NAME, epochs=0)
    for folder in "live", "new":
        stored = b"".join(contents(tmp_path / folder).values())
        assert NAME.encode() not in stored
        assert node_keys([NAME]).tobytes() not in stored
    stream = spikeloom.open_stream(tmp_path / "new", state=state)
    others, now = [f"a{number}" for number in range(4, 40)], stream.time + 1
    np.testing.assert_array_equal(stream.score(NAME, others, now), stream.score("a stranger", others, now))
    assert not {"", NAME} & dict(stream.top("a5", now, k=100)).keys()


def test_top_can_leave_out_the_sources_targets(links_run):
    stream = spikeloom.open_stream(links_run)
    had = set(EARLIER.target[EARLIER.source == "a5"])
    everyone, new = (
        [name for name, _ in stream.top("a5", stream.time + 1, 100, exclude_seen=only)] for only in (False, True)
    )
    assert everyone[0] in had
    assert new == [name for name in everyone if name not in had]


def test_exclude_seen_is_exact_for_busy_nodes_or_is_refused(links_run, tmp_path, monkeypatch):
    stream = spikeloom.open_stream(links_run, history="none")
    stream.observe("all", range(4_000), range(4_000))
    stream.observe("most", range(3_000), range(4_000, 7_000))
    stream.observe(range(5_000, 7_000), 3_500, range(7_000, 9_000))
    stream.save(tmp_path / "state")
    stream = spikeloom.open_stream(links_run, state=tmp_path / "state")
    stream.observe("most", 3_000, 9_000)
    stream.forget(3_001)
    assert sorted(int(name) for name, _ in stream.top("most", 9_001, 4_000, exclude_seen=True)) == [
        *range(3_002, 4_000)
    ]
    monkeypatch.setattr("spikeloom.serving.pairs.MAX_PAIRS_FOR_A_NODE", 1)
    stream.observe("most", 3_002, 9_001)
    stream.save(tmp_path / "state")
    with pytest.raises(InputError, match="above the limit of 1 for each node"):
        stream.top("most", 9_002, exclude_seen=True)


def test_channels_have_their_own_words(links_run, events_run):
    links, events = (Run(run).data for run in (links_run, events_run))
    recipe, text = links.whole.recipe, Wording(links.whole.recipe, links.log).text
    assert text(5, recipe.channels - 1) == "the target sent the source an event before"
    assert text(1, recipe.age_bins - 1).startswith("the source sent 9 events in the last ")
    assert text(5, recipe.layout.tallies + 24 + 6) == "the source has received about 8 events"
    assert text(5, recipe.layout.likenesses).startswith("the two ends share partners")
    recipe, text = events.whole.recipe, Wording(events.whole.recipe, events.log).text
    assert (
        text(4, recipe.layout.columns[1])
        == f"the 2nd latest event that the source sent had channel {events.log.codes[1].words[0]!r}"
    )
    assert text(5, recipe.channels - 1).startswith("the events that the target received have rating about")
