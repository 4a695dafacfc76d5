import pytest

from spikeloom.base.errors import InputError
from tests.graphs.readers.reading import microseconds, read, save


def read_times(folder, *times, name="time", **options):
    rows = "".join(f"a;b;{time}\n" for time in times)
    return read(save(folder, f"source;target;{name}\n{rows}"), **options)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2020-03-14", "2020/3/14", "20200314", "14.03.2020", "14/03/20", "3/14/2020", "14-Mar-20"),
        *("March 14th, 2020", "Sat, 14 Mar 2020 00:00:00 GMT", "Sat Mar 14 00:00:00 2020", "43904"),
        *("2020-03-14T02:00:00+02:00", "3/14/2020 12:00 AM", "13.03.2020 19:00:00.000 -0500"),
    ],
)
def test_spellings_of_one_date(tmp_path, spelling):
    dataset = read_times(tmp_path, spelling, name="date")
    assert (dataset.time_kind, dataset.time.tolist()) == ("date", [microseconds("2020-03-14")])


def test_an_offset_belongs_to_its_own_row(tmp_path):
    dataset = read_times(tmp_path, "2020-01-01T12:00+02:00", "2020-01-01T12:00", "1 Jan 2020 1:30:00.25 pm")
    clocks = ["10:00", "12:00", "13:30:00.25"]
    assert dataset.time.tolist() == [microseconds(f"2020-01-01T{clock}") for clock in clocks]


@pytest.mark.parametrize("options", [{}, {"columns": "source,target,date"}])
def test_date_and_clock_in_two_columns(tmp_path, options):
    dataset = read(save(tmp_path, "source,target,date,time\na,b,2020-03-14,09:30\n"), **options)
    assert dataset.time.tolist() == [microseconds("2020-03-14T09:30")]


def test_day_and_month_are_settled_by_another_row_or_by_the_user(tmp_path):
    inferred = read_times(tmp_path, "03/04/2020", "13/04/2020")
    assert (inferred.date_order, inferred.time[0]) == ("dmy", microseconds("2020-04-03"))
    told = read_times(tmp_path, "03/04/2020", date_order="mdy")
    assert (told.date_order, told.time[0]) == ("mdy", microseconds("2020-03-04"))


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["10", "9", "-1", "1e3"], [10, 9, -1, 1000]),
        (["0,5", "1.200,25"], [0.5, 1200.25]),
        (["0.5", "1.500"], [0.5, 1.5]),
        (["1,500", "1,200,000"], [1500, 1_200_000]),
        (["1.500", "1.200.000"], [1500, 1_200_000]),
        (["1 500", "\uff11\uff12", "(3)", "4-"], [1500, 12, -3, -4]),
        (["1600000000000000001", "-1"], [1_600_000_000_000_000_001, -1]),
    ],
)
def test_spellings_of_numbers(tmp_path, times, expected):
    assert read_times(tmp_path, *times).time.tolist() == expected


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2020", "03/04/2020"], "line 3: the time '03/04/2020' could have the day or the month first"),
        (["13/01/2020", "14/01/2020", "01/15/2020"], "line 4: .* the other way round"),
        (["20-01-05"], "line 2: .* could start or end with the year"),
        (["2020-02-28", "2020-02-30"], "line 3: the time '2020-02-30' is not a date"),
        (["1", "2", "NaN"], "line 4: the time 'NaN' is not a number"),
        (["1", ""], "line 3: the time is missing"),
        (["2", "1.500"], "line 3: the time '1.500' could have a decimal mark or a thousands"),
        (["2", "1,500"], "line 3: the time '1,500' could have a decimal mark or a thousands"),
    ],
)
def test_wrong_and_ambiguous_times(tmp_path, times, message):
    with pytest.raises(InputError, match=message):
        read_times(tmp_path, *times)


def test_a_spreadsheets_day_numbers_under_another_name_get_a_warning(tmp_path):
    assert "spreadsheet's day numbers" in read_times(tmp_path, "43904", name="time").warnings[0]
