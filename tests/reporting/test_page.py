import csv
import html
import json
from html.parser import HTMLParser

import numpy as np

import spikeloom
from spikeloom.reporting.tables import write_table
from spikeloom.tasks.registry import TASKS
from tests.networks import random_graph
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
