"""`spikeloom stream`."""

import gzip
import subprocess

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.serving import journal, lines, output
from tests.sim.test_supervisor import wait_until
from tests.streams.events import EARLIER, LATER, Killed, ends, payments, read_answers, streamed
from tests.tables import command, start_command

NOW = EARLIER.time.max()
CLEAN = LATER.to_csv(index=False)
SPELLINGS = {
    "no header": LATER.to_csv(index=False, header=False),
    "only the needed columns": LATER.drop(columns="fraud").to_csv(index=False, header=False),
    "other order and case": LATER.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False),
    "semicolons": "\ufeffPayments\r\n\r\n" + LATER.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "tabs and quotes": LATER.to_csv(index=False, sep="\t", quoting=1),
    "spaces and comments": "# export\n" + LATER.to_string(index=False) + "\n\n# end",
    "two files in a row": LATER[:99].to_csv(index=False) + ",,,,,,\n" + LATER[99:].to_csv(index=False),
    "JSON lines": LATER.to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("text", [CLEAN, *SPELLINGS.values()], ids=["clean", *SPELLINGS])
def test_lines_in_any_spelling_give_the_batch_answers(events_run, tmp_path, text):
    expected = spikeloom.predict(events_run, LATER)
    answers, _ = streamed(events_run, text, tmp_path)
    assert answers.score.tolist() == expected.score.tolist()
    assert answers["class"].astype(str).tolist() == expected["class"].tolist()


def test_a_compressed_file_in_another_encoding(links_run, tmp_path):
    (tmp_path / "later.csv.gz").write_bytes(gzip.compress(CLEAN.encode("utf-16")))
    refused = command("stream", links_run, tmp_path / "later.csv.gz")
    assert (refused.status, "--encoding" in refused.err) == (2, True)
    result = command("stream", links_run, tmp_path / "later.csv.gz", "--encoding=utf-16")
    assert read_answers(result.out).score.tolist() == spikeloom.predict(links_run, LATER).score.tolist()
    assert "unused: 'amount', 'channel', 'rating', 'fraud'" in result.err


def test_bad_lines_are_named_and_cost_no_other(events_run, tmp_path, caplog):
    bad = {
        b"a1,a2": "the row is too short: 2 values",
        b"a1,a2,noon,5,web,3,0": "the time 'noon' is not a number",
        b"a1,a2,inf,5,web,3,0": "the time 'inf' is not a number",
        b",a2,99999,5,web,3,0": "the source is missing",
        b"a1,a2,99999,much,web,3,0": "amount is 'much'",
        b'"a1,a2,99999,5,web,3,0': "a quote opens here",
        b"a\xff,a2,99999,5,web,3,0": "not text in this encoding",
        b'{"source": ': "not valid JSON",
        b"x" * 300_000: "longer than the limit",
    }
    rows = CLEAN.encode().splitlines()
    text = b"\n".join([*rows[:50], *bad, *rows[50:]])
    answers, counts = streamed(events_run, text, tmp_path)
    assert answers.score.tolist() == spikeloom.predict(events_run, LATER).score.tolist()
    assert counts["malformed"] == len(bad)
    for line, cause in enumerate(bad.values(), 51):
        assert f"line {line} is skipped: {cause}" in caplog.text

    result = command("stream", events_run, tmp_path / "lines.txt", "--strict")
    assert (result.status, len(read_answers(result.out)), "line 51: the row is too short" in result.err) == (
        2,
        49,
        True,
    )


def test_top_gives_the_targets_before_the_event_and_no_formula(links_run, tmp_path):
    text = f'a3,"=SUM(1,2)",{NOW + 1}\na3,a1,{NOW + 2}\n'
    answers, _ = streamed(links_run, text, tmp_path, top=100)
    expected = spikeloom.open_stream(links_run).top("a3", NOW + 1, 2)
    assert answers.loc[0, ["top1", "score1", "top2", "score2"]].tolist() == [*expected[0], *expected[1]]
    assert answers.target[0] == "'=SUM(1,2)"
    assert ["'=SUM(1,2)" in answers.loc[row, "top1":].tolist() for row in range(2)] == [False, True]


def test_a_pipe_is_answered_line_by_line_and_a_kill_loses_nothing(links_run, tmp_path):
    expected = spikeloom.predict(links_run, LATER).score.tolist()
    rows = LATER[["source", "target", "time"]].to_csv(index=False, header=False).splitlines(keepends=True)
    found = []
    for some in rows[:30], rows[30:60]:
        with start_command("stream", links_run, "--state", tmp_path / "state", stdin=subprocess.PIPE) as process:
            assert process.stdout.readline() == "line,source,target,time,score,note\n"
            for row in some:
                process.stdin.write(row)
                process.stdin.flush()
                found.append(float(process.stdout.readline().split(",")[4]))
            wait_until(lambda: '"unanswered": ""' in (tmp_path / "state.journal").read_text().splitlines()[-1])
            second = command("stream", links_run, "--state", tmp_path / "state")
            assert (second.status, "another stream is running" in second.err) == (2, True)
            process.kill()
    assert found == expected[:60]
    stream = spikeloom.open_stream(links_run, state=tmp_path / "state")
    assert stream.events == len(EARLIER) + 60
    assert stream.process(*ends(LATER[60:])).tolist() == expected[60:]


@pytest.mark.parametrize("late", ["skip", "now"])
def test_a_file_that_is_cut_off_at_every_write_is_answered_once(events_run, tmp_path, monkeypatch, late):
    table = LATER[:150].copy()
    table.loc[[20, 90], "time"] -= 500
    table.loc[[40, 41, 70], "time"] += [9_000, 10**6, -20]
    table.loc[120:, "time"] += 10**7
    data = tmp_path / "later.csv"
    table.to_csv(data, index=False)
    spikeloom.stream(events_run, data, tmp_path / "unbroken.csv", state=tmp_path / "unbroken", late=late)
    monkeypatch.setattr(lines, "_BYTES_AT_ONCE", 333)
    monkeypatch.setattr(journal.Journal, "is_long", property(lambda _: random.random() < 0.3))
    random = np.random.default_rng(0)

    def part_then_killed(write):
        def maybe(owner, content):
            if random.random() > 0.2:
                return write(owner, content)
            whole = content.encode() if isinstance(content, str) else content
            part = whole[: random.integers(len(whole) + 1)]
            write(owner, part.decode() if isinstance(content, str) else part)
            raise Killed

        return maybe

    monkeypatch.setattr(journal.Journal, "_append", part_then_killed(journal.Journal._append))
    monkeypatch.setattr(output.FileOutput, "write", part_then_killed(output.FileOutput.write))
    kills = 0
    while True:
        try:
            spikeloom.stream(events_run, data, tmp_path / "broken.csv", state=tmp_path / "broken", late=late)
            break
        except Killed:
            kills += 1
    assert kills > 10
    assert (tmp_path / "broken.csv").read_text() == (tmp_path / "unbroken.csv").read_text()
    broken, unbroken = (spikeloom.open_stream(events_run, state=tmp_path / name) for name in ("broken", "unbroken"))
    assert broken.events == unbroken.events


def test_a_killed_command_goes_on_where_it_was(links_run, tmp_path):
    table = payments(150_000, seed=1).assign(time=lambda table: table.time + NOW)[["source", "target", "time"]]
    table.to_csv(tmp_path / "later.csv", index=False)
    out = tmp_path / "answers.csv"
    arguments = "stream", links_run, tmp_path / "later.csv", "--state", tmp_path / "state", "--out", out
    with start_command(*arguments) as process:
        wait_until(lambda: out.exists() and out.stat().st_size > 300_000)
        process.kill()
    counts = command(*arguments, "--json").summary["stream"]
    assert 0 < counts["answered"] < len(table)
    assert counts["events"] == len(EARLIER) + len(table)
    assert read_answers(out.read_text()).score.tolist() == spikeloom.predict(links_run, table).score.tolist()


def test_a_state_follows_a_growing_file_and_then_another(links_run, tmp_path):
    options = {"state": tmp_path / "state"}
    parts = LATER[:100].to_csv(index=False), LATER[:250].to_csv(index=False), LATER[250:].to_csv(index=False, sep="|")
    answers = pd.concat(streamed(links_run, text, tmp_path, **options)[0] for text in parts)
    assert answers.score.tolist() == spikeloom.predict(links_run, LATER).score.tolist()
    counts = streamed(links_run, CLEAN, tmp_path, **options)[1]
    assert (counts["late"] + counts["repeated"], counts["out_of_order"]) == (len(LATER), 0)


def test_no_file_of_the_users_is_replaced(links_run, tmp_path):
    data = tmp_path / "later.csv"
    data.write_text(CLEAN)
    (tmp_path / "notes").write_text("mine")
    for flags in (
        ("--out", tmp_path / "notes"),
        ("--state", tmp_path / "notes"),
        ("--state", data),
        ("--out", data, "--overwrite"),
        ("--out", tmp_path / "both", "--state", tmp_path / "both"),
    ):
        assert command("stream", links_run, data, *flags).status == 2
    assert (data.read_text(), (tmp_path / "notes").read_text()) == (CLEAN, "mine")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["later.csv", "notes"]


def test_a_missing_attribute_ends_it_and_a_missing_outcome_is_named(events_run, tmp_path, caplog):
    with pytest.raises(InputError, match="scores an event with its amount"):
        streamed(events_run, LATER.drop(columns="amount").to_csv(index=False), tmp_path)
    unrated = LATER.drop(columns="rating")
    answers, _ = streamed(events_run, unrated.to_csv(index=False), tmp_path)
    assert answers.score.tolist() == spikeloom.predict(events_run, unrated).score.tolist()
    assert caplog.text.count("has no rating") == 2


def test_a_time_is_given_back_as_it_was_written(links_run, tmp_path):
    text = f"source;target;time\na1;a2;{NOW + 1}\na1;a3;{NOW + 1},5\n"
    assert streamed(links_run, text, tmp_path)[0].time.tolist() == [f"{NOW + 1}", f"{NOW + 1},5"]
