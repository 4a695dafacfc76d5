"""The tasks `links` and `events`, from a table to the report."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from tgb.linkproppred.evaluate import Evaluator

import spikeloom
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.tasks.streams import boosting
from spikeloom.training.trainer import Trainer
from tests.spikeloom.test_workers import finish, torchrun
from tests.streams.events import EARLIER, EVENTS, LATER, LINKS, ends, payments
from tests.tables import command

TEST_START = int(np.searchsorted(EARLIER.time, EARLIER.time.quantile(0.85), "right"))
VALIDATION_START = int(np.searchsorted(EARLIER.time, EARLIER.time.quantile(0.7), "right"))


def copy_of(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def test_links_are_learned_and_exact_on_every_back_end(links_run, tmp_path):
    run = copy_of(links_run, tmp_path)
    assert command("verify", run, "--nodes=32").status == 0
    assert command("simulate", run, "--backend=sana-fe", "--nodes=4").status == 0
    assert "queries fit a chip" in command("deploy", run, "--dry-run", "--nodes=8").err
    summary = command("compare", links_run.parent / "earlier.csv", "--out", run, "--json").summary
    assert {name: check["mismatches"] for name, check in summary["verify"].items()} == dict.fromkeys(
        ("native", "lava", "lava-stock"), 0
    )
    assert summary["data"]["split"] == {
        "train": VALIDATION_START,
        "validation": TEST_START - VALIDATION_START,
        "test": len(EARLIER) - TEST_START,
    }
    rows = summary["comparison"]["models"]
    assert list(rows) == ["streamnet", "edgebank", "recency", "popularity", "co-occurrence", "boosting", "relu"]
    assert all(row["auc"] > 0.75 and row["mrr"] > 0.15 for row in rows.values())
    assert summary["integer"]["average_precision"] > rows["edgebank"]["average_precision"]
    work = summary["energy"]["work_per_node"]
    assert (work["graded"], work["host"] > 2_000) == (0, True)
    assert summary["energy"]["synaptic_ops_per_query"] == work["binary"] + work["host"]
    page = (run / "report.html").read_text()
    assert all(text in page for text in ("Recency rule", "The same with ReLU", "MRR", "Energy per query"))
    assert "per node" not in page


def test_queries_run_on_the_chips_stand_in(events_run, tmp_path, standin):
    run = copy_of(events_run, tmp_path)
    on_chip = spikeloom.deploy(run, nodes=4, trees=2, lava_python=sys.executable)["deploy"]["loihi"]
    assert (on_chip["simulator"]["mismatches"], on_chip["layers"]["mismatches"]) == (0, 0)
    table = pd.read_csv(run / staging.CHIP_PREDICTIONS)
    assert (list(table), len(table), table["query"].str.contains("→").all()) == (["query", "score"], 4, True)
    assert spikeloom.report(run)["deploy"]["loihi"]["nodes"] == 4


def test_the_mrr_is_that_of_tgbs_evaluator_on_the_streams_scores(links_run, tmp_path):
    stream = spikeloom.open_stream(links_run, history="before-test")
    targets = EARLIER.target.unique()
    ranks = []
    for time, now in EARLIER[TEST_START:].groupby("time"):
        for source, target in zip(now.source, now.target, strict=True):
            scores = stream.score(source, targets, time)
            is_wrong = ~np.isin(targets, now.target[now.source == source])
            given = {"y_pred_pos": scores[targets == target], "y_pred_neg": scores[is_wrong], "eval_metric": ["mrr"]}
            ranks.append(Evaluator("tgbl-wiki").eval(given)["mrr"])
        stream.observe(*ends(now))
    assert spikeloom.simulate(copy_of(links_run, tmp_path))["integer"]["mrr"] == pytest.approx(np.mean(ranks), abs=1e-6)


def test_event_scores_and_the_threshold_are_those_of_the_predictions(events_run, tmp_path):
    run = copy_of(events_run, tmp_path)
    summary = spikeloom.compare(events_run.parent / "earlier.csv", run)
    table = spikeloom.predict(run, EARLIER).assign(fraud=EARLIER.fraud)
    test = table[TEST_START:]
    assert summary["integer"]["auc"] == pytest.approx(roc_auc_score(test.fraud, test.score), abs=1e-9)
    assert summary["integer"]["average_precision"] == pytest.approx(
        average_precision_score(test.fraud, test.score), abs=1e-9
    )
    assert summary["integer"]["auc"] > 0.93
    assert summary["comparison"]["models"]["boosting"]["auc"] > 0.93
    assert summary["data"]["warnings"] == []

    validation = table[VALIDATION_START:TEST_START]
    best = max(f1_score(validation.fraud, validation.score >= least) for least in validation.score.nlargest(80))
    assert f1_score(validation.fraud, validation["class"] == "1") == pytest.approx(best)
    row = json.loads((run / "report.json").read_text())["simulation"]["scores"]["by_class"]["1"]
    assert row["recall"] == pytest.approx((test["class"] == "1")[test.fraud == 1].mean())
    assert row["curve"][0] > row["curve"][-1]
    assert "Precision against recall" in (run / "report.html").read_text()


def test_several_classes_in_any_spelling_with_gaps(tmp_path):
    names = np.where(EARLIER.fraud, "<b>theft</b>", np.where(EARLIER.amount < 6, "Probe", "-"))
    table = EARLIER.assign(fraud=names)
    table.loc[::7, "fraud"] = table.fraud[::7].str.upper()
    table.loc[::11, "fraud"] = None
    spikeloom.train(table, tmp_path / "run", **EVENTS)
    summary = spikeloom.report(tmp_path / "run")
    stream = spikeloom.open_stream(tmp_path / "run")
    assert [name.lower() for name in stream.classes] == ["-", "probe", "<b>theft</b>"]
    assert summary["data"]["labelled"] == table.fraud.notna().sum()
    assert summary["integer"]["auc"] > 0.9
    assert list(summary["comparison"]["models"]) == ["streamnet", "edgebank", "recency", "boosting"]
    scores = stream.process(*ends(LATER), attributes=LATER, outcomes=LATER)
    np.testing.assert_allclose(scores.sum(1), np.ones(len(LATER)))
    np.testing.assert_allclose(1 - scores[:, 0], spikeloom.predict(tmp_path / "run", LATER).score, atol=1e-9)
    assert "<b>theft" not in (tmp_path / "run" / "report.html").read_text().lower()


@pytest.mark.parametrize("teacher", ["none", "boosting"])
def test_drawing_a_rare_class_more_often_keeps_the_probabilities_true(tmp_path, teacher):
    table = payments(12_000).assign(fraud=lambda table: (np.random.default_rng(1).random(len(table)) < 0.04) * 1)
    spikeloom.train(table, tmp_path / "run", **EVENTS | {"epochs": 2, "learning_rate": 0.003}, teacher=teacher)
    assert 0.02 < spikeloom.predict(tmp_path / "run", table).score.mean() < 0.08


def test_boosting_on_a_long_stream_keeps_every_rare_event_and_their_share(events_run, monkeypatch):
    monkeypatch.setattr(boosting, "_MAX_EVENTS", 600)
    _, labels, weights = boosting._training_set(Run(events_run).data, np.random.default_rng(0))
    fraud = EARLIER.fraud[:VALIDATION_START]
    assert np.bincount(labels).tolist() == [300, fraud.sum()]
    assert np.average(labels, weights=weights) == pytest.approx(fraud.mean())


def test_events_among_ever_new_nodes_train_and_are_said_to_be_at_chance(tmp_path):
    table = EARLIER.assign(source=EARLIER.index, target=-1 - EARLIER.index)
    summary = spikeloom.train(table, tmp_path / "run", task="events", event_labels="fraud", epochs=1)
    assert summary["float"]["auc"] == 0.5
    assert "does not clearly beat chance" in " ".join(summary["data"]["warnings"])


def test_a_class_that_comes_only_after_training_is_named(tmp_path):
    table = EARLIER.assign(fraud=EARLIER.fraud.where(EARLIER.index < len(EARLIER) - 9, 7))
    summary = spikeloom.train(table, tmp_path / "run", **EVENTS | {"epochs": 1})
    assert "no training event has 1 of the test events' classes ('7')" in summary["data"]["warnings"]


def test_random_targets_are_at_chance_and_the_summary_says_so(tmp_path):
    table = payments(12_000)
    table["target"] = np.random.default_rng(1).choice([f"a{number}" for number in range(90)], len(table))
    spikeloom.train(table, tmp_path / "run", **LINKS | {"epochs": 2})
    summary = spikeloom.simulate(tmp_path / "run")
    assert summary["integer"]["average_precision"] == pytest.approx(0.5, abs=0.03)
    assert "does not clearly beat chance" in " ".join(summary["data"]["warnings"])


@pytest.mark.parametrize(
    "options", [LINKS | {"outcomes": "rating", "outcome_delay": 40}, EVENTS], ids=["links", "events"]
)
def test_test_events_change_no_weight_and_no_threshold(tmp_path, options):
    changed = EARLIER.copy()
    for column in "source", "target", "amount", "rating", "fraud":
        changed.loc[TEST_START:, column] = EARLIER[column][TEST_START:].to_numpy()[::-1]
    changed.loc[TEST_START:, "amount"] *= 1_000
    runs = []
    for number, table in enumerate((EARLIER, changed)):
        spikeloom.train(table, tmp_path / str(number), **options | {"epochs": 1})
        manifest = Run(tmp_path / str(number)).manifest
        runs.append((manifest.files[staging.CHECKPOINT], manifest.decision_rule.get("thresholds")))
    assert runs[0] == runs[1]


def test_an_attribute_that_gives_the_class_away_is_named(tmp_path):
    summary = spikeloom.train(
        EARLIER, tmp_path / "run", **EVENTS | {"attributes": "rating", "outcomes": None, "outcome_delay": None}
    )
    assert "the attribute rating alone gives away the class" in " ".join(summary["data"]["warnings"])


def test_a_bipartite_stream_keeps_equal_ids_apart(tmp_path):
    table = EARLIER[["source", "target", "time"]]
    spikeloom.train(table, tmp_path / "run", **LINKS, bipartite=True)
    assert Run(tmp_path / "run").manifest.description["nodes"] == table.source.nunique() + table.target.nunique()
    stream = spikeloom.open_stream(tmp_path / "run")
    assert {name for name, _ in stream.top("a3", 10**5, 1_000)} == set(table.target)
    other = spikeloom.open_stream(tmp_path / "run", history="none")
    np.testing.assert_array_equal(other.process(*ends(table)), spikeloom.predict(tmp_path / "run", table).score)
    assert other.numbering.ids[:2] == [f"source:{table.source[0]}", f"source:{table.source[1]}"]


def test_a_resumed_training_ends_as_an_unbroken_one(links_run, tmp_path, monkeypatch):
    data = links_run.parent / "earlier.csv"
    next_epoch = Trainer._next_epoch

    def interrupted(loop, history):
        if history.epochs:
            raise KeyboardInterrupt
        next_epoch(loop, history)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_next_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            spikeloom.train(data, tmp_path / "run", **LINKS)
    spikeloom.train(data, tmp_path / "run", resume=True)
    assert Run(tmp_path / "run").manifest.files == Run(links_run).manifest.files


def test_two_workers_learn_as_one_does(links_run, tmp_path):
    flags = "--task=links", "--widths=24,8", "--epochs=3"
    finish(torchrun("-m", "spikeloom", "train", links_run.parent / "earlier.csv", "--out", tmp_path / "run", *flags))
    alone, shared = (Run(run).manifest.training["epochs"] for run in (links_run, tmp_path / "run"))
    assert [epoch["loss"] for epoch in shared] == pytest.approx([epoch["loss"] for epoch in alone], rel=0.03)


def test_a_loaded_run_gives_its_model_its_spikes_and_a_nir_file(links_run, tmp_path):
    trained = spikeloom.load(links_run)
    queries, labels = next(iter(trained.loader("test")))
    logits = trained.model(queries).detach()
    expected = spikeloom.simulate(copy_of(links_run, tmp_path))["integer"]["auc"]
    assert roc_auc_score(labels, logits[:, 1] - logits[:, 0]) == pytest.approx(expected, abs=1e-4)
    assert trained.spikes(trained.graph.split.test[:5])["layer1"].shape == (6, 5, 1, 24)
    assert command("convert", tmp_path / "run", "--nir", tmp_path / "links.nir").status == 0
    assert command("convert", tmp_path / "run", "--out", tmp_path / "anew").status == 0


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (EARLIER, {"task": "events"}, "needs --event-labels"),
        (EARLIER, {"task": "links", "event_labels": "fraud"}, "is for --task events"),
        (EARLIER, {"event_labels": "fraud"}, "needs --task links or --task events"),
        (EARLIER, {"task": "links", "model": "gsat"}, "cannot learn the task links"),
        (EARLIER, {"model": "streamnet"}, "cannot learn the task nodes"),
        (EARLIER, {"task": "links", "teacher": "boosting"}, "links has no teacher boosting"),
        (EARLIER, {"teacher": "boosting"}, "nodes has no teacher boosting"),
        (EARLIER, {"task": "links", "fanouts": (2, 2)}, "fanouts is not an option"),
        (EARLIER, {"task": "links", "outcomes": "stars"}, "'stars' matches no column"),
        (EARLIER, EVENTS | {"attributes": "Fraud"}, "known only after its event"),
        (EARLIER, EVENTS | {"event_labels": "rating", "outcomes": None, "attributes": "fraud,fraud"}, "twice"),
        (EARLIER.assign(fraud=range(len(EARLIER))), EVENTS, "needs 2 to 100 classes"),
        (EARLIER.assign(fraud=EARLIER.index < 99), EVENTS, "validation events.*only the class 'False'"),
        (EARLIER[["source", "target"]], LINKS, "have no times"),
        (EARLIER.assign(time=EARLIER.index // 1_500), LINKS, "2 distinct times leave no validation"),
        (EARLIER.assign(target="a1"), LINKS, "nothing to rank"),
    ],
)
def test_what_cannot_be_learned_is_refused_with_its_cause(tmp_path, table, options, message):
    with pytest.raises(spikeloom.InputError, match=message):
        spikeloom.train(table, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_inspect_shows_the_periods_of_a_table_in_any_order(tmp_path):
    dated = EARLIER.assign(time=pd.to_datetime(EARLIER.time, unit="m"))
    dated[::-1].to_csv(tmp_path / "events.csv", sep=";", decimal=",", index=False)
    shown = command("inspect", tmp_path / "events.csv", "--task=events", "--event-labels=FRAUD", "--attributes=amount")
    assert f"{len(EARLIER) - TEST_START} events, from {dated.time[TEST_START]} to {dated.time.iloc[-1]}" in shown.out
    assert "amount in 24 bins" in shown.out
    assert "unused: 'channel', 'rating'" in shown.out
