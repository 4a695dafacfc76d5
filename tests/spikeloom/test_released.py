"""The two promises to users: released programs keep working, and stored runs keep opening.

Never write a fixture again. Add to the list of the API, and migrate runs on loading.
"""

import inspect
import json
import shutil
import subprocess
import sys
from typing import get_args, get_type_hints

import numpy as np
import pandas as pd
import pytest
import torch
import typer

import spikeloom
from spikeloom.cli.app import app
from spikeloom.conversion.files import fingerprint
from spikeloom.runs.folder import Run
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.executor import classify
from spikeloom.steps.option_keys import ReadOptions, TrainOptions
from spikeloom.training.models import EveryOption, parse_settings
from spikeloom.training.settings import READING_OPTIONS
from tests.conftest import ROOT
from tests.tables import SMALL_FLAGS, command

FIXTURES = ROOT / "tests" / "fixtures"
VERSION_1 = FIXTURES / "version1"
VERSION_2 = FIXTURES / "version2"
VERSION_3 = FIXTURES / "version3"
VERSION_4 = FIXTURES / "version4"
VERSION_5 = FIXTURES / "version5"
API = json.loads((FIXTURES / "released-api.json").read_text())


def spelled(parameter):
    """As the list has it: `*name` takes only a keyword, and `**name` takes them all."""
    stars = {parameter.KEYWORD_ONLY: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    return stars + parameter.name + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")


def test_every_released_name_exists():
    assert all(hasattr(spikeloom, name) for name in API["names"])
    assert all(hasattr(spikeloom.nn, name) for name in API["nn"])


@pytest.mark.parametrize("name", API["functions"])
def test_a_function_keeps_its_arguments_and_their_defaults(name):
    released = API["functions"][name].split()
    now = list(map(spelled, inspect.signature(getattr(spikeloom, name)).parameters.values()))
    positional = [argument for argument in released if not argument.startswith("*")]
    assert now[: len(positional)] == positional
    assert set(released) <= set(now)
    assert all("=" in argument for argument in set(now) - set(released))


@pytest.mark.parametrize("name", API["flags"])
def test_a_command_keeps_its_flags(name):
    parameters = typer.main.get_command(app).commands[name].params
    assert set(API["flags"][name].split()) <= {flag for parameter in parameters for flag in parameter.opts}


@pytest.mark.parametrize("model", API["defaults"])
def test_every_released_option_is_taken_and_keeps_its_default_unless_it_was_retuned(model):
    released = API["defaults"][model]
    retuned = {"fading", "dropout", "learning_rate", "weight_decay", "recency"} if model == "spikenet" else set()
    then, now = (parse_settings(options).model_dump() for options in (released, {"model": model}))
    assert {name for name in now if now[name] != then[name]} == retuned


def test_bfloat16_is_accepted_and_changes_nothing(run, graph_folder, tmp_path):
    result = command("train", graph_folder, "--out", tmp_path / "other", *SMALL_FLAGS, "--precision=bfloat16")
    assert "--precision has no effect" in result.err
    assert Run(tmp_path / "other").manifest["files"] == Run(run).manifest["files"]


def test_editors_are_told_every_option():
    assert TrainOptions.__annotations__.keys() == EveryOption.model_fields.keys()
    assert ReadOptions.__annotations__.keys() == READING_OPTIONS | {"model"}
    for step in spikeloom.train, spikeloom.run, spikeloom.demo, spikeloom.compare:
        hints = get_type_hints(step)
        assert (get_args(hints["options"]), hints["return"]) == ((TrainOptions,), Summary)


def test_editors_are_told_every_key_of_a_summary(run, graph_folder):
    def check(found, described):
        hints = get_type_hints(described)
        assert type(found) is dict
        assert found.keys() <= hints.keys()
        for key, value in found.items():
            if hasattr(hints[key], "__total__"):
                check(value, hints[key])

    spikeloom.deploy(run, dry_run=True, nodes=2)
    summary = spikeloom.compare(graph_folder, run, models="propagation")
    assert {"deploy", "comparison", "energy", "report"} < summary.keys()
    check(summary, Summary)


@pytest.mark.parametrize("model", ["spikenet", "gsat"])
def test_a_run_of_format_version_1_predicts_as_it_did(tmp_path, model):
    run = shutil.copytree(VERSION_1 / model, tmp_path / "run")
    expected = json.loads((VERSION_1 / f"{model}-expected.json").read_text())
    table = spikeloom.predict(run, VERSION_1 / "later.csv")
    assert dict(zip(table["node"], table["class"], strict=True)) == expected["classes"]
    np.testing.assert_allclose(table["confidence"], expected["confidence"], atol=1e-9)
    stored = spikeloom.report(run)
    assert stored["integer"] == expected["integer"]
    again = spikeloom.simulate(run)
    assert (again["integer"], again["firing"]) == (expected["integer"], expected["firing"])
    assert again["energy"]["work_per_node"] == pytest.approx(stored["energy"]["work_per_node"])


@pytest.mark.parametrize("name", ["spikenet", "gsat", "concat-max", "shared-spikes", "stack"])
def test_a_checkpoint_of_version_1_gives_its_network_and_its_model(name):
    run = Run(VERSION_1 / name)
    assert fingerprint(run.checkpoint.quantize()) == fingerprint(run.network)
    trained = spikeloom.load(run.path)
    loader = trained.loader("all")
    with torch.no_grad():
        logits = trained.model(loader.inputs(loader.nodes))
    logits = logits.sum(0) if logits.ndim == 3 else logits
    integer = classify(run.network, run.graph.whole, loader.nodes)[0] * run.network.scale
    if run.checkpoint.model.is_quantized:
        np.testing.assert_allclose(logits, integer, atol=1e-4)
    else:
        assert np.median(np.abs(logits.numpy() - integer)) < 0.02 * np.abs(integer).mean()


def test_a_float_only_run_of_version_1_loads_and_reports(tmp_path):
    run = shutil.copytree(VERSION_1 / "max-after", tmp_path / "run")
    trained = spikeloom.load(run)
    right = [trained.model(trees).argmax(1) == labels for trees, labels in trained.loader("test")]
    assert torch.cat(right).double().mean() == pytest.approx(spikeloom.report(run)["float"]["micro_f1"])


@pytest.mark.parametrize("name", ["unfinished-spikenet", "unfinished-gsat"])
def test_a_training_that_version_1_began_ends_as_it_would_have(tmp_path, name):
    run = shutil.copytree(VERSION_1 / name, tmp_path / "run")
    spikeloom.train(VERSION_1 / "graph", run, resume=True)
    expected = json.loads((VERSION_1 / f"{name}-expected.json").read_text())["losses"]
    assert [epoch["loss"] for epoch in Run(run).manifest["training"]["epochs"]] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", ["spikenet", "leaky", "unrolled", "gsat", "own-model"])
def test_a_run_of_format_version_2_opens_whole(tmp_path, name):
    path = shutil.copytree(VERSION_2 / name, tmp_path / "run")
    expected = json.loads((VERSION_2 / "expected.json").read_text())[name]
    run = Run(path)
    assert fingerprint(run.checkpoint.quantize()) == fingerprint(run.network)
    assert spikeloom.report(path)["integer"] == expected["integer"]
    again = spikeloom.simulate(path)
    assert (again["integer"], again["firing"]) == (expected["integer"], expected["firing"])
    table = spikeloom.predict(path, VERSION_1 / "later.csv")
    np.testing.assert_allclose(table["confidence"], expected["confidence"], atol=1e-9)
    trained = spikeloom.load(path)
    right = torch.cat([trained.model(inputs).argmax(1) == labels for inputs, labels in trained.loader("test")])
    assert right.double().mean() == pytest.approx(expected["integer"]["micro_f1"], abs=0.05 * (name == "gsat") + 1e-9)


@pytest.mark.parametrize("name", ["links", "events"])
def test_a_run_and_a_state_of_format_version_3_open_whole(tmp_path, name):
    folder = shutil.copytree(VERSION_3, tmp_path / "stored")
    expected = json.loads((folder / "expected.json").read_text())[name]
    run = Run(folder / name)
    assert fingerprint(run.checkpoint.quantize()) == fingerprint(run.network)
    assert spikeloom.simulate(run.path)["integer"] == pytest.approx(expected["integer"])
    table = spikeloom.predict(run.path, folder / "later.csv")
    np.testing.assert_allclose(table["score"], expected["scores"], rtol=1e-9)  # log odds have 10 decimals

    # The state has the first 20 events in its snapshot, and the next 20 only in its journal.
    spikeloom.stream(run.path, folder / "later.csv", tmp_path / "rest.csv", state=folder / f"{name}.state")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "rest.csv")["score"], expected["scores"][40:], rtol=1e-9)
    trained = spikeloom.load(run.path)
    loader = trained.loader("test")
    integer = classify(run.network, run.graph.whole, loader.nodes)[0] * run.network.scale
    np.testing.assert_allclose(trained.model(loader.inputs(loader.nodes)).detach(), integer, atol=1e-4)


@pytest.mark.parametrize(("name", "features"), [("all-blocks", None), ("rare-by-time", "later-features.csv")])
def test_a_run_of_format_version_4_opens_whole_and_moves_on_as_it_did(tmp_path, name, features):
    path = shutil.copytree(VERSION_4 / name, tmp_path / "run")
    expected = json.loads((VERSION_4 / "expected.json").read_text())[name]
    later = {"data": VERSION_4 / "later.csv", "features": features and VERSION_4 / features}
    assert spikeloom.simulate(path)["integer"] == pytest.approx(expected["integer"])
    np.testing.assert_allclose(spikeloom.predict(path, **later)["confidence"], expected["confidence"], atol=1e-9)
    spikeloom.update(path, out=tmp_path / "new", epochs=0, **later)
    moved = Run(tmp_path / "new").graph.whole.features[-1, [0, 1, 90]]
    np.testing.assert_allclose(moved, expected["moved_features"], atol=1)  # whitening is in float


@pytest.mark.parametrize("name", ["searched", "narrow-gsat", "imported"])
def test_a_run_of_format_version_5_opens_whole(tmp_path, name):
    path = shutil.copytree(VERSION_5 / name, tmp_path / "run")
    expected = json.loads((VERSION_5 / "expected.json").read_text())[name]
    run = Run(path)
    assert fingerprint(run.checkpoint.quantize()) == fingerprint(run.network)
    spikeloom.simulate(path)
    summary = spikeloom.report(path)
    assert {key: summary[key] for key in expected} == expected
    trained = spikeloom.load(path)
    right = torch.cat([trained.model(inputs).argmax(1) == labels for inputs, labels in trained.loader("test")])
    assert right.double().mean() == pytest.approx(
        expected["integer"]["micro_f1"], abs=1e-9 if name == "searched" else 0.11
    )


def test_a_model_loads_in_a_program_that_has_imported_nothing_else():
    program = "import sys, spikeloom; print(*(type(spikeloom.load(run).model).__name__ for run in sys.argv[1:]))"
    line = [sys.executable, "-c", program, *(VERSION_2 / name for name in ("own-model", "gsat", "spikenet"))]
    assert subprocess.run(line, capture_output=True, text=True).stdout.split() == ["Composition", "GSAT", "SpikeNet"]
