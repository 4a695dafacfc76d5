"""A stream's files: the answers, an input that is still being written, and the state."""

import gzip
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.serving import journal, lines, output, service
from tests.sim.test_supervisor import wait_until
from tests.streams.events import EARLIER, LATER, Killed, ends, read_answers, streamed
from tests.tables import command, contents, start_command

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def answer(links_run, tmp_path):
    """Streams rows of `LATER` into out.csv, and returns that file's text."""

    def answer(rows, state=None, **options):
        LATER[rows].to_csv(tmp_path / "in.csv", index=False)
        spikeloom.stream(
            links_run, tmp_path / "in.csv", tmp_path / "out.csv", state=state and tmp_path / state, **options
        )
        return (tmp_path / "out.csv").read_text()

    return answer


@pytest.fixture
def killed(answer, monkeypatch):
    """Leaves a state whose journal has 60 events in several records."""
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(lines, "_BYTES_AT_ONCE", 700)
        patch.setattr(service.Service, "end", kill)
        answer(slice(60), "state")


def kill(*_):
    raise Killed


@pytest.mark.parametrize("states", [(None, None), ("a", None), (None, "b"), ("a", "b")])
def test_earlier_answers_stay_and_a_repeated_command_adds_none(answer, caplog, states):
    first = answer(slice(100), states[0])
    assert answer(slice(100), states[1]) == first
    assert "has earlier answers" not in caplog.text
    both = answer(slice(100, 110), states[1] and "c")
    assert (both.startswith(first), len(read_answers(both))) == (True, 110)
    assert "has earlier answers" in caplog.text
    assert len(read_answers(answer(slice(110, 115), states[1], overwrite=True))) == 5


def test_answers_of_other_columns_are_kept_unless_overwritten(answer, tmp_path):
    first = answer(slice(10))
    with pytest.raises(InputError, match="--overwrite"):
        answer(slice(10), top=2)
    assert (tmp_path / "out.csv").read_text() == first
    assert "top2" in read_answers(answer(slice(10), top=2, overwrite=True))


@pytest.mark.parametrize("change", ["none", "added to", "replaced", "removed"])
def test_a_file_that_changed_after_a_kill_loses_no_row(answer, tmp_path, monkeypatch, change):
    out = tmp_path / "out.csv"
    first = answer(slice(20), "state")
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(output.FileOutput, "write", lambda _, text: text and kill())
        answer(slice(60), "state")
    header = first.splitlines(keepends=True)[0]
    found = {"none": first, "added to": first + "1,x,y,9,0.5,", "replaced": header + "1,x,y,9,0.5,\n" * 90}
    out.write_text(found[change]) if change in found else out.unlink()
    after = answer(slice(60), "state")
    missing = answer(slice(60), overwrite=True).removeprefix(first)
    assert after == found.get(change, header).removesuffix("\n") + "\n" + missing


def test_what_a_running_command_keeps_is_not_written_by_another(links_run, answer, tmp_path):
    out, state = tmp_path / "out.csv", tmp_path / "state"
    with start_command("stream", links_run, "--out", out, "--state", state, stdin=subprocess.PIPE) as process:
        process.stdin.write(LATER[:5].to_csv(index=False))
        process.stdin.flush()
        wait_until(lambda: out.exists() and out.read_text().count("\n") == 6)
        before = out.read_text()
        for options in {}, {"overwrite": True}, {"state": "other"}:
            with pytest.raises(InputError, match="another stream is writing"):
                answer(slice(9, 20), **options)
        with pytest.raises(InputError, match="another stream is running"):
            spikeloom.open_stream(links_run).save(state)
        assert out.read_text() == before

        out.unlink()
        error = process.communicate(LATER[5:9].to_csv(index=False, header=False))[1]
    assert (process.returncode, "was deleted or replaced" in " ".join(error.split())) == (2, True)
    assert (
        read_answers(answer(slice(0), "state")).score.tolist()
        == spikeloom.predict(links_run, LATER).score[5:9].tolist()
    )


def test_events_are_on_the_disk_before_their_answers(answer, tmp_path, monkeypatch):
    synced = []

    def note(descriptor):
        name = Path(f"/proc/self/fd/{descriptor}").readlink().name
        out = tmp_path / "out.csv"
        synced.append((name, out.read_text().count("\n")))

    monkeypatch.setattr(os, "fsync", note)
    answer(slice(10), "state")
    place = synced.index(("state.journal", 1))
    assert synced[place + 1] == ("out.csv", 11)


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_that_grows_byte_by_byte_is_answered_once(events_run, tmp_path, encoding, ending):
    table = LATER[:3].assign(source="é€")[["source", "target", "time", "channel", "rating", "amount"]]
    whole = table.to_csv(index=False, lineterminator=ending).encode(encoding)
    data, out = tmp_path / "in.csv", tmp_path / "out.csv"
    cuts = range(len(whole) + 1)
    waited = 0
    for size in [*cuts[:40:13], *cuts[len(whole) * 3 // 4 - 10 :]]:
        data.write_bytes(whole[:size])
        waited += spikeloom.stream(events_run, data, out, state=tmp_path / "state", encoding=encoding)["stream"][
            "waiting"
        ]
    answers = read_answers(out.read_text())
    assert (answers.line.tolist(), waited > 20) == (["2", "3", "4"], True)
    assert answers.score.tolist() == spikeloom.predict(events_run, table).score.tolist()


def test_a_compressed_file_that_is_still_written_waits_too(links_run, tmp_path):
    text = LATER.to_csv(index=False).encode()
    whole = gzip.compress(text[:5_000]) + gzip.compress(text[5_000:])
    data, out = tmp_path / "in.csv.gz", tmp_path / "out.csv"
    for size in 900, len(gzip.compress(text[:5_000])), len(whole) - 700, len(whole) - 3, len(whole):
        data.write_bytes(whole[:size])
        counts = spikeloom.stream(links_run, data, out, state=tmp_path / "state")["stream"]
        assert (counts["waiting"], counts["malformed"]) == (size < len(whole), 0)
    assert read_answers(out.read_text()).score.tolist() == spikeloom.predict(links_run, LATER).score.tolist()
    data.write_bytes(whole[:900])
    with pytest.raises(InputError, match=r"in\.csv\.gz"):
        spikeloom.stream(links_run, data, io.StringIO())


def test_only_a_file_with_a_state_needs_its_last_line_end(links_run, tmp_path):
    text = LATER[:5].to_csv(index=False).rstrip()
    assert len(streamed(links_run, text, tmp_path)[0]) == 5
    waiting = command("stream", links_run, tmp_path / "lines.txt", "--state", tmp_path / "state")
    assert (len(read_answers(waiting.out)), "1 unfinished line" in waiting.err) == (4, True)
    with start_command("stream", links_run, "--state", tmp_path / "piped", stdin=subprocess.PIPE) as process:
        assert len(read_answers(process.communicate(text)[0])) == 5
    counts = streamed(links_run, text, tmp_path, state=tmp_path / "piped")[1]
    assert (counts["answered"], counts["waiting"]) == (0, 0)


def test_a_file_that_is_empty_for_a_moment_keeps_its_place(links_run, tmp_path):
    texts = LATER[:50].to_csv(index=False), "", "source,tar", LATER[:60].to_csv(index=False)
    assert [len(streamed(links_run, text, tmp_path, state=tmp_path / "state")[0]) for text in texts] == [50, 0, 0, 10]


@pytest.mark.usefixtures("killed")
def test_any_changed_byte_or_lost_line_of_a_journal_is_refused(tmp_path):
    state, path = tmp_path / "state", tmp_path / "state.journal"
    whole = path.read_bytes()
    rows = whole.splitlines(keepends=True)
    places = [*range(len(rows[0])), *range(len(rows[0]), len(whole), 23), *range(len(whole) - 12, len(whole))]
    changed = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    for damaged in [*changed, *(b"".join(rows[:row] + rows[row + 1 :]) for row in range(len(rows) - 1))]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"is damaged \(line"):
            journal.read_journal(state)


@pytest.mark.usefixtures("killed")
def test_a_damaged_state_is_refused_and_nothing_is_written(links_run, answer, tmp_path):
    state, path = tmp_path / "state", tmp_path / "state.journal"
    snapshot, whole = state.read_bytes(), path.read_bytes()
    LATER[:70].to_csv(tmp_path / "in.csv", index=False)
    spikeloom.stream(links_run, tmp_path / "in.csv", io.StringIO(), state=tmp_path / "other")
    for file, content, cause in [
        (state, b"", "is empty, so the state is damaged"),
        (state, None, "state.journal has events"),
        (state, snapshot[:-9], "is truncated"),
        (state, (tmp_path / "other").read_bytes(), "follows another snapshot"),
        (path, whole.replace(b'"a1', b'"a2', 1), "its checksum does not match"),
        (path, b"[" + whole[1:], "is damaged or is not"),
    ]:
        file.unlink() if content is None else file.write_bytes(content)
        before = contents(tmp_path)
        with pytest.raises(InputError, match=cause):
            answer(slice(70), "state", overwrite=True)
        with pytest.raises(InputError, match=cause):
            spikeloom.open_stream(links_run, state=state)
        assert contents(tmp_path) == before
        state.write_bytes(snapshot)
        path.write_bytes(whole)

    path.unlink()  # as the message advises
    assert read_answers(answer(slice(70), "state")).line.tolist() == list(map(str, range(2, 72)))


@pytest.mark.usefixtures("killed")
def test_only_a_torn_last_record_is_dropped(links_run, tmp_path):
    path = tmp_path / "state.journal"
    *kept, last, _ = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(kept) + last[:-20])
    lost = len(json.loads(last[:-10])["lines"])
    assert 0 < lost < 60
    assert spikeloom.open_stream(links_run, state=tmp_path / "state").events == len(EARLIER) + 60 - lost


@pytest.mark.usefixtures("killed")
def test_a_kill_between_a_snapshot_and_its_new_journal_counts_no_event_twice(links_run, answer, tmp_path, monkeypatch):
    monkeypatch.setattr(journal.Journal, "clear", kill)
    for _ in range(2):
        with pytest.raises(Killed):
            answer(slice(60), "state")
        assert spikeloom.open_stream(links_run, state=tmp_path / "state").events == len(EARLIER) + 60


@pytest.mark.parametrize("name", ["state", "copy"])
def test_a_save_from_python_keeps_the_place_in_the_file(links_run, answer, tmp_path, name):
    answer(slice(50), "state")
    stream = spikeloom.open_stream(links_run, state=tmp_path / "state")
    for _ in range(2):
        stream.save(tmp_path / name)
    assert (
        read_answers(answer(slice(80), name)).score.tolist() == spikeloom.predict(links_run, LATER[:80]).score.tolist()
    )


def test_a_save_does_not_undo_what_a_command_did_meanwhile(links_run, answer, tmp_path):
    answer(slice(50), "state")
    stream = spikeloom.open_stream(links_run, state=tmp_path / "state")
    answer(slice(80), "state")
    stream.observe(*ends(LATER[50:55]))
    with pytest.raises(InputError, match="has changed since"):
        stream.save(tmp_path / "state")
    assert spikeloom.open_stream(links_run, state=tmp_path / "state").events == len(EARLIER) + 80


@pytest.mark.parametrize("version", [5, 6])
@pytest.mark.parametrize("name", ["pause", "typo", "stopped"])
def test_a_stored_state_opens_whole(tmp_path, version, name):
    """Each has taken in 40 lines, of which the last is far ahead: after a pause, or mistyped.

    Its snapshot has 20 of them, and its journal the rest; but `stopped` has all in its snapshot.
    """
    folder = shutil.copytree(FIXTURES / f"version{version}-streams", tmp_path / "stored")
    expected = json.loads((folder / "expected.json").read_text())[name]
    data = folder / expected["data"]
    spikeloom.stream(folder / "run", data, tmp_path / "rest.csv", state=folder / f"{name}.state")
    rest = pd.read_csv(tmp_path / "rest.csv")
    assert rest.line.tolist() == list(range(42, 62))
    np.testing.assert_allclose(rest.score, expected["scores"], rtol=1e-9)
    assert spikeloom.open_stream(folder / "run", state=folder / f"{name}.state").events == expected["events"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b'"follows": "', b'"follows": "0', "follows another"), (b'"progress"', b'"prngress"', "has no 'progress'")],
)
def test_damage_to_a_journal_with_no_checksums_is_refused_where_it_shows(tmp_path, old, new, cause):
    folder = shutil.copytree(FIXTURES / "version5-streams", tmp_path / "stored")
    path = folder / "typo.state.journal"
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=cause):
        spikeloom.open_stream(folder / "run", state=folder / "typo.state")
