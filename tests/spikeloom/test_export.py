"""`spikeloom export`: the example program answers as Python does."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch

import spikeloom
from spikeloom import InputError, nn
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify
from tests.c_programs import answers, build, execute, passes_self_test
from tests.conftest import ROOT
from tests.sequence_runs import INPUTS, SAMPLES, STEPS, WIDTH, convert, convert_recurrent
from tests.streams.conftest import events_run, links_run  # noqa: F401
from tests.streams.events import EARLIER, EVENTS, LATER, LINKS, payments, streamed
from tests.streams.test_attributes import CLASSES, JODIE, LISTED, NODES, SALES, WIDE
from tests.tables import SMALL, command, contents, graph_tables

HOSTILE = ['a"; */ #include <x> /* ??/', "=1+1\\", "naïve %s\n"]


def exported(run_folder, tmp_path, *flags, **options):
    spikeloom.export(run_folder, tmp_path / "c", **options)
    program = build(tmp_path / "c", *flags)
    assert passes_self_test(program)
    return program


def as_lines(samples):
    rows = samples.swapaxes(0, 1).reshape(samples.shape[0] * samples.shape[1], -1)
    return pd.DataFrame(rows).to_csv(index=False, header=False)


def leaky(**options):
    return nn.Linear(INPUTS, WIDTH), nn.Neurons(tau=2.0), nn.LeakyReadout(WIDTH, 3, 0.7, **options)


MODELS = {
    "recurrent": convert_recurrent,
    "mean": lambda out: convert(out, nn.Linear(INPUTS, WIDTH), nn.Neurons(), nn.CountReadout(WIDTH, 3, mean=True)),
    "leaky": lambda out: convert(out, *leaky()),
    "each step": lambda out: convert(out, *leaky(each_step=True), targets=torch.rand(STEPS, SAMPLES, 3)),
    "convolution": lambda out: convert(
        out,
        *(nn.Conv2d(2, 3, 3, padding=1), nn.Neurons(tau=2.0), nn.MaxPool2d(2), nn.Flatten(2), nn.CountReadout(27, 3)),
        shape=(2, 6, 6),
    ),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_sequence_model_keeps_its_state_and_answers_as_infer(tmp_path, model):
    MODELS[model](tmp_path / "run")
    program = exported(tmp_path / "run", tmp_path)
    shape = Run(tmp_path / "run").network.chain.gather.shape
    long = (np.random.default_rng(0).random((3 * STEPS, 1, *shape)) < 0.4) * 1
    loaded = spikeloom.load(tmp_path / "run")
    found, warnings = answers(program, as_lines(long), "--lasting")
    expected = loaded.infer(long)
    wanted = expected.outputs[-1] if model == "each step" else expected.logits
    np.testing.assert_allclose(found.iloc[-1, -3:].astype(float), wanted[0], rtol=1e-12)
    assert (len(found), warnings) == (3 * STEPS, [])


def test_classes_stay_text_and_a_bad_line_costs_only_its_sample(tmp_path):
    convert_recurrent(tmp_path / "run", names=HOSTILE)
    program = exported(tmp_path / "run", tmp_path)
    samples = (np.random.default_rng(0).random((STEPS, 9, INPUTS)) < np.linspace(0, 1, 9)[:, None]) * 1
    lines = as_lines(samples).splitlines()
    lines[STEPS + 2] = "1,2"
    found, warnings = answers(program, "\r\n".join(["a,header", *lines]))
    expected = spikeloom.predict(tmp_path / "run", samples)["class"].drop(1)
    assert found["class"].str.removeprefix("'").tolist() == expected.tolist()
    assert found.columns[-3:].tolist() == [HOSTILE[0], "'" + HOSTILE[1], HOSTILE[2]]
    assert warnings == [
        f"line {STEPS + 4} is skipped: it does not have 10 values",
        "sample 1 has no answer, as it lacks a step",
    ]


@pytest.mark.parametrize(
    "options", [{}, {"preset": "sparse"}, {"class_weights": "balanced", "fanouts": (2, 2)}], ids=str
)
def test_a_tree_gets_the_runs_class(tmp_path, options):
    edges, labels = graph_tables()
    labels = labels.drop(labels.index[labels.iloc[:, 1] == labels.iloc[0, 1]][25:])
    spikeloom.train(edges, tmp_path / "run", labels=labels, **SMALL | options)
    program = exported(tmp_path / "run", tmp_path, test_samples=30)
    opened = Run(tmp_path / "run")
    logits = classify(opened.network, opened.data.whole, opened.test_nodes(30))[0] * opened.network.scale
    found = answers(program, (tmp_path / "c" / "example.csv").read_text())[0]
    np.testing.assert_allclose(found.iloc[:, 3:], logits, rtol=1e-12)
    assert (
        found["class"].str.removeprefix("'").tolist()
        == opened.task.predictions(logits, opened.data.classes)[0].tolist()
    )


def busy():
    """Nodes have more partners than they remember, with bursts, loops, dates, and outcomes that have their own time."""
    table = payments(accounts=60).assign(target=lambda rows: rows.target.sample(frac=1, random_state=0).to_numpy())
    table = table.loc[table.index.repeat(1 + (table.index % 9 == 0) * 2)].reset_index(drop=True)
    times = pd.Timestamp("2024-02-27") + pd.to_timedelta(table.time // 40, unit="h")
    seen = (times + pd.to_timedelta(table.index % 50, unit="h")).where(table.index % 7 > 0)
    return table.assign(time=times, seen=seen, channel=table.channel.where(table.index % 5 > 0)).replace(
        {"a1": "é" * 90, "web": "Überweisung", "shop": "ÉPICERIE"}
    )


STREAMS = {
    "links": (busy(), LINKS | {"attributes": "channel", "outcomes": "rating", "outcome_delay": "1d", "widths": (20,)}),
    "events": (busy(), EVENTS | {"outcome_delay": None, "outcome_time": "seen", "remove_dead": True, "prune": 0.8}),
    "regional": (
        busy()
        .assign(time=lambda rows: rows.time.dt.strftime("%d.%m.%Y %H:%M"), online=lambda rows: rows.index % 3 > 0)
        .to_csv(index=False, sep=";", decimal=","),
        LINKS | {"attributes": "amount,online"},
    ),
    "range": (WIDE, CLASSES | {"attributes": "v1..v40"}),
    "list": (LISTED, CLASSES | {"attributes": "vector"}),
    "jodie": (JODIE, CLASSES | {"attributes": "comma_separated_list_of_features"}),
    "attributes": (SALES, LINKS | {"features": NODES}),
}


@pytest.mark.parametrize("name", STREAMS)
def test_events_get_the_scores_of_stream(tmp_path, name):
    table, options = STREAMS[name]
    text = table if isinstance(table, str) else table.to_csv(index=False)
    (tmp_path / "events.csv").write_text(text)
    spikeloom.train(tmp_path / "events.csv", tmp_path / "run", **options | {"epochs": 2})
    found, warnings = answers(exported(tmp_path / "run", tmp_path), text)
    expected = streamed(tmp_path / "run", text, tmp_path, history="none")[0]
    np.testing.assert_allclose(found.score, expected.score, rtol=2e-9)
    assert expected.score.nunique() > 50
    assert (found.get("class", found.source).tolist(), warnings) == (
        expected.get("class", expected.source).tolist(),
        [],
    )


def test_a_released_run_exports(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/version5-streams", tmp_path / "stored")
    text = (folder / "pause.csv").read_text()
    text += text.splitlines(keepends=True)[-1] * 2 + text.splitlines()[-1].replace(",1", ",2", 1)
    found = answers(exported(folder / "run", tmp_path), text)[0]
    np.testing.assert_allclose(
        found.score, streamed(folder / "run", text, tmp_path, history="none")[0].score, rtol=2e-9
    )


def test_a_malformed_line_is_named_and_skipped(events_run, tmp_path):  # noqa: F811
    program = exported(events_run, tmp_path)
    lines = LATER[LATER.columns[::-1]].to_csv(index=False).encode().splitlines()
    clean = answers(program, b"\n".join(lines))[0]
    bad = [
        b"0,3,web,much,9000,a1,a2",
        b"0,3,web,1,soon,a1,a2",
        b"0,3,web,1,1,a1,a2",
        b'"open',
        b"x" * 300_000,
        b"a\0b",
        b"0,3",
        b"0,3,web,1,9999999,a1,a2",
        b"0,3,w\xe9b,1,9000,a1,a2",
        b"0,3,web,1,9000,a1",
    ]
    found, warnings = answers(program, b"\r\n".join([b"\xef\xbb\xbf" + lines[0], *lines[1:9], *bad, b",,", *lines[9:]]))
    assert found.score.tolist() == clean.score.tolist()
    assert sorted(warning.partition(" is skipped")[0] for warning in warnings) == [f"line {n}" for n in range(10, 20)]
    assert execute(program, text="no,events,here")[0] == 2
    for table, cause in (
        (LATER.rename(columns={"source": "to", "target": "from"}), "does not name source, target and time"),
        (LATER.drop(columns="amount"), "lacks the column amount"),
    ):
        status, _, err = execute(program, text=table.to_csv(index=False))
        assert (status, cause in err) == (2, True)


def test_an_outcome_may_come_later(tmp_path):
    spikeloom.train(EARLIER, tmp_path / "run", **EVENTS | {"outcome_delay": 30})
    blocks = [LATER[first : first + 10] for first in range(0, len(LATER), 10)]
    parts = []
    for block, earlier in zip(blocks[3:], blocks, strict=False):  # some come twice, and some for no event
        outcomes = pd.concat([earlier, earlier[:1], earlier[:1].assign(time=earlier.time.max() + 0.5)])
        parts += [block.assign(rating=""), outcomes.assign(note="outcome")]
    text = pd.concat([*(block.assign(rating="") for block in blocks[:3]), *parts]).to_csv(index=False)
    found, warnings = answers(exported(tmp_path / "run", tmp_path), text)
    expected, counts = streamed(tmp_path / "run", text, tmp_path, history="none")
    np.testing.assert_allclose(found.score, expected.score.dropna(), rtol=2e-9)
    assert len(warnings) == 12 * len(blocks[3:]) - counts["outcomes"] > 100


def test_a_full_table_forgets_the_node_that_was_idle_longest(links_run, tmp_path):  # noqa: F811
    program = exported(links_run, tmp_path, nodes=4)
    events = "a,b,1\nc,d,2\na,b,3\ne,f,4\n"
    found, warnings = answers(program, events + "a,b,5\nc,d,5\nx,y,5\n")
    assert found.score[5] == found.score[6] == found.score[0] != found.score[4]
    assert warnings == ["6 nodes lost their history, as the table was full; raise SL_NODES"]
    crowded = build(tmp_path / "c", "-DSL_NODES=7", "-DSL_BACKLOG=2")
    assert len(answers(crowded, EARLIER.to_csv(index=False))[1]) == 2


def test_a_state_of_other_sizes_is_refused_and_the_headers_serve_cpp(links_run, tmp_path):  # noqa: F811
    spikeloom.export(links_run, tmp_path, nodes=20)
    (tmp_path / "main.c").unlink()
    (tmp_path / "mine.cpp").write_text(
        '#include <cstdio>\n#include "stream.h"\nstatic sl_stream stream;\nint main() { sl_event event = {};'
        "if (!fread(&stream, 1, sizeof stream, stdin)) event.target = 1;"
        "int is_taken = sl_observe(&stream, &event); fwrite(&stream, 1, sizeof stream, stdout); return !is_taken; }"
    )
    state = b""
    for nodes, status in (20, 0), (20, 0), (19, 1):
        subprocess.run(f"cc -DSL_NODES={nodes} *.c mine.cpp", shell=True, cwd=tmp_path, check=True)
        result = subprocess.run(tmp_path / "a.out", input=state, capture_output=True)
        assert result.returncode == status
        state = result.stdout


def test_the_sizes_are_those_of_the_compiler(links_run, tmp_path):  # noqa: F811
    convert_recurrent(tmp_path / "run")
    for folder, kind, header in (tmp_path / "run", "0", "network.h"), (links_run, "sizeof(sl_stream)", "stream.h"):
        out = tmp_path / header
        figures = spikeloom.export(folder, out)["export"]
        program = (
            f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ printf("%zu", sizeof(sl_network) + {kind}); }}'
        )
        subprocess.run(["cc", "-xc", "-"], input=program.encode(), cwd=out, check=True)
        assert figures["memory_bytes"] == pytest.approx(int(execute(out / "a.out")[1]), rel=0.01, abs=8)
    assert "As C " in command("report", links_run).out
    assert f"{figures['flash_bytes']:,}" in (links_run / "report.html").read_text()


def test_a_users_changes_are_kept_and_what_has_no_form_is_refused(links_run, graph_folder, tmp_path):  # noqa: F811
    assert command("export", links_run, "--target", "c", "--out", tmp_path / "c").status == 0
    assert command("export", links_run, "--out", tmp_path / "c").status == 0
    (tmp_path / "c" / "main.c").write_text("mine")
    before = contents(tmp_path / "c")
    with pytest.raises(InputError, match="exists and differs"):
        spikeloom.export(links_run, tmp_path / "c", nodes=50)
    assert contents(tmp_path / "c") == before
    spikeloom.train(graph_folder, tmp_path / "gsat", model="gsat", epochs=1)
    with pytest.raises(InputError, match=r"has the stages .*Aggregate"):
        spikeloom.export(tmp_path / "gsat", tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_the_back_end_verifies_or_says_what_to_install(run, monkeypatch):
    assert spikeloom.verify(run, backend="c")["verify"]["c"]["mismatches"] == 0
    assert spikeloom.simulate(run, backend="c")["integer"] | {"backend": "native"} == spikeloom.simulate(run)["integer"]
    monkeypatch.setenv("CC", "no-such-compiler")
    result = command("verify", run, "--backend", "c")
    assert (result.status, "apt install gcc" in result.err) == (3, True)


@pytest.mark.skipif(not all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm"])), reason="no emulator")
def test_a_bare_cortex_m4_passes_the_self_test_and_can_fail_it(links_run, tmp_path):  # noqa: F811
    convert_recurrent(tmp_path / "run")
    for name, folder in ("sequence", tmp_path / "run"), ("stream", links_run):
        spikeloom.export(folder, tmp_path / name)
        assert on_cortex_m4(tmp_path / name) == (0, "The self-test passed.\n")
    source = tmp_path / "stream" / "network.c"
    source.write_text(source.read_text().replace("fires = v > ", "fires = v > 64 + "))
    assert on_cortex_m4(tmp_path / "stream") == (1, "The self-test FAILED.\n")


def on_cortex_m4(folder):
    sources = [path.name for path in folder.glob("*.c") if path.name != "main.c"]
    flags = "-mcpu=cortex-m4 -mthumb -O2 -Wall -Wextra -Werror -ffreestanding -nostdlib -T cortex-m4/link.ld"
    subprocess.run(
        ["arm-none-eabi-gcc", *flags.split(), "cortex-m4/start.c", *sources, "-lgcc"], cwd=folder, check=True
    )
    board = (
        "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -nic none -semihosting -kernel a.out"
    )
    result = subprocess.run(board.split(), cwd=folder, capture_output=True, text=True, timeout=120)
    return result.returncode, "".join(line for line in result.stderr.splitlines(True) if "self-test" in line)
