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
    with pytest.raises(InputError, match=r"column 1 could be the time, but is not sorted.*2,3,1 or --columns 2,3,4"):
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
    assert sorted(re.findall(r"--columns (\S+)", str(refusal.value))) == ["1,2", "1,3", "2,3"]
    assert "add a third column for a time" in str(refusal.value)
    assert read(path, columns="2,3,1").time.tolist() == rows[:, 0].tolist()


def test_a_short_later_file_is_read_as_the_runs_was(tmp_path):
    stored = read(save(tmp_path, lines("{t} {i} {j}"))).schema.to_json()
    later = read_dataset(save(tmp_path, "900 1401 1409\n"), DataSettings(), earlier=Schema.from_json(stored))
    assert (events(later), later.warnings) == ([("1401", "1409", 900)], ())


def test_a_later_file_with_no_header_in_another_order_is_refused(tmp_path):
    earlier = read(save(tmp_path, lines("{i} {j} {t}"))).schema
    path = save(tmp_path, lines("{t} {i} {j}"))
    with pytest.raises(InputError, match="seem to be in column 2, column 3; pass --columns 2,3,1"):
        read_dataset(path, DataSettings(), earlier=earlier)
    assert events(read_dataset(path, DataSettings(columns="2,3,1"), earlier=earlier)) == CONTACTS


def test_a_third_column_that_could_be_a_weight(tmp_path):
    path = save(tmp_path, lines("{i} {j} {w}"))
    assert read(path).time_kind == "none"
    assert "pass --columns 1,2,3 for a time, or --weight-column 3" in read(path).warnings[0]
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
    path = save(tmp_path, lines("p{i},p{j}", "who,whom\n"))
    assert "pass --header if it holds names, or --no-header" in read(path).warnings[0]
    for options, rows in ({"columns": "who,whom"}, 0), ({"header": True}, 0), ({"header": False}, 1):
        dataset = read(path, **options)
        assert (len(dataset.source), dataset.warnings) == (len(CONTACTS) + rows, ())


def test_a_split_of_the_events_is_warned_of():
    frame = pd.DataFrame({"source": [1, 2], "target": [2, 3], "part": ["train", "test"]})
    assert "'part' splits the events, and is not used" in read(frame).warnings[0]


def wide(header, ends, time):
    """A table whose other columns look more like nodes and times than the named ones do."""
    names = header.split(",")
    draw = np.random.default_rng(0)
    table = pd.DataFrame({name: draw.integers(9, size=len(CONTACTS)) * 10**9 for name in names})
    table[[*ends, time]] = CONTACTS
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("header", "source", "target", "time"),
    [
        ("gas,to_address,from_address,block_number,block_timestamp", "from_address", "to_address", "block_timestamp"),
        ("gas_price,from_address,to_address,block_number", "from_address", "to_address", "block_number"),
        ("Src Port,Src IP,Dst Port,Dst IP,Flow Duration,Timestamp", "Src IP", "Dst IP", "Timestamp"),
        ("srcip,sport,dstip,dsport,Stime", "srcip", "dstip", "Stime"),
        ("step,nameOrig,oldbalanceOrg,nameDest,oldbalanceDest", "nameOrig", "nameDest", "step"),
        ("started_at,start_name,start_id,end_name,end_id,start_lat,end_lat", "start_id", "end_id", "started_at"),
        ("n,SOURCE_SUBREDDIT,TARGET_SUBREDDIT,POST_ID,sentAt", "SOURCE_SUBREDDIT", "TARGET_SUBREDDIT", "sentAt"),
        ("payee,payer,amount,ts", "payer", "payee", "ts"),
    ],
)
def test_the_words_of_a_header_decide(tmp_path, header, source, target, time):
    text = wide(header, [source, target], time)
    dataset = read(save(tmp_path, text))
    assert events(dataset) == CONTACTS


@pytest.mark.parametrize(
    ("header", "chosen"),
    [
        ("from_ip,from_host,to_ip,to_host,t", ["from_host", "to_host", "t"]),
        ("n,m,who,whom,moment", ["who", "whom", "moment"]),
    ],
)
def test_where_a_header_leaves_a_choice_each_offer_can_be_pasted(tmp_path, header, chosen):
    path = save(tmp_path, wide(header, chosen[:2], chosen[2]))
    with pytest.raises(InputError, match="cannot tell the source and target") as refusal:
        read(path)
    offers = re.findall(r"--columns (\S+)", str(refusal.value))
    assert ",".join(chosen) in offers[:2]
    assert all(len(read(path, columns=offer).source) == len(CONTACTS) for offer in offers)


def test_a_number_that_no_name_calls_the_time_is_only_offered(tmp_path):
    dataset = read(save(tmp_path, wide("from_id,to_id,price,n", ["from_id", "to_id"], "n")))
    assert dataset.time_kind == "none"
    assert "pass --columns from_id,to_id,n or --columns from_id,to_id,price" in dataset.warnings[0]


def test_a_wide_table_with_no_header_is_not_judged_by_its_values(tmp_path):
    with pytest.raises(InputError, match="no header; pass --columns 1,2,3 or"):
        read(save(tmp_path, lines("{i} {j} {t} 0.5 0.5 0.5")))


def test_mails_to_many_at_once_do_not_make_the_nodes_labels(tmp_path):
    rows = [(str(n % 7), str((n + k) % 7), 1_700_000_000 + n) for n in range(40) for k in (1, 2, 3)]
    assert events(read(save(tmp_path, "".join(f"{i} {j} 1 {t}\n" for i, j, t in rows)))) == rows


@pytest.mark.parametrize("header", [":START_ID(Person),:END_ID(Tag)", "from_user,to_item"])
def test_a_header_names_two_kinds_in_its_words(tmp_path, header):
    assert len(read(save(tmp_path, f"{header}\n1,1\n2,1\n")).ids) == 3


def test_a_log_with_its_header_in_a_comment(tmp_path):
    head = "#separator \\x09\n#path\tconn\n#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\n"
    text = head + "#types\ttime\taddr\tport\taddr\tport\n" + lines("{t}\t{i}\t80\t{j}\t80") + "#close\t2025-01-01\n"
    assert events(read(save(tmp_path, text))) == CONTACTS


@pytest.mark.parametrize("separator", ["::", "¦", " -> "])
def test_any_separator_can_be_named(tmp_path, separator):
    path = save(tmp_path, lines("{i},{j},{t}").replace(",", separator))
    assert events(read(path, separator=separator)) == CONTACTS


def test_rows_with_no_end_are_refused_or_counted(tmp_path):
    path = save(tmp_path, "from,to,time\na,,1\nb,c,2\n,d,3\nb,c,noon\n")
    with pytest.raises(InputError, match="line 2: the target is missing; --skip-incomplete"):
        read(path)
    with pytest.raises(InputError, match="line 5: the time 'noon'"):
        read(path, skip_incomplete=True)
    dataset = read(path, skip_incomplete=True, columns="from,to")
    assert (dataset.ids, "left out 2 rows" in dataset.notes[0]) == (("b", "c"), True)


@pytest.mark.parametrize("options", [{}, {"columns": "caller,callee,call_date"}])
@pytest.mark.parametrize(
    ("name", "is_joined"), [("talk_time", False), ("response_time", False), ("call_time", True), ("Clock", True)]
)
def test_only_a_time_of_day_joins_the_date(tmp_path, options, name, is_joined):
    dataset = read(save(tmp_path, f"caller,callee,call_date,{name}\n" + "a,b,2020-03-14,00:05:00\n" * 2), **options)
    assert dataset.time[0] == microseconds("2020-03-14T00:05" if is_joined else "2020-03-14")
    assert any(f"time of day is {name!r}" in note for note in dataset.notes) == is_joined


@pytest.mark.parametrize("day", ["2020-03-14", "20200314", "3/14/2020 12:00:00 AM"])
@pytest.mark.parametrize(
    ("cells", "minutes"),
    [(("0815", "5", "2400"), [495, 5, 1440]), (("081500", ""), [495, 0]), (("8", "17"), [480, 1020])],
)
def test_a_time_of_day_in_digits(tmp_path, day, cells, minutes):
    path = save(tmp_path, "s,d,date,dep\n" + "".join(f"a,b,{day},{cell}\n" for cell in cells))
    dataset = read(path, columns="s,d,date,dep")
    assert ((dataset.time - microseconds("2020-03-14")) / 6e7).tolist() == minutes
    assert any("'dep' is empty in 1 row" in warning for warning in dataset.warnings) == ("" in cells)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [("2020-03-14,soon", "'soon' is not a time of day"), ("2020-03-14,0875", "08:75"), ("2008,3", "not a date alone")],
)
def test_a_fourth_column_that_is_no_time_of_day_is_refused(tmp_path, cells, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read(save(tmp_path, f"s,d,x,y\na,b,{cells}\n"), columns="s,d,x,y")


@pytest.mark.parametrize("cell", ["0815", "soon"])
def test_a_stored_fourth_column_that_may_hold_anything_is_harmless(tmp_path, cell):
    earlier = Schema(header=("",) * 4, columns=(0, 1, 2, 3), time_kind="date")
    later = read_dataset(save(tmp_path, f"a,b,2020-03-14,{cell}\n"), DataSettings(), earlier=earlier)
    assert events(later) == [("a", "b", microseconds("2020-03-14"))]


@pytest.mark.parametrize(
    "time",
    ["Sat, 14 Mar 2020 02:30:00 -0700 (PDT)", "2020-03-14T10:30:00+01:00[Europe/Berlin]", "2020-03-14T09:30Z[UTC]"],
)
def test_a_date_may_name_its_zone_after_its_offset(time):
    frame = pd.DataFrame({"from": ["a"], "since:datetime": [time], "to": ["b"]})
    assert events(read(frame)) == [("a", "b", microseconds("2020-03-14T09:30"))]


@pytest.mark.parametrize("index", ["ts", ["src", "dst"], ["ts", "dst", "src"]])
def test_a_frames_named_index_is_read_as_columns(index):
    assert events(read(pd.DataFrame(CONTACTS, columns=["src", "dst", "ts"]).set_index(index))) == CONTACTS


@pytest.mark.parametrize("ends", ["Person1Id,Person2Id", "protein1,protein2", "calling_number,called_number"])
def test_a_first_and_a_second_node(tmp_path, ends):
    assert events(read(save(tmp_path, wide(f"n,{ends},m,ts", ends.split(","), "ts")))) == CONTACTS


@pytest.mark.parametrize(
    ("header", "pattern", "first"),
    [
        ("who,whom,combined_score", "p{i},p{j},{w}", "who,whom"),
        (
            "helpful,reviewerID,reviewerName,text,asin,ts",
            "x,A{i},N{i},it is a good book {t},B{j},{t}",
            "reviewerID,asin,ts",
        ),
        ("StockCode,Description,Country,Note,ts,CustomerID", "{j}A,cup {j},UK,,{t},{i}", "CustomerID,StockCode,ts"),
    ],
)
def test_the_first_offer(tmp_path, header, pattern, first):
    with pytest.raises(InputError, match=f"; pass --columns {first} or .* for a static graph"):
        read(save(tmp_path, lines(pattern, header + "\n")))


def test_two_kinds_of_name_after_a_time(tmp_path):
    rows = [(f"U{n % 11}", f"C{n % 13}", n) for n in range(40)]
    assert events(read(save(tmp_path, "".join(f"{t},{i},{j}\n" for i, j, t in rows)))) == rows


@pytest.mark.parametrize(("source", "target"), [("10.0.0.{}", "172.16.{}.1"), ("user{}", "page{}")])
def test_ends_that_share_no_id_beside_a_category(tmp_path, source, target):
    rows = [(source.format(n % 41), target.format(n % 53), 0) for n in range(200)]
    text = "".join(f"{i} {j} {'abc'[n % 3]}\n" for n, (i, j, _) in enumerate(rows))
    assert events(read(save(tmp_path, text))) == rows


def test_users_and_items_with_gaps_in_their_numbers_are_warned_of():
    draw = np.random.default_rng(0)
    ratings = pd.DataFrame({0: draw.integers(1, 60, 200), 1: draw.integers(1, 100, 200)})
    assert "pass --bipartite" in read(ratings).warnings[0]
    assert read(ratings[ratings[0] != ratings[1]]).warnings == ()


def test_a_frame_gets_no_advice_on_separators():
    with pytest.raises(InputError, match=r"an edge needs a source and a target$"):
        read(pd.DataFrame({"a": [1]}))


def test_an_empty_split_column_is_named(tmp_path):
    split = save(tmp_path, "node,split\n1401,\n1402,\n", "split.csv")
    with pytest.raises(InputError, match="'split' is empty"):
        read(save(tmp_path, lines("{i} {j}")), split=split)


@pytest.mark.parametrize("pattern", ["{clock},{day},a,b", "{day},a,b,{clock}"])
def test_a_time_of_day_joins_its_date_wherever_it_stands(tmp_path, pattern):
    header = pattern.format(clock="Time", day="Date").replace("a,b", "from,to")
    path = save(tmp_path, f"{header}\n{pattern.format(clock='09:30', day='2020-03-14')}\n")
    assert events(read(path)) == [("a", "b", microseconds("2020-03-14T09:30"))]


def test_an_adjacency_matrix_is_named_and_the_advice_works(tmp_path):
    path = save(tmp_path, ",a,b,c\na,0,1,0\nb,0,0,2\nc,1,0,0\n")
    with pytest.raises(InputError, match="adjacency matrix"):
        read(path)
    pd.read_csv(path, index_col=0).stack().loc[lambda w: w != 0].to_csv(path, header=False)
    assert [event[:2] for event in events(read(path))] == [("a", "b"), ("b", "c"), ("c", "a")]
