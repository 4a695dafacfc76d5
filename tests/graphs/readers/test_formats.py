import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from datetime import datetime
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import files, unpacking
from spikeloom.graphs.settings import DataSettings
from tests.graphs.readers.reading import events, features, labels, microseconds, read, save

TABLE = b"source,target,time\na,b,1\nb,c,2\n"
EVENTS = [("a", "b", 1), ("b", "c", 2)]


def zipped(data, *names):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ["edges.csv"]:
            archive.writestr(name, data)
    return packed.getvalue()


def tarred(data):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
        archive.addfile(tarfile.TarInfo("edges.csv"), io.BytesIO(data))
    return packed.getvalue()


def write_node_link(graph, path):
    nodes = [{"id": node, **values} for node, values in graph.nodes(data=True)]
    links = [{"source": u, "target": v, **values} for u, v, values in graph.edges(data=True)]
    path.write_text(json.dumps({"directed": False, "multigraph": False, "nodes": nodes, "links": links}))


@pytest.fixture
def graph():
    graph = nx.Graph()
    graph.add_edge("a", "b", time=1, weight=0.5)
    graph.add_edge("b", "c", time=2, weight=1.5)
    graph.add_edge("c", "d", time=2, weight=1.5)
    nx.set_node_attributes(graph, dict(zip("abcd", "xyxy", strict=True)), "group")
    return graph


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("write", "suffix"),
    [(nx.write_graphml, "graphml"), (nx.write_gexf, "gexf"), (nx.write_gml, "gml"), (write_node_link, "json")],
)
def test_formats_with_attributes(tmp_path, graph, write, suffix, named):
    path = tmp_path / f"g.{suffix if named else 'txt'}"
    write(graph, path)
    dataset = read(path)
    assert events(dataset) == [*EVENTS, ("c", "d", 2)]
    assert labels(dataset) == {"a": "x", "b": "y", "c": "x", "d": "y"}
    assert "the edges' weights are in 'weight'" in dataset.notes[0]


@pytest.mark.filterwarnings("ignore:.*attribute")
@pytest.mark.parametrize(
    ("write", "name", "times"),
    [
        (nx.write_pajek, "g.net", [0, 0, 0]),
        (nx.write_adjlist, "g.txt", [0, 0, 0]),
        (nx.write_edgelist, "g.edgelist", [1, 2, 2]),
        (nx.write_graphml, "g.graphml.gz", [1, 2, 2]),
    ],
)
def test_other_writers_of_networkx(tmp_path, graph, write, name, times):
    write(graph, tmp_path / name)
    assert events(read(tmp_path / name)) == list(zip("abc", "bcd", times, strict=True))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.adjlist", "1 2 3\n2 1\n\n3 1\n"),
        ("g.net", "% two ties\n*Vertices 3\n*Arcs\n*Edges\n1 2 1\n1 3 1"),
        ("g.gml", "graph [ node [id 1] node [id 2] node [id 3] edge [source 1 target 2] edge [source 1 target 3] ]"),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n1 2\n1 3\n"),
        ("g.txt", "%MatrixMarket matrix coordinate real general\r\n% remark\r\n3 3 2\r\n1 2 0.5\r\n1 3 2\r\n"),
        ("g.mtx", "3 3 2\n1 2 5\n1 3 6"),
        ("g.mtx", "1 2\n1 3\n"),
        ("g.jsonl", '{"source": 1, "target": 2}\n\n{"target": 3, "source": 1, "note": "x"}\n'),
        ("g.json", '[{"source": 1, "target": 2},\n {"source": 1, "target": 3}]'),
        ("g.json", "[[1, 2], [1, 3]]"),
        ("g.edgelist", "1 2 {}\n1 3 {'weight': __import__('os').abort()}\n"),
    ],
)
def test_files_as_others_write_them(tmp_path, name, text):
    assert events(read(save(tmp_path, text, name))) == [("1", "2", 0), ("1", "3", 0)]


def test_matrix_market_nodes_count_from_one(tmp_path):
    path = save(tmp_path, "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n2 1\n", "g.mtx")
    np.save(tmp_path / "x.npy", [[7], [8], [9]])
    dataset = read(path, labels=save(tmp_path, "id,label\n1,a\n3,b\n"), features=str(tmp_path / "x.npy"))
    assert (labels(dataset), features(dataset)) == ({"1": "a", "3": "b"}, {"1": [7], "2": [8], "3": [9]})
    assert sorted(events(read(path, directed=True))) == [("1", "2", 0), ("2", "1", 0)]


def test_pajeks_edges_run_both_ways_and_its_arcs_one(tmp_path):
    dataset = read(save(tmp_path, "*Vertices 3\n*Edges\n1 2\n*Arcs\n2 3\n", "g.net"), directed=True)
    assert events(dataset) == [("1", "2", 0), ("2", "1", 0), ("2", "3", 0)]


def test_gexf_timestamps(tmp_path):
    text = """<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph mode="dynamic" timeformat="double">
        <nodes><node id="a"/><node id="b"/></nodes><edges><edge source="a" target="b" timestamp="7.5"/></edges>
        </graph></gexf>"""
    assert events(read(save(tmp_path, text, "g.gexf"))) == [("a", "b", 7.5)]


def test_json_lines_keep_large_ids(tmp_path):
    assert read(save(tmp_path, json.dumps({"src": 2**70 + 1, "dst": "007"}), "e.jsonl")).ids == ("007", str(2**70 + 1))


def test_a_workbook_with_a_title_dates_and_a_second_sheet(tmp_path):
    rows = [["Calls", None, None], [None] * 3, ["From", "To", "Date"], [7, "007", datetime(2020, 3, 4)]]
    with pd.ExcelWriter(tmp_path / "e.xlsx") as workbook:
        for sheet in ("calls", "old"):
            pd.DataFrame(rows).to_excel(workbook, sheet_name=sheet, header=False, index=False)
    dataset = read(tmp_path / "e.xlsx")
    assert events(dataset) == [("7", "007", microseconds("2020-03-04"))]
    assert "unused: the sheet 'old'" in dataset.notes[0]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_compressed_tables(tmp_path, pack):
    assert events(read(save(tmp_path, pack(TABLE), "download"))) == EVENTS


def test_a_zip_may_also_hold_a_readme(tmp_path):
    assert events(read(save(tmp_path, zipped(TABLE, "g/e.csv", "g/readme.html", "__MACOSX/g/._e.csv")))) == EVENTS


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_the_limit_on_expanded_size(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(unpacking, "MAX_EXPANDED_BYTES", 10**6)
    monkeypatch.setattr(unpacking, "_CHUNK_BYTES", 10**5)
    with pytest.raises(InputError, match=r"would expand beyond the limit of 0\.001 GB"):
        read(save(tmp_path, pack(b"1,2\n" * 300_000)))


def test_a_stream_is_refused_long_before_it_has_expanded(tmp_path):
    content = gzip.compress(bytes(10**7)) * 1_200
    with pytest.raises(InputError, match="limit of 4 GB"):
        read(save(tmp_path, content[:200_000] + b"damage that is never reached" + content))


def test_an_xz_file_is_refused_by_its_stated_size_whatever_it_starts_with(tmp_path, monkeypatch):
    content = lzma.compress(np.random.default_rng(0).bytes(10**5) + bytes(10**6), preset=0)
    monkeypatch.setattr(unpacking, "MAX_EXPANDED_BYTES", 1_100_000)
    assert len(unpacking.unpack(Path(save(tmp_path, content))).data) == 1_100_000
    monkeypatch.setattr(unpacking, "MAX_EXPANDED_BYTES", 1_099_999)
    with pytest.raises(InputError, match="would expand beyond"):
        read(save(tmp_path, content[:100] + b"damage that is never reached" + content[100:]))


def test_the_limit_on_line_length(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="line 31: longer than the limit"):
        read(save(tmp_path, "a,b\n" * 30 + "a," + "b" * 99 + "\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding(tmp_path, encoding):
    path = save(tmp_path, "source,target\r\nJosé,Zoë\r\n".encode(encoding))
    given = save(tmp_path, "node,label\r\nJosé,é\r\n".encode(encoding), "labels.csv")
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    dataset = read(path, labels=given, encoding=encoding)
    assert (events(dataset), labels(dataset)) == ([("José", "Zoë", 0)], {"José": "é"})


@pytest.mark.parametrize("options", [{"encoding": "klingon"}, {"encoding": "hex"}, {"window": 10**20}])
def test_wrong_options(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} = "):
        DataSettings.parse(options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.gpickle", pickle.dumps([1]), "a Python pickle"),
        ("g.dot", "digraph G {\n a -> b\n}", "Graphviz DOT"),
        ("g.xls", b"\xd0\xcf\x11\xe0", "an old Excel workbook"),
        ("g.tar.bz2", tarred(b""), "a tar archive"),
        ("g.zip", zipped(TABLE, "a.csv", "b.csv"), "holds 2 files"),
        ("g.xlsx", zipped(TABLE, "xl/workbook.xml"), "cannot be read"),
        ("g.xml", "<?xml version='1.0'?><edges/>", "this is XML"),
        ("g.graphml", '<!DOCTYPE g [<!ENTITY a "b">]><graphml>&a;</graphml>', "XML entities"),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern general\n3 3 5\n1 2\n", "not a whole Matrix Market"),
        ("g.jsonl", '{"source": 1, "target": 2}\n{"source": 1,\n', "line 2: not valid JSON"),
        ("g.txt", "1 2\n2 {}\n3 {}\n", "multiline adjacency lists"),
        ("g.txt", "1 2 3\n2 1\n3 1 2 4\n", "adjacency list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_what_is_not_read_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(save(tmp_path, content, name))


@pytest.mark.parametrize("folder", [".", "raw"])
def test_an_ogb_download(tmp_path, folder):
    tables = {
        "raw/edge": "0,1\n2,1\n",
        "raw/edge-feat": "0.5\n0.5\n",
        "raw/node-feat": "1.5\n2.5\n3.5\n4.5\n",
        "raw/node-label": "1\n0\nnan\n0\n",
        "raw/node_year": "2001\n2002\n2003\n2004\n",
        "raw/num-node-list": "4\n",
        "split/time/train": "3\n",
        "split/time/valid": "0\n",
        "split/time/test": "1\n",
    }
    for name, text in tables.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        save(tmp_path, gzip.compress(text.encode()), f"{name}.csv.gz")
    dataset = read(tmp_path / folder)
    assert events(dataset) == [("0", "1", 2002), ("2", "1", 2003)]
    assert (labels(dataset), features(dataset)["3"]) == ({"0": "1", "1": "0", "3": "0"}, [4.5])
    assert [part.tolist() for part in dataset.split] == [[3], [0], [1]]
    assert "unused: edge-feat.csv.gz" in "\n".join(dataset.notes)
