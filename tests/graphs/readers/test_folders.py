from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.settings import DataSettings
from spikeloom.graphs.snapshots import whole_timeline
from tests.graphs.readers.reading import events, features, labels, read, save


def steps(dataset):
    return whole_timeline(dataset, DataSettings()).assign(dataset.time).tolist()


def test_a_folder_is_read_by_file_names_unless_options_replace_them(tmp_path):
    save(tmp_path, "a\tb\t1\n", "Edges.TSV")
    save(tmp_path, "node,label\na,x\n", "labels.csv")
    save(tmp_path, "node,p\nb,2\n", "features.csv")
    assert (labels(read(tmp_path)), features(read(tmp_path))) == ({"a": "x"}, {"b": [2]})
    replaced = read(tmp_path, labels=save(tmp_path, "node,label\nb,y\n", "other.csv"), features="diffusion")
    assert (labels(replaced), replaced.features) == ({"b": "y"}, None)


def test_a_folder_needs_exactly_one_edge_table(tmp_path):
    with pytest.raises(InputError, match="no edge table"):
        read(tmp_path)
    save(tmp_path, "a,b\n")
    save(tmp_path, "a b\n", "edges.txt")
    with pytest.raises(InputError, match=r"both edges\.csv and edges\.txt"):
        read(tmp_path)


def test_dblp(tmp_path):
    save(tmp_path, "0 1 0.000000\n2 1 0.500000\n", "dblp.txt")
    save(tmp_path, "0 1\n1 0\n2 1\n", "node2label.txt")
    np.save(tmp_path / "dblp.npy", np.arange(6.0).reshape(2, 3, 1))
    dataset = read(tmp_path)
    assert events(dataset) == [("0", "1", 0), ("2", "1", 0.5)]
    assert labels(dataset) == {"0": "1", "1": "0", "2": "1"}
    assert features(dataset, step=1) == {"0": [3], "1": [4], "2": [5]}


def test_tmall_rows_start_with_the_labelled_nodes_and_times_merge_by_ten(tmp_path):
    save(tmp_path, "".join(f"{time % 4} 4 {time * 3}\n" for time in range(12)), "tmall.txt")
    save(tmp_path, "3 0\n1 1\n", "node2label.txt")
    np.save(tmp_path / "tmall.npy", np.arange(10.0).reshape(2, 5, 1))
    dataset = read(tmp_path)
    assert features(dataset) == {"3": [0], "1": [1], "0": [2], "2": [3], "4": [4]}
    assert steps(dataset) == [0] * 10 + [1] * 2


@pytest.mark.parametrize("brackets", ["[]", "()"])
def test_patent_bins_by_two_years(tmp_path, brackets):
    def lines(rows):
        return "".join(f"{brackets[0]}{row}{brackets[1]}\n" for row in rows)

    dates = [19750601, 19761231, 19770101, 19780505, 19790101]
    save(tmp_path, lines(f"0, 1, {date}, 3858241, 3858242" for date in dates), "patent_edges.json")
    save(tmp_path, lines(["0, 3858241, 19750107, 6", "1, 3858242, 19750107, 1"]), "patent_nodes.json")
    dataset = read(tmp_path)
    assert labels(dataset) == {"0": "6", "1": "1"}
    assert steps(dataset) == [0, 0, 1, 1, 2]


def test_the_built_in_graph():
    folder = Path(find_spec("networkx_temporal").origin).parent / "generators/datasets/pubmed"
    dataset = read(folder / "pubmed-edges.csv.gz", labels=str(folder / "pubmed-nodes.csv.gz"))
    assert (len(labels(dataset)), len(dataset.classes), max(steps(dataset))) == (19_717, 3, 41)


def test_an_impossible_day_leaves_patents_snapshots_alone(tmp_path):
    dates = [19750601, 19760231, 19770101, 19780505, 19790101]
    save(tmp_path, "".join(f"[0, 1, {date}, 8, 9]\n" for date in dates), "patent_edges.json")
    dataset = read(tmp_path)
    assert steps(dataset) == [0, 0, 1, 1, 2]
    assert "line 2: 19760231 is not a date" in dataset.warnings[0]


def test_other_files_in_a_folder_are_named(tmp_path):
    save(tmp_path, "% sym unweighted\n1 2\n", "out.town")
    save(tmp_path, "Ann\nBo\n", "ent.town.name")
    assert "unused: ent.town.name" in read(tmp_path).notes[0]
