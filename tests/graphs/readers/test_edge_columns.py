import itertools
import re

import numpy as np
import pandas as pd
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from tests.graphs.readers.reading import events, labels, microseconds, read, save

PEOPLE = {"1401": "NUR", "1402": "PAT", "1403": "NUR", "1404": "MED", "1405": "PAT"}
CONTACTS = [(i, j, 140 + 20 * n) for n, (i, j) in enumerate(list(itertools.combinations(PEOPLE, 2)) * 2)]


def lines(pattern, header=""):
    return header + "".join(
        pattern.format(i=i, j=j, t=t, ci=PEOPLE[i], cj=PEOPLE[j], w=t % 3 + 1) + "\n" for i, j, t in CONTACTS
    )


@pytest.mark.parametrize("header", ["", "t i j\n", "tick who whom\n"])
def test_the_time_may_come_first(tmp_path, header):
    dataset = read(save(tmp_path, lines("{t} {i} {j}", header)))
    assert (events(dataset), dataset.warnings) == (CONTACTS, ())


@pytest.mark.parametrize(
    ("pattern", "header", "options"),
    [
        ("{t}\t{i}\t{j}\t{ci}\t{cj}", "", {}),
        ("{t} {i} {j}\t{ci}\t{cj}", "", {}),
        ("{cj},{i},{j},{ci},{t}", "", {}),
        ("{t},{i},{j},{ci},{cj}", "t,i,j,Ci,Cj\n", {}),
        ("{i},{j},{cj},{ci},{t}", "from,to,to_label,from_label,time\n", {}),
        ("{i},{j},{ci},{cj},{t}", "from,to,p,q,time\n", {"label_columns": "from,p,to,q"}),
        ("{t} {i} {j} {ci} {cj}", "", {"label_columns": "2,4"}),
    ],
)
@pytest.mark.parametrize("named_again", [False, True])
def test_labels_of_both_ends_in_the_edge_file(tmp_path, pattern, header, options, named_again):
    path = save(tmp_path, lines(pattern, header))
    dataset = read(path, labels=path if named_again else None, **options)
    assert (events(dataset), labels(dataset)) == (CONTACTS, PEOPLE)


def test_classes_that_are_numbers_are_neither_nodes_nor_times(tmp_path):
    dataset = read(save(tmp_path, "".join(f"{t} {i} {j} {int(i) % 2} {int(j) % 2}\n" for i, j, t in CONTACTS)))
    assert (events(dataset), dataset.classes) == (CONTACTS, ("0", "1"))


def test_classes_with_a_slip_in_them_are_not_the_nodes(tmp_path):
    assert events(read(save(tmp_path, lines("{t} {i} {j} {ci} {cj}").replace("NUR", "NRU", 1)))) == CONTACTS


def test_few_nodes_in_many_rows_are_not_classes(tmp_path):
    draw = np.random.default_rng(0)
    rows = [(*map(str, draw.choice(6, 2, replace=False)), int(draw.integers(20))) for _ in range(1_500)]
    path = save(tmp_path, "".join(f"{t} {i} {j} {draw.integers(5)}\n" for i, j, t in rows))
    with pytest.raises(InputError, match="column 1 and column 4 could each be the time"):
        read(path)


def test_an_edge_file_that_holds_no_labels_is_refused_as_the_label_file(tmp_path):
    path = save(tmp_path, lines("{i},{j},{t}", "from,to,time\n"))
    with pytest.raises(InputError, match="--label-columns"):
        read(path, labels=path)


def test_where_the_evidence_does_not_decide_the_choices_are_printed_and_work(tmp_path):
    rows = np.random.default_rng(0).integers(0, 9, (200, 3))
    path = save(tmp_path, "\n".join(" ".join(map(str, row)) for row in rows))
    with pytest.raises(InputError, match="cannot tell the source and target") as refusal:
        read(path)
    assert sorted(re.findall(r"--columns (\S+)", str(refusal.value))) == ["1,2,3", "1,3,2", "2,3,1"]
    assert read(path, columns="2,3,1").time.tolist() == rows[:, 0].tolist()


def test_a_short_later_file_is_read_as_the_runs_was(tmp_path):
    stored = read(save(tmp_path, lines("{t} {i} {j}"))).schema.to_json()
    later = read_dataset(save(tmp_path, "900 1401 1409\n"), DataSettings(), earlier=Schema.from_json(stored))
    assert (events(later), later.warnings) == ([("1401", "1409", 900)], ())


def test_a_later_file_in_another_order_follows_its_evidence(tmp_path):
    earlier = read(save(tmp_path, lines("{i} {j} {t}"))).schema
    assert events(read_dataset(save(tmp_path, lines("{t} {i} {j}")), DataSettings(), earlier=earlier)) == CONTACTS


def test_a_third_column_that_could_be_a_weight(tmp_path):
    path = save(tmp_path, lines("{i} {j} {w}"))
    assert "could be a weight; pass --weight-column 3" in read(path).warnings[0]
    as_weight = read(path, weight_column=3)
    assert (as_weight.time_kind, as_weight.warnings) == ("none", ())
    assert "the edges' weights are in column 3" in as_weight.notes[0]
    assert "unused: column 3" in read(path, weight_column=3, features="diffusion").notes[-1]
    as_time = read(path, columns="1,2,3")
    assert (as_time.time_kind, as_time.warnings) == ("number", ())


def test_naming_the_weight_leaves_the_time(tmp_path):
    assert events(read(save(tmp_path, lines("{i} {j} {w} {t}")), weight_column="3")) == CONTACTS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("% sym unweighted\n% 2 3 3\n1 2 \n2 3 \n", [("1", "2", 0), ("2", "3", 0)]),
        ("% asym posweighted\n1 2 7\n2 3 9\n", [("1", "2", 0), ("2", "3", 0)]),
        ("% asym positive\n1 2 7\t40\n2 3 9\t30\n", [("1", "2", 40), ("2", "3", 30)]),
        ("% bip unweighted\n1 1\n", [("source:1", "target:1", 0)]),
        ("# Nodes: 3\n# FromNodeId\tToNodeId\tSign\n1\t2\t-1\n2\t3\t1\n", [("1", "2", 0), ("2", "3", 0)]),
        ('Source,Target,Id,timeset\n1,2,0,"<[2001.0]>"\n', [("1", "2", 2001)]),
        ("Source,Target,Id,timeset,Weight\n1,2,0,,3\n", [("1", "2", 0)]),
        ("0\t2010-10-19T23:55Z\t30.2\t-97.7\t228\n", [("0", "228", microseconds("2010-10-19T23:55"))]),
        ("ts,user,subreddit,num_words,score\n5,ann,pics,10,3\n", [("ann", "pics", 5)]),
        (",u,i,ts,label,idx\n0,1,2,5.0,0,1\n1,2,1,6.0,0,2\n", [("1", "2", 5), ("2", "1", 6)]),
    ],
)
def test_public_layouts(tmp_path, text, expected):
    dataset = read(save(tmp_path, text))
    assert (events(dataset), dataset.warnings) == (expected, ())


def test_a_gephi_edge_with_several_times_is_refused(tmp_path):
    with pytest.raises(InputError, match="'timeset' is not one moment"):
        read(save(tmp_path, 'Source,Target,timeset\n1,2,"<[2001.0, 2003.0]>"\n'))


def test_a_header_of_unusual_words_is_warned_of(tmp_path):
    path = save(tmp_path, lines("p{i},p{j}", "caller,callee\n"))
    assert "pass --columns caller,callee" in read(path).warnings[0]
    assert len(read(path, columns="caller,callee").source) == len(CONTACTS)


def test_a_split_of_the_events_is_warned_of():
    frame = pd.DataFrame({"source": [1, 2], "target": [2, 3], "part": ["train", "test"]})
    assert "'part' splits the events, and is not used" in read(frame).warnings[0]
