import inspect
import os
from dataclasses import replace

import numpy as np
import pytest

import spikeloom
from spikeloom.cli.app import app
from spikeloom.runs.folder import Run
from spikeloom.sim.availability import Installed
from spikeloom.sim.lava_runner import LavaRunner
from spikeloom.sim.native import NativeTrees
from tests.tables import SMALL_FLAGS, command, contents, start_command


def test_run_does_every_step(graph_folder, tmp_path):
    result = command("run", graph_folder, "--out", tmp_path / "run", *SMALL_FLAGS, "--json")
    summary = result.summary
    assert result.status == 0
    assert list(summary["data"].values())[:5] == [240, 2_000, 5, 3, 240]
    assert min(summary[kind][score] for kind in ("float", "integer") for score in ("micro_f1", "macro_f1")) > 0.85
    checked = {name: (check["nodes"], check["mismatches"]) for name, check in summary["verify"].items()}
    assert checked == {"native": (96, 0), "lava": (96, 0), "lava-stock": (48, 0)}
    assert summary["verify"]["lava"]["spikes"] == round(summary["firing"]["rate"] * 96 * 5 * (4 * 16 + 8))
    assert summary["energy"]["synaptic_ops_per_node"] > 0
    assert (summary["fit"]["fits"], summary["fit"]["cores"]) == (True, 2)
    assert command("report", tmp_path / "run", "--json").summary == summary


def test_every_back_end_simulates_alike(run):
    summaries = [spikeloom.simulate(run, backend=name, nodes=9) for name in ("native", "lava", "lava-stock")]
    assert [summary["integer"].pop("backend") for summary in summaries] == ["native", "lava", "lava-stock"]
    assert summaries[0] == summaries[1] == summaries[2]


def test_a_small_sample_does_not_replace_the_score_in_the_report(run):
    spikeloom.simulate(run)
    assert spikeloom.simulate(run, nodes=3)["integer"]["nodes"] == 3
    assert spikeloom.report(run)["integer"]["nodes"] == 96


def test_verify_covers_the_path_that_predict_takes(run, monkeypatch):
    monkeypatch.setattr(
        "spikeloom.sim.executor.NativeTrees",
        lambda chain: NativeTrees(chain._replace(gather=replace(chain.gather, seed=9))),
    )
    result = command("verify", run, "--backend", "native")
    assert (result.status, "logits differ" in result.err) == (1, True)


@pytest.mark.parametrize("backend", ["lava", "lava-stock"])
def test_one_corrupted_neuron_fails_verify(run, monkeypatch, backend):
    original = LavaRunner.__init__

    def corrupt(self, stage, *arguments, **options):
        last = stage.populations[-1]
        weights = last.projections[1].weights.copy()
        weights[5] = np.where(weights[5] > 0, -127, 127)
        last = replace(last, projections=(last.projections[0], replace(last.projections[1], weights=weights)))
        original(self, replace(stage, populations=(*stage.populations[:-1], last)), *arguments, **options)

    monkeypatch.setattr(LavaRunner, "__init__", corrupt)
    result = command("verify", run, "--backend", backend, "--nodes", 30, "--json")
    first = result.summary["verify"][backend]["first_difference"]
    assert (result.status, first["layer"], first["neuron"]) == (1, 2, 5)
    assert f"node '{first['node']}', step {first['step']}, layer 2 (layer2.hop0), slot 0, neuron 5" in result.err
    assert result.summary["verify"]["native"]["mismatches"] == 0
    spikeloom.report(run)
    assert "Not exact" in (run / "report.html").read_text()


def test_without_lava_no_back_end_is_silently_replaced(run, monkeypatch):
    monkeypatch.setattr("spikeloom.sim.availability.installed", lambda *_: Installed(False, False))
    for verb in "simulate", "verify":
        result = command(verb, run, "--backend", "lava")
        assert (result.status, "lava-nc==0.10.0" in result.err) == (3, True)
    result = command("verify", run, "--json")
    assert (list(result.summary["verify"]), "Nothing is verified on lava-stock" in result.err) == (["native"], True)
    assert "-m pip install --no-deps --ignore-requires-python lava-nc==0.10.0" in command("doctor").out


def test_doctor():
    backends = command("doctor", "--json").summary["backends"]
    assert [name for name, status in backends.items() if status["available"]] == [
        "native",
        "lava",
        "lava-stock",
        "sana-fe",
        "c",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no such file"), (b"", "empty"), (b"source,target,time\na,b,1\nc\n", "line 3"), (b"\x00\xff\x01" * 50, "")],
)
def test_bad_input_names_the_file_and_leaves_the_run_whole(run, tmp_path, content, cause):
    path, before = tmp_path / "edges.csv", contents(run)
    if content is not None:
        path.write_bytes(content)
    for line in (
        ["run", path, "--out", run, "--overwrite"],
        ["train", path, "--out", tmp_path / "new"],
        ["inspect", path],
    ):
        result = command(*line)
        assert (result.status, result.out) == (2, "")
        assert str(path) in result.err
        assert cause in result.err.lower()
    assert contents(run) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--aggregator", "max-after"], 2, "train --float-only"),
        (["--widths", "8"], 2, "each layer needs one hop"),
        (["--fanouts", "100,100"], 2, "10,101 slots, above the limit 4,096"),
        (["--snapshots", "5000"], 2, "1 to 1,024"),
        (["--epochs", "soon"], 2, "epochs = 'soon'"),
        (["--device", "abacus"], 2, "not a PyTorch device"),
        (["--device", "cuda:99"], 3, "not available"),
        (["--lava-python", "/no/such/python"], 2, "cannot be run"),
    ],
)
def test_options_are_refused_before_training(graph_folder, tmp_path, flags, status, message):
    result = command("run", graph_folder, "--out", tmp_path / "run", *flags)
    assert (result.status, message in result.err) == (status, True)
    assert not (tmp_path / "run").exists()


def test_a_float_only_model_trains_and_reports_but_does_not_convert(graph_folder, tmp_path):
    flags = "--aggregator", "max-after", "--float-only", "--json"
    assert command("train", graph_folder, "--out", tmp_path, *SMALL_FLAGS, *flags).summary["float"]["micro_f1"] > 0.7
    assert command("convert", tmp_path).status == 2
    assert "integer" not in spikeloom.report(tmp_path)


def test_a_config_file(graph_folder, tmp_path):
    config = graph_folder / "small.toml"
    config.write_text('\ufeffEpochs = 5\nfeature-size = 6\nwidths = [8]\nlabels = "labels.csv"\r\n', encoding="utf-8")
    flags = "--config", config, "--epochs", 1, "--fanouts", 2
    assert command("train", graph_folder / "edges.csv", "--out", tmp_path, *flags).status == 0
    manifest = Run(tmp_path).manifest
    assert [manifest.settings[key] for key in ("epochs", "feature_size", "widths", "tau")] == [1, 6, [8], 1]
    assert {"spikeloom", "python", "torch", "numpy"} <= set(manifest.versions)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "did you mean 'epochs'"),
        ("epochs = ", "not valid TOML"),
        ("[training]", "top level"),
        ("seed = true", "seed"),
        pytest.param("widths = " + "[" * 5_000 + "]" * 5_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_config_file(graph_folder, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    result = command("inspect", graph_folder, "--config", tmp_path / "bad.toml")
    assert (result.status, "bad.toml" in result.err, message in result.err) == (2, True, True)


@pytest.mark.parametrize("entry", app.registered_commands, ids=lambda entry: entry.name)
def test_a_command_has_each_parameter_of_its_function_with_its_default(entry):
    function = getattr(spikeloom, entry.name.replace("-", "_"))
    flags, arguments = (inspect.signature(side).parameters for side in (entry.callback, function))
    named = [name for name, argument in arguments.items() if argument.kind is not argument.VAR_KEYWORD]
    assert [name for name in named if name not in flags] == []
    optional = [name for name in named if flags[name].default is not inspect.Parameter.empty]
    assert [flags[name].default for name in optional] == [arguments[name].default for name in optional]
    assert command(entry.name, "--help").status == 0


def test_flags_reach_the_function_in_its_types_and_letter_case(monkeypatch):
    calls = []
    monkeypatch.setattr(spikeloom, "deploy", lambda **arguments: calls.append(arguments) or {}, raising=False)
    flags = "--limit=cores=60", "--limit=neurons=9", "--generation=n3c1", "--time-limit=1.5", "--nodes=3", "--dry-run"
    assert command("deploy", "folder", *flags, "--json").status == 0
    given = {name: value for name, value in calls[0].items() if value}
    assert given == {
        "run": "folder",
        "limit": ["cores=60", "neurons=9"],
        "generation": "N3C1",
        "time_limit": 1.5,
        "nodes": 3,
        "dry_run": True,
    }
    assert command("deploy", "folder", "--nodes=many").status == command("predict", "folder", "data").status == 2


def test_a_terminal_that_lacks_a_letter(tmp_path):
    (tmp_path / "edges.csv").write_text("a,b,1\nb,c,2\n")
    (tmp_path / "labels.csv").write_text("node,label\na,Zoë\n", "utf-8")
    with start_command("inspect", tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        assert "Zo\\xeb (1)" in process.communicate()[0]


def test_a_wrong_choice_of_snapshots_lists_the_right_ones(graph_folder):
    result = command("inspect", graph_folder, "--snapshots", "monthly")
    assert result.status == 2
    assert result.err.count("snapshots = 'monthly': give a count, 'distinct' (one per time), or hour") == 1
