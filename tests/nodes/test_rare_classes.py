"""Class weights, probabilities and thresholds, and what the report says of a score."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

import spikeloom
from spikeloom import InputError
from spikeloom.runs.folder import Run
from spikeloom.tasks.classes.calibration import ProbabilityScale
from spikeloom.tasks.classes.scoring import Confusion
from tests.nodes.graphs import NODES, QUICK, labelled, random_edges
from tests.tables import command, graph_tables

IS_BAD = np.arange(NODES) % 8 == 0
EDGES = random_edges(chances=np.where(IS_BAD, 1.4, 1.0))[0]
LABELS = labelled(np.where(IS_BAD, "=bad", "good"))


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    run = tmp_path_factory.mktemp("skewed")
    spikeloom.train(EDGES, run, labels=LABELS, patience=QUICK["epochs"] - 1, **QUICK)  # so that it chooses an epoch
    return run


def test_a_skewed_problem_gets_weights_and_says_so(skewed):
    summary = spikeloom.report(skewed)
    assert "takes --class-weights balanced and --metric auc" in " ".join(Run(skewed).manifest.notes)
    assert summary["data"]["split"]["validation"] == 45
    assert summary["threshold"]["positive_class"] == "=bad"
    assert summary["threshold"]["recall"] > 0.5
    assert summary["interval"][0] < summary["integer"]["auc"] < summary["interval"][1]
    epochs = Run(skewed).manifest.training["epochs"]
    assert summary["training"]["validation_auc"] == max(epoch["validation_auc"] for epoch in epochs)
    assert summary["comparison"]["models"]["majority"]["auc"] == 0.5


def test_the_scores_are_scikit_learns_of_the_predictions(skewed):
    summary = spikeloom.simulate(skewed)
    graph = Run(skewed).data
    test = np.array(graph.ids)[graph.split.test]
    table = spikeloom.predict(skewed, EDGES, probabilities=True).set_index("node").loc[test]
    is_bad = LABELS[test] == "=bad"
    assert np.allclose(table["p_=bad"] + table["p_good"], 1)
    assert (table["class"] == "=bad").equals(table["p_=bad"] >= summary["threshold"]["probability"])
    assert summary["integer"]["auc"] == pytest.approx(metrics.roc_auc_score(is_bad, table["p_=bad"]))
    assert summary["integer"]["average_precision"] == pytest.approx(
        metrics.average_precision_score(is_bad, table["p_=bad"])
    )
    assert summary["integer"]["macro_f1"] == pytest.approx(
        metrics.f1_score(LABELS[test], table["class"], average="macro")
    )
    assert summary["threshold"]["recall"] == pytest.approx(metrics.recall_score(is_bad, table["class"] == "=bad"))
    scores = Run(skewed).result("simulation")["scores"]
    assert [count for *_, count in scores["confusion"]] == metrics.confusion_matrix(
        LABELS[test], table["class"]
    ).ravel().tolist()
    own = table["p_=bad"].where(is_bad, table["p_good"])[table["class"] != LABELS[test]]
    assert scores["most_wrong"][0]["probability"] == pytest.approx(own.min())
    assert table["p_=bad"].mean() == pytest.approx(IS_BAD.mean(), abs=0.08)  # the weights alone would give about 0.4


def test_the_report_answers_whether_to_trust_it_before_hardware(skewed):
    spikeloom.report(skewed)
    page = (skewed / "report.html").read_text()
    parts = "95% interval", "Always answering", "best simple baseline", "Confusion matrix", "Most wrong", "<h2>Training"
    places = [page.index(part) for part in parts]
    assert places == sorted(places)


def test_a_rival_that_does_not_fit_in_memory_is_named_and_the_report_is_written(run, monkeypatch):
    def refuse(*_):
        raise InputError("too large")

    monkeypatch.setattr("spikeloom.graphs.propagation.require_memory", refuse)
    result = command("report", run, "--json")
    assert list(result.summary["comparison"]["models"]) == ["spikenet", "majority", "logistic"]
    assert "tuned-propagation is left out: too large" in result.err


def test_weights_move_the_answers(tmp_path):
    def flagged(weights):
        spikeloom.train(EDGES, tmp_path, labels=LABELS, class_weights=weights, overwrite=True, **QUICK)
        return spikeloom.simulate(tmp_path)["threshold"]["flagged"]

    assert flagged("none") < flagged({"=bad": 5}) < flagged("=BAD=200")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weights": "blue=3"}, "'blue', which is no class"),
        ({"class_weights": "red=-1"}, "class_weights"),
        ({"class_weights": "heavy"}, "class_weights"),
        ({"metric": "AUC"}, "needs two classes, and there are 3"),
        ({"metric": "macro-f1", "task": "links"}, "about the classes of nodes"),
    ],
)
def test_bad_choices_are_refused(tmp_path, options, message):
    edges, labels = graph_tables()
    with pytest.raises(InputError, match=message):
        spikeloom.train(edges, tmp_path, labels=labels, **options)


@pytest.mark.parametrize("weights", [[1, 1, 1], [0.2, 1, 6]])
def test_calibration_finds_the_true_probabilities(weights):
    random = np.random.default_rng(0)
    true = softmax(random.normal(size=(20_000, 3)), 1)
    labels = (random.random((20_000, 1)) > true.cumsum(1)).sum(1)
    overconfident = 3 * np.log(true * weights)
    scale = ProbabilityScale.fit(overconfident, labels, np.array(weights, float))
    np.testing.assert_allclose(scale.probabilities(overconfident), true, atol=0.02)


@pytest.mark.parametrize("metric", ["micro_f1", "macro_f1"])
def test_the_interval_holds_the_true_score_most_of_the_time(metric):
    random = np.random.default_rng(0)

    def sample(count):
        labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
        confusion = Confusion(labels, np.where(random.random(count) < 0.7, labels, random.integers(3, size=count)), 3)
        return confusion, confusion.scores("abc")[metric]

    true = sample(200_000)[1]
    intervals = [confusion.interval(metric, score) for confusion, score in (sample(300) for _ in range(100))]
    assert 88 <= sum(low <= true <= high for low, high in intervals) < 100


def test_shuffled_times_tell_whether_time_matters(tmp_path):
    edges, source, target = random_edges()
    edges["time"] = source % 2 + target % 2  # so even nodes are active early, and odd ones late
    labels = labelled(np.arange(NODES) % 2)
    rows = spikeloom.compare(edges, tmp_path, labels=labels, models="shuffled", **QUICK)["comparison"]["models"]
    assert rows["spikenet"]["micro_f1"] > rows["shuffled"]["micro_f1"] + 0.3
    assert rows["shuffled"]["synaptic_ops_per_node"] > 0
    assert "So time matters in this data" in (tmp_path / "report.html").read_text()


def test_predict_scores_new_data_and_names_what_it_leaves_out(run, tmp_path):
    edges, labels = graph_tables()
    graph = Run(run).data
    test = np.array(graph.ids)[graph.split.test]
    labels.loc[labels["node"] == test[0], "label"] = "purple"
    edges.to_csv(tmp_path / "edges.csv", index=False)
    labels.to_csv(tmp_path / "truth.csv", index=False)
    line = "predict", run, tmp_path / "edges.csv", "--labels", tmp_path / "truth.csv", "--out", tmp_path / "out.csv"
    result = command(*line, "--probabilities", "--json")
    table = pd.read_csv(tmp_path / "out.csv").set_index("node")
    is_right = table["class"].str.lstrip("'")[test[1:]] == labels.set_index("node")["label"][test[1:]]
    assert result.summary["predict"]["scores"]["micro_f1"] == pytest.approx(is_right.mean())
    assert result.summary["predict"]["scores"]["nodes"] == len(test) - 1
    assert "1 node of classes that the run lacks: 'purple'" in result.err
    assert "144 nodes that the run learned from" in result.err
    assert "labelled nodes" in command(*line, "--overwrite").out
    assert command(*line[:-1], tmp_path / "truth.csv", "--overwrite").status == 2
