"""Later data that can be read, but is unlike the run's, is warned of by every command."""

import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.cli.text import stream_lines
from spikeloom.graphs.inspection import LookAlikes
from tests.streams.events import EARLIER, LATER, ends, streamed
from tests.tables import SMALL

KNOWN = LATER[LATER.source.isin(EARLIER.source) & LATER.target.isin(EARLIER.source)].reset_index(drop=True)
SHOUTED = KNOWN.assign(source=KNOWN.source.str.upper())


def test_a_stream_warns_once_of_look_alikes(links_run, tmp_path, caplog):
    streamed(links_run, SHOUTED.to_csv(index=False), tmp_path)
    assert caplog.text.count("is a new node, and not the run's") == 1
    stream = spikeloom.open_stream(links_run)
    for _ in range(2):
        stream.score(*ends(SHOUTED))
    assert caplog.text.count("is a new node, and not the run's") == 2


def test_predict_warns_of_one_look_alike_and_refuses_many(links_run, caplog):
    spikeloom.predict(links_run, SHOUTED[:1])
    assert f"{SHOUTED.source[0]!r} is a new node, and not the run's {KNOWN.source[0]!r}" in caplog.text
    with pytest.raises(InputError, match="look like the run's"):
        spikeloom.predict(links_run, SHOUTED)


def test_ids_that_lost_their_zeros_in_a_run_on_nodes(tmp_path, caplog):
    ids = [f"{n:03}" for n in range(30)]
    edges = pd.DataFrame({"source": ids * 2, "target": (ids[2:] + ids[:2]) * 2, "time": [1] * 30 + [2] * 30})
    labels = {name: "ab"[n % 2] for n, name in enumerate(ids)}
    spikeloom.train(edges, tmp_path / "run", labels=labels, **{**SMALL, "epochs": 1})
    later = edges.assign(time=3).astype(int)
    with pytest.raises(InputError, match=r"30 of 30 new ids look like the run's.*dtype=str"):
        spikeloom.predict(tmp_path / "run", later)
    with pytest.raises(InputError, match="30 of 30 new ids"):
        spikeloom.update(tmp_path / "run", later, tmp_path / "new", epochs=0)
    spikeloom.update(tmp_path / "run", edges.assign(time=3).replace("016", "16"), tmp_path / "new", epochs=0)
    assert "'16' is a new node, and not the run's '016'" in caplog.text


def test_a_run_with_look_alikes_of_its_own_refuses_none():
    assert "2 of 2 new ids" in LookAlikes.check(["item:07", "ab", "AB"], ["item:7", "Ab"], "later")[0]


@pytest.mark.parametrize(("times", "cause"), [(LATER.time * 1_000, "another unit"), (-LATER.time, "another column")])
def test_predict_warns_of_times_far_outside_the_runs(links_run, caplog, times, cause):
    spikeloom.predict(links_run, LATER.assign(time=times))
    assert "(600 such rows)" in caplog.text
    assert cause in caplog.text


def test_shifted_columns_are_named_as_the_cause(links_run, tmp_path, caplog):
    shifted = SHOUTED.assign(time=-SHOUTED.time)
    with pytest.raises(InputError, match=r"from another column.*look like the run's"):
        spikeloom.predict(links_run, shifted)
    streamed(links_run, shifted.to_csv(index=False), tmp_path)
    assert "all events are late; check the unit" in caplog.text


def test_a_stream_counts_times_that_are_ahead(links_run, tmp_path, caplog):
    _, counts = streamed(links_run, LATER[:1].assign(time=10**9).to_csv(index=False), tmp_path)
    assert "1 ahead" in next(stream_lines({"stream": counts}))
    assert "another unit" in caplog.text


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({}, None),
        ({"channel": "Karte"}, "channel is a word that the run does not know in 600 of 600 events"),
        ({"amount": LATER.amount.where(LATER.index > 6)}, "amount is missing in 7 of 600 events"),
    ],
)
def test_gaps_in_attributes_are_counted(events_run, tmp_path, caplog, change, warning):
    spikeloom.predict(events_run, LATER.assign(**change))
    streamed(events_run, LATER.assign(**change).to_csv(index=False), tmp_path)
    assert caplog.text.count(warning) == 2 if warning else "Warning" not in caplog.text
