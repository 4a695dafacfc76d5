"""Graph files as their tools write them, and as they get damaged."""

import json

import numpy as np
import pytest
from scipy import sparse

from spikeloom.base.errors import InputError
from tests.graphs.readers.reading import events, labels, microseconds, read, save

NODES = '<node id="1"/><node id="2"/><node id="3"/>'
EDGES = '<edge source="1" target="2"/>\n<edge source="1" target="3"/>'
GML = "graph [\nnode [ id 1 ]\nnode [ id 2 ]\nedge [ source 1 target 2 %s ]\n]"
MARKET = "%%MatrixMarket matrix coordinate real general\n"


def graphml(nodes=NODES, edges=EDGES, keys=""):
    return f'<graphml>{keys}<graph edgedefault="undirected">\n{nodes}\n{edges}</graph></graphml>'


def gexf(nodes=NODES, edges=EDGES, keys="", space="http://gexf.net/1.3"):
    return f'<gexf xmlns="{space}"><graph>{keys}<nodes>{nodes}</nodes><edges>{edges}</edges></graph></gexf>'


@pytest.mark.parametrize(
    "text",
    [
        *(gexf(space=space) for space in ("http://www.gexf.net/1.3", "https://gexf.net/1.2", "")),
        '\n<?xml version="1.0"?>' + gexf('<node id="1"><viz:size value="big"/></node>'),
        gexf(edges='<edge id="0" source="1" target="2" type="directed"/><edge id="0" source="1" target="3"/>'),
        graphml('<node id="1"><graph><node id="2"/><node id="3"/></graph></node>', keys='<key id="nameless"/>'),
        graphml().replace("<", "<g:").replace("<g:/", "</g:"),
        graphml().encode("utf-16"),
        "A title\r\nand more\r\n\r\n*Vertices 3\r\n*Arcs\r\n1 2\r\n1 3\r\n",
        '*Network a\n*Vertices 3 1\n*Arcs :1 "likes"\n1 2 1 c Blue\n*Arcs :2 "helps"\n1 3\n',
        "*vertices 3\n*Edgeslist\n1 2 3\n",
        "*Vertices 3\n*Matrix\n0 1 0.5\n0 0 0\n0 0 0\n",
        '*Vertices 3\n1 "Ann Lee"\n2 "Ann Lee"\n3 O\'Brien\n*Edges\n1 2\n1 3\n',
        json.dumps({"nodes": [{"id": n} for n in "123"], "links": [{"source": 0, "target": n} for n in (1, 2)]}),
    ],
)
def test_dialects(tmp_path, text):
    assert events(read(save(tmp_path, text, "g.txt"))) == [("1", "2", 0), ("1", "3", 0)]


def test_padded_values_and_defaults(tmp_path):
    keys = '<key id="k" for="node" attr.name="class" attr.type="boolean"><default> 0 </default></key>'
    nodes = '<node id="1"><data key="k">\n TRUE </data></node><node id="2"/><node id="3"><data key="k"/></node>'
    assert labels(read(save(tmp_path, graphml(nodes, keys=keys), "g.graphml"))) == {"1": "True", "2": "False"}


def test_an_encoding_that_is_not_the_declared_one(tmp_path):
    path = save(tmp_path, graphml('<node id="é"/>').encode("cp1252"), "g.graphml")
    with pytest.raises(InputError, match=r"line 2: .*--encoding cp1252"):
        read(path)
    assert "é" in read(path, encoding="cp1252").ids


@pytest.mark.parametrize("captions", ["abcdee", "ab    ", "      "])
def test_captions_are_no_classes(tmp_path, captions):
    keys = '<attributes class="node"><attribute id="m" title="Modularity Class" type="integer"/></attributes>'
    node = '<node id="{}" label="{}"><attvalues><attvalue for="m" value="{}"/></attvalues></node>'
    nodes = "".join(node.format(n, caption, n % 2) for n, caption in enumerate(captions))
    assert labels(read(save(tmp_path, gexf(nodes, keys=keys), "g.gexf"))) == {str(n): str(n % 2) for n in range(6)}


def test_yeds_captions_are_named_and_can_be_chosen(tmp_path):
    node = '<node id="{0}"><data key="d"><y:ShapeNode><y:NodeLabel>{1}</y:NodeLabel></y:ShapeNode></data></node>'
    path = save(tmp_path, graphml("".join(node.format(*pair) for pair in enumerate("abcdd"))), "g.graphml")
    assert "unused: the node attribute 'label'" in read(path).notes[0]
    assert read(path, label_columns="node,label").classes == tuple("abcd")


@pytest.mark.parametrize(
    "text",
    [
        '*Vertices 3\n1 "1" [1-*]\n*Edges\n1 2 1 [2-3, 7-*]\n1 3 [5]\n2 3\n',
        gexf(
            edges='<edge source="1" target="2"><spells><spell start="2" end="3"/><spell start="7"/></spells></edge>'
            '<edge source="1" target="3"><timestamps><timestamp value="5"/></timestamps></edge>'
            '<edge source="2" target="3" start="-Infinity"/>'
        ),
    ],
)
def test_each_period_of_an_edge_is_an_event(tmp_path, text):
    dataset = read(save(tmp_path, text, "g.txt"))
    assert events(dataset) == [("1", "2", 2), ("1", "2", 7), ("1", "3", 5), ("2", "3", 2)]
    assert "the first time, 2, goes to 1 edge with no start" in dataset.notes[0]
    assert "unused: the edge attribute 'end'" in dataset.notes[-1] + dataset.notes[-2]


def test_gexf_dates(tmp_path):
    path = save(tmp_path, gexf(edges='<edge source="1" target="2" start="2020-03-04T05:00:00Z"/>'), "g.gexf")
    assert events(read(path)) == [("1", "2", microseconds("2020-03-04T05"))]


def test_a_pajek_projects_partition(tmp_path):
    text = "*Network n\n*Vertices 2\n1 a 0.1 0.2 0.5 ic Red\n2 b\n*Edges\n1 2\n*Partition group\n*Vertices 2\n4\n5\n"
    assert labels(read(save(tmp_path, text, "g.paj"))) == {"a": "4", "b": "5"}


def test_gml_exponents(tmp_path):
    assert read(save(tmp_path, GML % "weight 1e-05", "g.gml")).weights.tolist() == [1e-5]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.gexf", gexf()[:-30], "line 2: the file is cut short"),
        ("g.gexf", "", "cut short"),
        ("g.gexf", "<gexf/>", "holds 0 <graph> elements"),
        ("g.graphml", graphml('<node id="R&D"/>'), "line 2: .* write & as &amp;"),
        ("g.graphml", graphml('<node id="&eacute;"/>'), "line 2: .* write the character itself"),
        ("g.graphml", graphml('<node id="1">'), "line 4: this closing tag"),
        ("g.graphml", graphml() * 2, "keep one graph"),
        ("g.graphml", graphml(edges='<edge source="1"/>'), "line 3: this <edge> has no target"),
        ("g.graphml", graphml(edges="<hyperedge/>"), "hyperedges are not read"),
        ("g.gml", (GML % "")[:-9], "cut short"),
        ("g.gml", GML % 'label "a', "a quotation mark is not closed"),
        ("g.gml", GML % "kind a/b", "line 4: .* put text in quotes"),
        ("g.gml", "graph [ node 1 ]", "GML needs each node as"),
        ("g.gml", GML.replace("id 2", "id 3") % "", "undefined target 2"),
        ("g.net", "*Vertices\n*Edges\n1 2\n", "line 1: .* followed by their number"),
        ("g.net", "*Vertices 2\n*Edges\n1 2\n1", "line 4: an edge needs two vertices"),
        ("g.net", "*Vertices 2\n*Edges\n1 3\n", r"the vertex '3', but \*Vertices counts 1 to 2"),
        ("g.net", "*Vertices 2\n*Matrix\n0 1\n1\n", r"line 4: .*\*Matrix needs 2 numbers"),
        ("g.net", "*Vertices 2\n*Events\nTI 1\n", r"line 3: not read under \*events"),
        ("g.json", '{"nodes": ["a"], "links": []}', "needs lists of objects"),
        ("g.json", '{"nodes": [], "links": [{"from": 1, "to": 2}]}', "edge 1 needs a 'source' and a 'target'"),
        ("g.mtx", MARKET + "3 3 2\n1 2 1\n", "fewer entries than its size line"),
        ("g.mtx", MARKET + "3 3 1\n1 2 1\n1 3 1\n", "more entries than its size line"),
        ("g.mtx", MARKET + "3 3 1\n0 2 1\n", "line 3: .* which count from 1"),
        ("g.mtx", MARKET + "3 3 1\n1 b 1\n", "line 3: .* each entry's row, column and value"),
        ("g.mtx", MARKET.replace("real", "decimal") + "3 3 1\n1 2 1\n", "its first line must be like"),
        ("g.npz", b"PK\x03\x04 and no more", "cut short or damaged"),
    ],
)
def test_damage_is_explained(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(save(tmp_path, text, name))


def test_other_archives(tmp_path):
    path = tmp_path / "g.npz"
    sparse.save_npz(path, sparse.eye(2, k=1).tocsr())
    with pytest.raises(InputError, match=r"it lacks adj_data.* pass scipy\.sparse\.load_npz"):
        read(path)
    assert events(read(sparse.load_npz(path))) == [("0", "1", 0)]
    np.savez(path, adj_data=[1], adj_indices=[5], adj_indptr=[0, 1, 1], adj_shape=[2, 2])
    with pytest.raises(InputError, match="do not fit together"):
        read(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("edge.csv", "src,dst\n0,1\n", "line 1: .* no header"),
        ("edge.csv", "0,1\n1,2,3\n", "line 2: has more values than the first line"),
        ("edge.csv", "0,1\n1", "line 2: a value is missing"),
        ("node-feat.csv", "", "has no numbers"),
        ("node-feat.csv", "0.5\nx\n", "line 2: a value is missing or is no number"),
    ],
)
def test_a_damaged_ogb_folder(tmp_path, name, text, message):
    save(tmp_path, "0,1\n", "edge.csv")
    save(tmp_path, text, name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path)
