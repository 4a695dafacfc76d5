"""The two promises to users: released programs keep working, and stored runs keep opening.

Never write a fixture again. Add to the list of the API, and migrate runs on loading.
"""

import inspect
import json
import math
import shutil
import subprocess
import sys
from operator import attrgetter
from typing import get_args, get_type_hints

import numpy as np
import pandas as pd
import pytest
import torch
import typer

import spikeloom
from spikeloom.cli.app import app
from spikeloom.commands.option_keys import TrainOptions
from spikeloom.conversion.files import fingerprint
from spikeloom.graphs.rolling.statistics import CumulativeStatistics
from spikeloom.graphs.settings import PreparationSettings
from spikeloom.runs.folder import Run
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.executor import classify
from spikeloom.training.models import EveryOption, parse_settings
from tests.conftest import ROOT
from tests.spikeloom.option_stub import STUB, stub_text

FIXTURES = ROOT / "tests" / "fixtures"
VERSION_1 = FIXTURES / "version1"
VERSION_2 = FIXTURES / "version2"
VERSION_3 = FIXTURES / "version3"
VERSION_4 = FIXTURES / "version4"
VERSION_5 = FIXTURES / "version5"
API = json.loads((FIXTURES / "released-api.json").read_text())
RELEASES = {"format 1": API, "format 5": API["format 5"]}
# What the release of format 5 computes for each stored run's first test nodes.
RECORDED = json.loads((FIXTURES / "released-logits.json").read_text())
# The same after `dequantize`, for models of the simulator's arithmetic, which now load in float.
IN_FLOAT = json.loads((FIXTURES / "released-float-logits.json").read_text())
# Released defaults that were changed on purpose. The changelog gives the upgrade step of each.
_GENERATION = {"*generation='N3B3'": "*generation=None", "--generation=N3B3": "--generation"}
_RESET = {"*reset='zero'": "*reset=None", "--reset=zero": "--reset"}
CHANGED = {"deploy": _GENERATION, "doctor": _GENERATION, "import_nir": _RESET, "import-nir": _RESET}
CHANGED["update"] = {"data": "data=None", "out": "out=None"}
# These now follow the data.
CHOSEN = {"recency": (0.5, None), "history_share": (0.5, None), "recent_snapshots": (None, "auto")}


# Released options that were deleted on purpose. The changelog gives the upgrade step of each.
DELETED = {"arithmetic", "precision", "fallback", "io_delay", "limits"}
# The members that the released manual shows, beside the names in released-api.json.
DOCUMENTED = {
    "Task": "examples loss score predictions reads_labels warnings defaults decisions further_scores for_run taught "
    "probabilities baselines report_section",
    "Backend": "start missing refusal models_a_chip estimate",
    "Graph": "ids classes labels split channels snapshots",
    "TrainedRun": "model graph loader spikes nir_inputs summary path",
}


def is_kept(word):
    return word.lstrip("*-").partition("=")[0].replace("-", "_") not in DELETED


def each_released(part):
    cases = [(release, name, listed) for release, api in RELEASES.items() for name, listed in api[part].items()]
    return [
        pytest.param(
            name,
            [CHANGED.get(name, {}).get(word, word) for word in listed.split() if is_kept(word)],
            id=f"{release}, {name}",
        )
        for release, name, listed in cases
    ]


def spelled(parameter):
    """As the list has it: `*name` takes only a keyword, and `**name` takes them all."""
    stars = {parameter.KEYWORD_ONLY: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}".replace(" ", "")
    return stars + parameter.name + default


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_name_exists(release):
    for part, module in {"names": spikeloom, "nn": spikeloom.nn, "extend": spikeloom.extend}.items():
        assert [name for name in RELEASES[release].get(part, ()) if not hasattr(module, name)] == []


def test_every_documented_member_exists():
    runs = [spikeloom.load(FIXTURES / name) for name in ("version5/searched", "version5/imported", "version3/links")]
    owners = {"Task": [spikeloom.extend.Task], "Backend": [spikeloom.extend.Backend], "TrainedRun": runs}
    owners["Graph"] = [run.graph for run in runs]
    for name, members in DOCUMENTED.items():
        assert [member for member in members.split() for owner in owners[name] if not hasattr(owner, member)] == []


@pytest.mark.parametrize("name", sorted(DELETED))
def test_a_deleted_option_has_its_upgrade_step(name):
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert any(spelling in changelog for spelling in (f"--{name.replace('_', '-')}", f"{name}="))


@pytest.mark.parametrize(("name", "released"), each_released("functions"))
def test_a_function_keeps_its_arguments_and_their_defaults(name, released):
    now = list(map(spelled, inspect.signature(attrgetter(name)(spikeloom)).parameters.values()))
    positional = [argument for argument in released if not argument.startswith("*")]
    assert now[: len(positional)] == positional
    assert set(released) <= set(now)
    assert all("=" in argument for argument in set(now) - set(released))


@pytest.mark.parametrize(("name", "released"), each_released("flags"))
def test_a_command_keeps_its_flags_and_their_defaults(name, released):
    parameters = typer.main.get_command(app).commands[name].params
    now = {word for each in parameters for flag in each.opts for word in (flag, f"{flag}={each.default}")}
    assert set(released) <= now


@pytest.mark.parametrize("given", API["format 5"]["defaults"])
def test_every_model_task_and_preset_keeps_the_defaults_of_the_last_release(given):
    released = API["format 5"]["defaults"][given]
    now = parse_settings(dict(option.split("=") for option in given.split())).model_dump(mode="json")
    if given == "task=links":
        released = released | {"widths": [64]}
    if released["model"] == "spikenet" and given != "preset=paper":
        released = released | {name: new for name, (old, new) in CHOSEN.items() if released.get(name, "") == old}
    assert {name: now.get(name) for name in released} == released | dict.fromkeys(DELETED & released.keys())


@pytest.mark.parametrize("model", API["defaults"])
def test_every_released_option_is_taken_and_keeps_its_default_unless_it_was_retuned(model):
    released = {name: value for name, value in API["defaults"][model].items() if is_kept(name)}
    if model == "gsat":
        del released["recency"]  # SpikeNet's option, whose default has changed
    retuned = {"fading", "dropout", "learning_rate", "weight_decay", *CHOSEN, "labels_may_suffice"}
    retuned = retuned if model == "spikenet" else set()
    then, now = (parse_settings(options).model_dump() for options in (released, {"model": model}))
    assert {name for name in now if now[name] != then[name]} == retuned


def test_editors_are_told_every_option():
    assert STUB.read_text() == stub_text(), "run: python -m tests.spikeloom.option_stub"
    assert (
        TrainOptions.__annotations__.keys() == EveryOption.model_fields.keys() - PreparationSettings.model_fields.keys()
    )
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
    no_chip_graph = {"helper_updates": 0, "helper_ops": 0}
    assert again["energy"]["work_per_node"] == pytest.approx(stored["energy"]["work_per_node"] | no_chip_graph)


@pytest.mark.parametrize("name", ["spikenet", "gsat", "concat-max", "shared-spikes", "stack"])
def test_a_checkpoint_of_version_1_gives_its_network(name):
    run = Run(VERSION_1 / name)
    assert fingerprint(run.checkpoint.quantize()) == fingerprint(run.network)


@pytest.mark.parametrize("name", RECORDED)
def test_a_stored_runs_model_and_network_give_the_released_logits(name):
    expected = RECORDED[name]
    run, trained = Run(FIXTURES / name), spikeloom.load(FIXTURES / name)
    loader = trained.loader("test")
    nodes = loader.nodes[:32]
    logits = trained.model(loader.inputs(nodes)).detach()
    np.testing.assert_allclose(logits, IN_FLOAT.get(name, expected["model"]), atol=1e-4)  # a spike is far more
    if "integer" in expected:
        assert classify(run.network, run.data.whole, nodes)[0].tolist() == expected["integer"]
    if run.checkpoint.model.is_quantized:
        np.testing.assert_allclose(logits, np.array(expected["integer"]) * run.network.scale, atol=1e-4)


def test_a_float_only_run_of_version_1_loads_and_reports(tmp_path):
    run = shutil.copytree(VERSION_1 / "max-after", tmp_path / "run")
    trained = spikeloom.load(run)
    right = [trained.model(trees).argmax(1) == labels for trees, labels in trained.loader("test")]
    assert torch.cat(right).double().mean() == pytest.approx(spikeloom.report(run)["float"]["micro_f1"])


def resume_version_1(tmp_path, name):
    """Return the losses, and those with which the release ended this training."""
    run = shutil.copytree(VERSION_1 / name, tmp_path / "run")
    spikeloom.train(VERSION_1 / "graph", run, resume=True)
    expected = json.loads((VERSION_1 / f"{name}-expected.json").read_text())["losses"]
    return [epoch["loss"] for epoch in Run(run).manifest.training["epochs"]], expected


def test_a_gsat_training_that_version_1_began_ends_as_it_would_have(tmp_path):
    losses, expected = resume_version_1(tmp_path, "unfinished-gsat")
    assert losses == pytest.approx(expected, rel=1e-4)


def test_a_spikenet_training_that_version_1_began_goes_on_in_the_chips_arithmetic(tmp_path, caplog):
    caplog.set_level("INFO", "spikeloom")
    losses, expected = resume_version_1(tmp_path, "unfinished-spikenet")
    assert losses[:2] == expected[:2]
    # As the release of format 5 ends it in the chip's arithmetic, but for today's dropout and 12 bits of leak.
    assert losses[2:] == pytest.approx([0.9018268, 0.8781634], rel=1e-4)
    assert "training goes on in the chip's" in caplog.text
    assert spikeloom.convert(tmp_path / "run")["arithmetic"] == "chip"
    assert not Run(tmp_path / "run").manifest.schema.reading.infers_schema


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
    integer = classify(run.network, run.data.whole, loader.nodes)[0] * run.network.scale
    np.testing.assert_allclose(trained.model(loader.inputs(loader.nodes)).detach(), integer, atol=1e-4)


@pytest.mark.parametrize(("name", "features"), [("all-blocks", None), ("rare-by-time", "later-features.csv")])
def test_a_run_of_format_version_4_opens_whole_and_keeps_its_features_as_it_moves_on(tmp_path, name, features):
    path = shutil.copytree(VERSION_4 / name, tmp_path / "run")
    expected = json.loads((VERSION_4 / "expected.json").read_text())[name]
    later = {"data": VERSION_4 / "later.csv", "features": features and VERSION_4 / features}
    assert spikeloom.simulate(path)["integer"] == pytest.approx(expected["integer"])
    np.testing.assert_allclose(spikeloom.predict(path, **later)["confidence"], expected["confidence"], atol=1e-9)
    spikeloom.update(path, out=tmp_path / "new", epochs=0, **later)
    old, new = (Run(folder).data for folder in (path, tmp_path / "new"))
    kept = len(old.whole.features) - 1
    assert (new.whole.features[:-1, new.positions(old.ids)] == old.whole.features[-kept:]).all()

    # Format 4 let the new snapshot drift. Its ranges are now rotated back, and its cumulative statistics rescaled.
    moved, recorded = new.whole.features[-1, [0, 1, 90]].astype(float), np.array(expected["moved_features"])
    blocks = old.provenance.recipe.blocks
    starts = old.channels - np.cumsum([block.channels for block in blocks[::-1]])[::-1]
    for block, now, then in zip(
        (None, *blocks), np.split(moved, starts, 1), np.split(recorded, starts, 1), strict=True
    ):
        if block and block.rotates:
            np.testing.assert_allclose(np.linalg.norm(now, axis=1), np.linalg.norm(then, axis=1), atol=2)
        elif not isinstance(block, CumulativeStatistics):
            np.testing.assert_array_equal(now, then)


@pytest.mark.parametrize("name", ["searched", "narrow-gsat", "imported"])
def test_a_run_of_format_version_5_opens_whole(tmp_path, name):
    path = shutil.copytree(VERSION_5 / name, tmp_path / "run")
    expected = json.loads((VERSION_5 / "expected.json").read_text())[name]
    run = Run(path)
    assert fingerprint(run.checkpoint.quantize()) == fingerprint(run.network)
    spikeloom.simulate(path)
    summary = spikeloom.report(path)
    assert {key: {name: summary[key][name] for name in figures} for key, figures in expected.items()} == expected


@pytest.mark.parametrize("name", ["updated", "sequences", "labels", "labels-in-a-tree"])
def test_a_run_of_format_version_6_opens_whole(tmp_path, name):
    path = shutil.copytree(FIXTURES / "version6" / name, tmp_path / "run")
    expected = json.loads((FIXTURES / "version6" / "expected.json").read_text())[name]
    run = Run(path)
    assert fingerprint(run.checkpoint.quantize()) == fingerprint(run.network)
    assert classify(run.network, run.data.whole, run.data.split.test[:8])[0].tolist() == expected["logits"]
    spikeloom.simulate(path)
    summary = spikeloom.report(path)
    for key, figures in expected["summary"].items():
        assert {name: summary[key][name] for name in figures} == figures


def test_a_training_and_a_search_that_version_5_began_go_on(tmp_path, monkeypatch):
    # Version 5's checksum has the last bit of each logarithm, as the fixture's processor rounded it.
    monkeypatch.setattr(np, "log1p", np.vectorize(lambda value: math.log(1 + value)))
    stored = shutil.copytree(FIXTURES / "version5-unfinished", tmp_path / "stored")
    edges, labels = (VERSION_1 / "graph" / name for name in ("edges.csv", "labels.csv"))
    spikeloom.train(edges, stored / "training", labels=labels, resume=True)
    losses = [epoch["loss"] for epoch in Run(stored / "training").manifest.training["epochs"]]
    assert losses == pytest.approx(json.loads((stored / "expected.json").read_text())["losses"], rel=1e-4)
    first = json.loads((stored / "search" / "search.json").read_text())["content"]["trials"]
    spikeloom.search(edges, stored / "search", labels=labels, trials=2, resume=True)
    assert Run(stored / "search").result("search")["journal"]["trials"][:-1] == first


def test_a_model_loads_in_a_program_that_has_imported_nothing_else():
    program = "import sys, spikeloom; print(*(type(spikeloom.load(run).model).__name__ for run in sys.argv[1:]))"
    line = [sys.executable, "-c", program, *(VERSION_2 / name for name in ("own-model", "gsat", "spikenet"))]
    assert subprocess.run(line, capture_output=True, text=True).stdout.split() == ["Composition", "GSAT", "SpikeNet"]
