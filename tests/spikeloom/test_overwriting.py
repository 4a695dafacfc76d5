"""No command replaces a run, a result or an answer without --overwrite, whatever else runs meanwhile."""

import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.commands import baselines, pipeline, prediction, searching, training
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.searching.objective import Objective
from tests.tables import SMALL, command, contents, graph_tables

EDGES, _ = graph_tables()
BRIEF = SMALL | {"epochs": 1}
SEARCH = {"epochs": 2, "validation_ratio": 0.15, "recent_snapshots": 2, "trials": 2}


@pytest.fixture(autouse=True)
def unverified(monkeypatch):
    monkeypatch.setattr(pipeline, "usable_backends", lambda *_: [])


def meanwhile(monkeypatch, owner, name, action):
    """Do `action` once, just before the next call of `owner.name`."""
    original = getattr(owner, name)

    def preceded(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, preceded)


@pytest.mark.parametrize("option", ["--epochs=11", "--patience=1000"])
def test_compare_never_trains_a_finished_run(run, graph_folder, option):
    before = contents(run)
    result = command("compare", graph_folder, "--out", run, option, "--models=majority")
    assert (result.status, "--overwrite" in result.err) == (2, True)
    assert contents(run) == before


def test_more_epochs_do_not_discard_a_measurement_on_a_chip(run, graph_folder):
    Run(run).save_result("loihi", {"nodes": 1})
    before = contents(run)
    with pytest.raises(InputError, match="was measured on a chip"):
        spikeloom.train(graph_folder, run, resume=True, epochs=11)
    assert contents(run) == before


def test_two_comparisons_keep_each_others_rows(run, graph_folder, monkeypatch):
    meanwhile(monkeypatch, baselines, "_baseline_row", lambda: spikeloom.compare(graph_folder, run, models="mlp"))
    assert "mlp" in spikeloom.compare(graph_folder, run, models="majority")["comparison"]["models"]


@pytest.mark.parametrize("flag", ["--out", "--embeddings"])
def test_other_answers_replace_earlier_ones_only_if_asked(run, tmp_path, flag):
    EDGES[:50].to_csv(tmp_path / "first.csv", index=False)
    EDGES[50:].to_csv(tmp_path / "second.csv", index=False)

    def predict(name, *flags):
        outputs = ["--out", tmp_path / f"{name}-classes.csv", flag, tmp_path / "answers"]
        return command("predict", run, tmp_path / f"{name}.csv", *outputs, *flags)

    assert predict("first").status == predict("first").status == 0
    before = contents(tmp_path)
    result = predict("second")
    assert (result.status, "holds an earlier output that differs" in result.err) == (2, True)
    assert contents(tmp_path) == before
    assert predict("second", "--overwrite").status == 0
    assert contents(tmp_path)[(tmp_path / "answers").relative_to(tmp_path)] not in before.values()


def test_a_file_that_appears_during_a_prediction_stays(run, tmp_path, monkeypatch):
    meanwhile(monkeypatch, prediction, "_predict", lambda: (tmp_path / "classes.csv").write_text("mine"))
    with pytest.raises(InputError, match="pass --overwrite"):
        spikeloom.predict(run, EDGES, tmp_path / "classes.csv")
    assert (tmp_path / "classes.csv").read_text() == "mine"


def test_a_step_writes_nothing_into_a_run_that_replaced_its_own(run, graph_folder):
    stale = Run(run)
    network = stale.network
    spikeloom.train(graph_folder, run, overwrite=True, seed=1, **BRIEF)
    spikeloom.simulate(run)
    before = contents(run)
    for write in lambda: stale.save_result("simulation", {"nodes": 10**6}), lambda: stale.save_network(network):
        with pytest.raises(InputError, match="was replaced by another run"):
            write()
    assert contents(run) == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_nothing_else_trains_where_a_search_runs(graph_folder, tmp_path, monkeypatch, overwrite):
    def intrude():
        for step, options in (spikeloom.train, BRIEF), (spikeloom.search, SEARCH):
            with pytest.raises(InputError, match="another process is training there"):
                step(graph_folder, tmp_path / "run", overwrite=overwrite, **options)

    meanwhile(monkeypatch, Objective, "evaluate", intrude)
    assert spikeloom.search(graph_folder, tmp_path / "run", **SEARCH)["search"]["trials"] == 2


def test_a_search_leaves_a_run_that_got_there_first(graph_folder, tmp_path, monkeypatch):
    meanwhile(monkeypatch, searching, "_require_searchable", lambda: spikeloom.train(graph_folder, tmp_path, **BRIEF))
    with pytest.raises(InputError, match="has trained there meanwhile"):
        spikeloom.search(graph_folder, tmp_path, **SEARCH)
    assert Run(tmp_path).manifest.settings["epochs"] == 1


def test_a_training_leaves_a_search_that_got_there_first(graph_folder, tmp_path, monkeypatch):
    def stopped_search():
        meanwhile(monkeypatch, searching, "choose", stop)
        with pytest.raises(KeyboardInterrupt):
            spikeloom.search(graph_folder, tmp_path, **SEARCH)

    meanwhile(monkeypatch, training, "prepare", stopped_search)
    with pytest.raises(InputError, match="has trained there meanwhile"):
        spikeloom.train(graph_folder, tmp_path, **BRIEF)
    assert (tmp_path / "search.json").exists()


def stop():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("owner", "name"), [(staging, "_remove_derived_files"), (training, "summarise"), (searching, "simulate_run")]
)
def test_a_search_that_is_stopped_as_its_run_is_installed_keeps_its_trials(
    graph_folder, tmp_path, monkeypatch, owner, name
):
    meanwhile(monkeypatch, owner, name, stop)
    with pytest.raises(KeyboardInterrupt):
        spikeloom.search(graph_folder, tmp_path, **SEARCH)
    monkeypatch.setattr(Objective, "evaluate", lambda *_: pytest.fail("a trial was made again"))
    search = spikeloom.search(graph_folder, tmp_path, resume=True, **SEARCH)["search"]
    assert (search["trials"], search["scored_on_test"]) == (2, 1)
