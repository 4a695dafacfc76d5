import csv
import html
import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom.reporting.speed import compare_speed
from spikeloom.reporting.tables import write_table
from spikeloom.tasks.registry import TASKS
from tests.networks import random_graph
from tests.sequence_runs import SAMPLES, STEPS, convert_recurrent
from tests.tables import CLASSES, SMALL, graph_tables


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed((run / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_users_text_stays_text(tmp_path):
    edges, labels = (table.replace(r"^n(\d)", r"<iframe>$\1$", regex=True) for table in graph_tables())
    run = tmp_path / "<b>run"
    spikeloom.train(edges, run, labels=labels, **SMALL)
    summary = spikeloom.report(run)
    page = Page(run)
    assert not page.tags & {"script", "iframe", "b", "link"}
    assert all(name in page.text for name in (*CLASSES, "<iframe>$", "<b>run"))
    assert [address[:19] for address in page.addresses] == ["data:image/svg+xml;"] * 6
    assert f"{summary['integer']['micro_f1']:.1%}" in page.text
    stored = json.loads((run / "report.json").read_text())["simulation"]["energy"]
    assert stored["synaptic_ops_per_node"] == summary["energy"]["synaptic_ops_per_node"]


def test_the_verdict_claims_only_what_was_checked(run):
    spikeloom.verify(run, backend="native")
    spikeloom.report(run)
    assert "Not checked" in Page(run).text
    spikeloom.verify(run, backend="lava", nodes=5)
    spikeloom.report(run)
    assert all(text in html.unescape(Page(run).text) for text in ("Exact", "5 nodes on lava", "not run on a chip"))


def test_formulas_stay_text_in_csv(tmp_path):
    ids = ["=1+1", "+A1", "-2+3", "@SUM(1)", " =1", "\t=1", "a;=1", "-7", "007", "a=b", 'x,"y"']
    predictions = TASKS["nodes"].predictions(np.tile([0, np.log(3)], (11, 1)), ["a", "=b"])
    write_table(tmp_path / "out.csv", TASKS["nodes"].table(random_graph(), ids, predictions))
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert [row[0] for row in rows] == [f"'{name}" for name in ids[:6]] + ids[6:]
    assert rows[0][1:] == ["'=b", "0.75"]
    assert '"a;=1"' in (tmp_path / "out.csv").read_text()


def test_every_table_is_a_csv_file_of_bare_numbers_and_the_classes_own_names(tmp_path):
    convert_recurrent(tmp_path)
    energy = spikeloom.report(tmp_path)["energy"]
    tables = {path.stem: pd.read_csv(path, index_col=0) for path in (tmp_path / "report-tables").iterdir()}
    assert len(tables) == (tmp_path / "report.html").read_text().count("<table")
    confusion = tables["confusion-matrix"]
    assert list(confusion.index) == list(confusion.columns) == ["yes", "no", "'=stop"]
    assert confusion.sum(axis=1).tolist() == [SAMPLES // 3] * 3
    joules = tables["energy-estimate"].loc["All", "Loihi 1 (J)"]
    assert joules == pytest.approx(energy["estimated_pj_per_node"]["loihi1"] * 1e-12)
    work = energy["work_per_node"]
    assert energy["helper_share"] == pytest.approx(
        (23.6 * work["helper_ops"] + 81 * work["helper_updates"]) / 1e12 / joules
    )
    assert tables["float-against-integer-layer-by-layer"]["Integer spikes"].sum() == round(SAMPLES * work["spikes"])
    times = tables["is-the-chip-worth-it"]
    assert times["Figures"].tolist() == ["measured", "estimate", "estimate", "estimate"]
    assert times["Time per sample, one at a time (s)"].tolist()[1:] == pytest.approx(
        [16 * 153e-6, 16 * 0.008, 16 * 0.8]
    )
    assert all(text in Page(tmp_path).text for text in ("One at a time, this computer takes", "GradedReluVec"))
    assert "No synapse rounds" not in Page(tmp_path).text


@pytest.mark.parametrize("shape", [(SAMPLES, 3), (STEPS, SAMPLES, 3)])
def test_a_regression_has_a_report(tmp_path, shape):
    convert_recurrent(tmp_path, targets=np.random.default_rng(0).random(shape))
    summary = spikeloom.report(tmp_path)
    scores = pd.read_csv(tmp_path / "report-tables" / "should-i-trust-it.csv", index_col=0)
    assert scores.loc["R²", "Integer"] == pytest.approx(summary["integer"]["r2"])


def test_a_report_replaces_only_the_tables_that_it_wrote(run, caplog):
    spikeloom.report(run)
    edited, mine, timed = (run / "report-tables" / f"{name}.csv" for name in ("firing", "mine", "is-the-chip-worth-it"))
    edited.write_text("my notes")
    mine.write_bytes(timed.read_bytes())
    spikeloom.report(run)
    assert (edited.read_text(), mine.exists(), timed.exists()) == ("my notes", True, True)
    assert [record.message.split()[1] for record in caplog.records if "is left as" in record.message] == [str(edited)]


def test_the_sentence_says_which_is_faster_and_prefers_a_measurement():
    fit = {"ticks_per_cycle": 10, "trees_per_chip": 100}
    details = {"fit": fit, "host_fed": {"joules_per_node_range": [1, 2]}, "estimate": None, "loihi": None}
    details["simulation"] = {"energy": {"estimated_pj_per_node": {"loihi1": 1e6}}}
    computer = {"single": 153e-6, "batched": 8e-3}
    assert compare_speed(computer, details)["verdict"] == (
        "One at a time, this computer takes 153 µs for each (measured). The chip is 10 times slower with its input "
        "held on it (estimated), and 520 to 52,000 times slower fed from the host (estimated). "
        "In batches, this computer takes 8 ms for each (measured). The chip is 520 times faster with its input held on "
        "it (estimated), and between 10 times faster and 10 times slower fed from the host (estimated)."
    )
    details["loihi"] = {"measured": {"seconds_per_node": 0.02, "total_joules_per_node": None}}
    assert compare_speed(computer, details)["verdict"].endswith("2.5 times slower fed from the host (measured).")
    assert "chip" not in compare_speed(computer, details | {"host_fed": None, "loihi": None})["verdict"]
