import json

import numpy as np
import optuna
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.commands import pipeline
from spikeloom.runs.folder import Run
from spikeloom.searching.budget import Budget, Cost
from spikeloom.searching.hyperparameters import Hyperparameters
from spikeloom.searching.objective import Objective
from spikeloom.searching.sampler import TrialSampler
from spikeloom.searching.trials import Trial, choose
from tests.streams.events import EARLIER
from tests.tables import command, contents, graph_tables

QUICK = {"epochs": 4, "validation_ratio": 0.15, "recent_snapshots": 2}


@pytest.fixture
def unverified(monkeypatch):
    """Starting Lava takes longer than these searches."""
    monkeypatch.setattr(pipeline, "usable_backends", lambda *_: [])


def journal(run):
    return Run(run).result("search")["journal"]


def test_a_search_leaves_an_ordinary_verified_run_within_the_budget(graph_folder, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    result = command(
        "search", graph_folder, "--out", tmp_path, "--max-operations=3,000", "--trials=6", *flags, "--json"
    )
    summary, search = result.summary, result.summary["search"]
    assert result.status == 0
    assert summary["energy"]["synaptic_ops_per_node"] <= 3_000
    assert summary["integer"]["micro_f1"] > 0.9
    assert summary["verify"]["lava-stock"]["mismatches"] == 0
    assert (search["trials"], search["scored_on_test"]) == (6, 1)
    assert search["validation_score"] == summary["training"]["validation_micro_f1"]
    assert "recent_snapshots" not in search["options"]
    assert Run(tmp_path).manifest.settings["recent_snapshots"] == 2
    page = (tmp_path / "report.html").read_text()
    assert "Score against cost" in page
    assert "the best within 3,000 operations" in page
    assert not (tmp_path / "search.json").exists()
    assert len(spikeloom.predict(tmp_path, graph_folder / "edges.csv")) == 240


def test_a_stopped_search_goes_on_as_an_unbroken_one(graph_folder, tmp_path, unverified, monkeypatch):
    options = QUICK | {"max_energy": "0.1 uJ", "trials": 6}
    spikeloom.search(graph_folder, tmp_path / "whole", **options)
    make = Objective.evaluate

    def interrupted(objective, positions, earlier, *rest):
        if len(earlier) == 5:
            raise KeyboardInterrupt
        return make(objective, positions, earlier, *rest)

    out = tmp_path / "parts"
    with monkeypatch.context() as patch:
        patch.setattr(Objective, "evaluate", interrupted)
        with pytest.raises(KeyboardInterrupt):
            spikeloom.search(graph_folder, out, **options)
    before = contents(out)
    for step in spikeloom.search, spikeloom.train:
        with pytest.raises(InputError, match="holds an unfinished search"):
            step(graph_folder, out)
    with pytest.raises(InputError, match="with epochs = 4"):
        spikeloom.search(graph_folder, out, resume=True, epochs=5)
    edges, labels = graph_tables(seed=1)
    with pytest.raises(InputError, match="other data"):
        spikeloom.search(edges, out, resume=True, labels=labels)
    assert contents(out) == before

    assert spikeloom.search(graph_folder, out, resume=True, trials=6)["search"]["budget"] == "100 nJ"
    assert journal(out)["trials"] == journal(tmp_path / "whole")["trials"]
    assert Run(out).manifest.files == Run(tmp_path / "whole").manifest.files
    assert spikeloom.search(graph_folder, out, resume=True, trials=7)["search"]["trials"] == 7


def test_the_test_labels_change_no_trial(tmp_path, unverified):
    edges, labels = graph_tables()
    parts = np.array(["train", "train", "validation", "test", "test"])[np.arange(len(labels)) % 5]
    split = labels[["node"]].assign(split=parts)
    wrong = labels.assign(label=np.where(parts == "test", np.roll(labels["label"], 1), labels["label"]))
    scores = []
    for name, given in ("right", labels), ("wrong", wrong):
        summary = spikeloom.search(
            edges, tmp_path / name, labels=given, split=split, epochs=3, recent_snapshots=2, trials=5
        )
        scores.append(summary["integer"]["micro_f1"])
    assert scores[0] > 0.8 > 0.2 > scores[1]
    assert journal(tmp_path / "right")["trials"] == journal(tmp_path / "wrong")["trials"]


def test_a_budget_that_nothing_meets_ends_with_status_1_and_the_nearest_network(graph_folder, tmp_path, unverified):
    result = command("search", graph_folder, "--out", tmp_path, "--max-operations=1", "--trials=3", "--epochs=2")
    assert result.status == 1
    assert "no network that was found is within 1 operations; the nearest takes" in result.err
    trials = json.loads((tmp_path / "report.json").read_text())["search"]["finished"]
    assert min(trials, key=lambda trial: trial["operations"])["is_chosen"]


@pytest.mark.parametrize("kind", ["gsat", "links"])
def test_every_model_can_be_searched(graph_folder, tmp_path, unverified, kind):
    data, options = graph_folder, {"model": "gsat", "epochs": 20}
    if kind == "links":
        data, options = EARLIER, {"task": "links", "epochs": 1}
    summary = spikeloom.search(data, tmp_path / "run", max_cores=2, trials=4, **options)
    assert summary["fit"]["cores"] <= 2
    assert len(Run(tmp_path / "run").result("search")["finished"]) > 1


def test_the_time_limit_ends_it_once_a_trial_has_finished(graph_folder, tmp_path, unverified):
    assert spikeloom.search(graph_folder, tmp_path, time_limit=0.001, **QUICK)["search"]["trials"] == 1


def test_a_run_that_no_search_made_is_kept(graph_folder, run):
    with pytest.raises(InputError, match="a run that no search made"):
        spikeloom.search(graph_folder, run, resume=True)


def finished(score, operations, features=0, curve=(), positions=None):
    return Trial(positions or {}, "finished", cost=Cost(operations, features, 0, 1), score=score, curve=curve)


def test_the_choice_follows_the_budget_or_else_the_point():
    trials = [finished(0.9, 1_000), finished(0.895, 300), finished(0.892, 100, features=500), finished(0.85, 10)]
    assert choose(trials, Budget()) is trials[1]
    assert choose(trials, Budget(max_operations=700)) is trials[1]
    assert choose(trials, Budget(max_operations=200)) is trials[3]  # the features count
    assert choose(trials[2:], Budget(max_operations=700)) is trials[2]
    assert choose(trials[2:], Budget(max_energy=500 * 23)) is trials[3]
    assert choose(trials[2:], Budget(max_energy=500 * 24)) is trials[2]
    assert choose(trials, Budget(max_operations=5)) is trials[3]


def test_a_trial_that_is_well_behind_is_stopped():
    space = Hyperparameters({})
    earlier = [finished(0.9, 10, curve=[(1, 0.8), (5, 0.88)], positions=start) for start in space.starts()]
    verbosity = optuna.logging.get_verbosity()
    assert not TrialSampler(space, Budget(), earlier, 0).should_stop(1, 0.1)
    assert not TrialSampler(space, Budget(), earlier, 0).should_stop(5, 0.875)
    assert TrialSampler(space, Budget(), earlier, 0).should_stop(5, 0.86)
    assert optuna.logging.get_verbosity() == verbosity


@pytest.mark.parametrize("text", ["2uJ", "2 µJ", "2000nj", "2e-6 J", "2000000", 2e6])
def test_energy_is_read_in_any_unit(text):
    assert Budget.parse({"max_energy": text}).max_energy == pytest.approx(2e6)


def test_only_values_that_go_with_the_users_options_are_tried():
    assert Hyperparameters({"widths": (16, 8)}).values["fanouts"] == [(5, 2)]
    assert Hyperparameters({"window": 2}).values["recent_snapshots"] == [None]
    space = Hyperparameters({"fanouts": (2, 2)})
    assert space.settings(space.starts()[0]).widths == (256, 128)
