"""`stream` parses the events that `predict` does, however the input is written and cut into reads."""

import csv
import io
import json
import random
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from spikeloom import InputError
from spikeloom.graphs.events.building import binned_values, build_log
from spikeloom.graphs.later_data import read_like
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.readers.table import as_text
from spikeloom.graphs.settings import DataSettings, ReadingSettings
from spikeloom.serving.header import ColumnFinder
from spikeloom.serving.lines import LineReader
from spikeloom.serving.parsing import EventParser
from spikeloom.serving.splitting import LineSplitter
from tests.graphs.readers.reading import events, microseconds, save

AWKWARD_IDS = (
    *("% Arabica", "# 12 Bakery", "#tag", "// x", "{6F9619FF-8B86}", "ACME\nLtd", "a\n# b\n\nc", 'say "hi"', '"'),
    *(
        "a,b",
        "a;b",
        "a|b",
        "a\tb",
        "a::b",
        "two words",
        "007",
        "7",
        "1.500",
        "1e5",
        "NA",
        "=1+1",
        "Jose\u0301",
        "payer",
    ),
)
TIME_FORMS = "number", "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "two columns"


class Run:
    """The schema and the bins of a training table."""

    def __init__(self, folder, text, **options):
        self.folder = folder
        self.settings = ReadingSettings(attributes="amount", **options)
        dataset = read_dataset(save(folder, text, "train.csv"), self.settings)
        self.schema, self.ids = dataset.full_schema, dataset.ids
        self.codes = build_log(dataset, self.settings, 0.85, 0.15).codes

    def predicted(self, text, **options):
        dataset = read_like(save(self.folder, text, "later.csv"), options, self.settings, self.schema)
        bins = binned_values(self.codes, dataset)[:, 0].tolist()
        return [(*event, value) for event, value in zip(events(dataset), bins, strict=True)]

    def streamed(self, text, size=lambda: 10**6, **options):
        parser = EventParser(self.schema, self.codes, 1, True)
        splitter = LineSplitter(parser, ColumnFinder(parser, DataSettings(**options), "input", self.ids))
        data = io.BytesIO(text.encode())
        found, faults, held, number = [], {}, [], 1
        for lines in [*LineReader(SimpleNamespace(read1=lambda _: data.read(size())), None, "input").batches, []]:
            parsed = splitter.parse([*held, *lines], number, is_last=not lines)
            number += len(held) + len(lines) - len(parsed.held)
            held = parsed.held
            sources, targets, times, values, *_ = parsed.events
            found += zip(map(as_text, sources), map(as_text, targets), times, values[:, 0], strict=True)
            faults |= parsed.faults
        return found, faults


def written(names, rows, separator, quoting=csv.QUOTE_MINIMAL, ending="\n"):
    text = io.StringIO()
    mark = "\x1e" if len(separator) > 1 else separator
    csv.writer(text, delimiter=mark, quoting=quoting, lineterminator=ending).writerows(
        [names, *rows] if names else rows
    )
    return text.getvalue().replace("\x1e", separator)


def drawn_rows(draw, ids, time_form, decimal):
    """Rows by name, and the source, the target, the time and the amount that each means."""
    rows, meant = [], []
    for minutes in sorted(draw.sample(range(60_000), 40)):
        moment = datetime(2025, 3, 1) + timedelta(minutes=minutes)
        source, target = draw.choices(ids, k=2)
        amount = draw.choice([0.5, 1.5, 12.345, 1500, 2000])
        spelled = draw.choice([f"{amount}", f"{amount:,}", f"{amount:,.3f}"])
        spelled = spelled.translate(str.maketrans(".,", ",.")) if decimal == "," else spelled
        times = {"number": {"ts": minutes}, "two columns": {"day": f"{moment:%Y-%m-%d}", "clock": f"{moment:%H:%M}"}}
        when = times.get(time_form, {"ts": moment.strftime(time_form)})
        rows.append({"payer": source, "payee": target, **when, "amount": spelled, "memo": draw.choice(ids)})
        meant.append(
            (as_text(source), as_text(target), minutes if time_form == "number" else microseconds(moment), amount)
        )
    return rows, meant


@pytest.mark.parametrize("seed", range(120))
def test_any_order_ids_and_reads(tmp_path, seed):
    draw = random.Random(seed)
    separator, decimal, time_form = draw.choice([*",;\t|", "::"]), draw.choice(".,"), draw.choice(TIME_FORMS)
    rows, _ = drawn_rows(draw, "abcdef", time_form, decimal)
    names = draw.sample(list(rows[0]), len(rows[0]))
    text = written(names, [[row[name] for name in names] for row in rows], separator)
    run = Run(tmp_path, text, **({"separator": "::"} if separator == "::" else {}))

    rows, meant = drawn_rows(draw, draw.sample(AWKWARD_IDS, 8), time_form, decimal)
    names = draw.sample(names, len(names))
    quoting = csv.QUOTE_ALL if separator == "::" else draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    header = list(map(draw.choice([str, str.upper]), names))
    text = written(
        header, [[row[name] for name in names] for row in rows], separator, quoting, draw.choice(["\n", "\r\n"])
    )
    expected = [(*event[:3], run.codes[0].encode(np.array([event[3]], float))[0]) for event in meant]
    assert run.predicted(text) == expected
    for most in 3, 200, 10**6:
        assert run.streamed(text, lambda most=most: draw.randint(1, most)) == (expected, {})


def table(amounts, separator=";", header="payer payee ts amount"):
    return written(header.split(), [["a", "b", n, amount] for n, amount in enumerate(amounts)], separator)


COMMAS = table(["0,5", "1,5", "2,5", "1500"] * 10)
POINTS = COMMAS.replace(",", ".")


@pytest.mark.parametrize(("training", "meaning"), [(COMMAS, 1500), (POINTS, 1.5), (POINTS.replace(";", ","), 1.5)])
@pytest.mark.parametrize("neighbours", [[], ["2,5"], ["0.5"]])
def test_a_number_is_read_as_in_training_whatever_is_beside_it(tmp_path, training, meaning, neighbours):
    run = Run(tmp_path, training)
    assert run.streamed(table(["1.500", *neighbours]))[0][0][3] == run.codes[0].encode(np.array([meaning]))[0]


def test_the_other_decimal_mark_is_refused_until_it_is_named(tmp_path):
    run, text = Run(tmp_path, COMMAS), table(["0.5", "1.500"])
    with pytest.raises(InputError, match=r"line 2: '0.5' does not have the decimal mark ','.*--decimal \."):
        run.predicted(text)
    assert "--decimal ." in run.streamed(text)[1][2]
    assert (
        run.streamed(text, decimal=".")[0] == run.predicted(text, decimal=".") == run.predicted(table(["0,5", "1,5"]))
    )


def test_a_table_saved_in_another_region_is_never_read_a_thousand_times_too_large(tmp_path):
    run = Run(tmp_path, POINTS.replace(";", ","))
    text = table(["2,5", "1,500"])
    assert run.predicted(text) == run.predicted(table(["2.5", "1.5"], ","))
    found, faults = run.streamed(text)
    assert (found, list(faults)) == (run.predicted(text)[:1], [3])


def test_text_among_numbers_is_missing_only_if_it_was_in_training(tmp_path):
    text = table(["2,5", "unknown", "1,5"])
    clean, mixed = Run(tmp_path, COMMAS), Run(tmp_path, COMMAS.replace("1500", "unknown", 1))
    assert mixed.streamed(text) == (mixed.predicted(text), {})
    assert clean.streamed(text)[1] == {3: "amount is 'unknown', which is not a number"}


def test_a_header_of_other_names_is_not_read_past(tmp_path):
    run, text = Run(tmp_path, COMMAS), table(["2,5"], header="shop guest ts amount")
    for read in run.predicted, run.streamed:
        with pytest.raises(InputError, match="the run's source is 'payer', and no column is named for it"):
            read(text)
    assert run.streamed(text, columns="guest,shop,ts")[0] == run.predicted(text, columns="guest,shop,ts")


def test_a_second_header_in_another_order_is_followed_or_refused(tmp_path):
    run, text = Run(tmp_path, COMMAS), table(["2,5"]) + table(["2,5"], header="payee payer ts amount")
    assert [event[:2] for event in run.streamed(text)[0]] == [("a", "b"), ("b", "a")]
    with pytest.raises(InputError, match="line 3: the header comes again in another order"):
        run.predicted(text)


@pytest.mark.parametrize("most", [1, 10**6])
def test_a_stray_quote_costs_its_own_line(tmp_path, most):
    text = 'payer;payee;ts;amount\n"a;b;1;2\nc;d;2;2\n"e";"f";3;2\n"g;h;4;2\n'
    found, faults = Run(tmp_path, COMMAS).streamed(text, lambda: most)
    assert ([event[0] for event in found], list(faults)) == (["c", "e"], [2, 5])


@pytest.mark.parametrize("most", [1, 10**6])
def test_a_stray_quote_between_tabs_is_text_in_both(tmp_path, most):
    run = Run(tmp_path, COMMAS)
    text = 'ts\tamount\tpayer\tpayee\n1\t2\ta\t"b\n2\t2\tc\td"\n3\t2\te\t"f\ng"\n4\t2\th\t"i\n'
    assert [event[1] for event in run.predicted(text)] == ['"b', 'd"', "f\ng", '"i']
    assert run.streamed(text, lambda: most) == (run.predicted(text), {})


DATED = "payer,payee,ts,amount\n" + "".join(f"a,b,2025-03-{day:02},{day}\n" for day in range(1, 29))


@pytest.mark.parametrize("title", ["Export of 2025-03-01 1", "Week 12 2025-03-01 1"])
def test_a_title_with_a_date_is_no_event(tmp_path, title):
    run = Run(tmp_path, DATED)
    found, faults = run.streamed(f"{title}\n\n{DATED}")
    assert (found, list(faults)) == (run.predicted(DATED), [1])


@pytest.mark.parametrize("separator", " ;,")
def test_a_header_may_follow_a_row(tmp_path, separator):
    run, row = Run(tmp_path, DATED), "a,b,2025-03-01,1\n"
    later = "amount,payee,payer,TS\n2,c,d,2025-03-02\n"
    assert run.streamed(row.replace(",", separator) + later) == (run.predicted(row) + run.predicted(later), {})


def test_rs_row_numbers_in_both(tmp_path):
    run, text = Run(tmp_path, DATED), '"payee" "payer" "ts" "amount"\n"1" "a" "b" 2025-03-01 10:00:00 1\n'
    assert run.predicted(text)[0][:3] == ("b", "a", microseconds("2025-03-01T10:00"))
    assert run.streamed(text) == (run.predicted(text), {})


def test_later_times_of_day_have_the_training_tables_digits(tmp_path):
    text = DATED.replace("amount", "amount,dep").replace("\na", ",0815\na").replace("dep,0815", "dep")[:-1] + ",0815\n"
    run, later = Run(tmp_path, text, columns="payer,payee,ts,dep"), "payer,payee,ts,amount,dep\na,b,2025-04-01,1,15\n"
    assert run.predicted(later)[0][2] == microseconds("2025-04-01T00:15")
    found, faults = run.streamed(later + "a,b,2025-04-01,1,soon\n")
    assert (found, "'soon' is not a time of day" in faults[3]) == (run.predicted(later), True)


@pytest.mark.parametrize("amounts", [[{}, {"amount": 9}], [{"amount": 9}, {"Amount": 20}], [{"amount": 9}, {"amt": 9}]])
def test_json_objects_with_other_keys(tmp_path, amounts):
    run = Run(tmp_path, DATED)
    text = "".join(json.dumps({"payer": "a", "payee": "b", "ts": "2025-04-01", **own}) + "\n" for own in amounts)
    assert [event[3] > 0 for event in run.predicted(text)] == ["amount" in str(own).lower() for own in amounts]
    assert run.streamed(text) == (run.predicted(text), {})


def test_unix_times_for_dates_get_advice(tmp_path):
    with pytest.raises(InputError, match=r"convert Unix times, as pandas\.to_datetime"):
        Run(tmp_path, DATED).predicted("a,b,1741000000,1\n")


@pytest.mark.parametrize("bad", ["noon", "2025-02-30 10:00", "2025-03-04 25:00", "1700000000", "03/04/2025", ""])
def test_each_bad_time_has_its_own_cause(tmp_path, bad):
    rows = [["a", "b", f"2025-03-04 10:{minute:02}", 1] for minute in range(40)]
    run = Run(tmp_path, written(["payer", "payee", "ts", "amount"], rows, ","))
    mixed = [row for good in rows for row in (good, ["a", "b", bad, 1])]
    found, faults = run.streamed(written(None, mixed, ","))
    assert (found, list(faults)) == (run.predicted(written(None, rows, ",")), list(range(2, 81, 2)))
    assert all(repr(bad) in cause or cause == "the time is missing" for cause in faults.values())
