"""Time order, a test file and a splits file."""

import datetime

import numpy as np
import pytest

from beatknn.ingest import read_predictions
from beatknn.problem import Folds
from tests.ingest.tables import CLASSES, SIZES, N, column, cycled, names, plain_rows, read, refusal, table_with
from tests.ingest.writers import FORMS, arff, by_pandas, delimited

STEPS = [row * 7 % 20 for row in range(N)]
MOMENTS = [datetime.datetime(1998, 11, 3, 9, 30) + datetime.timedelta(days=47 * step) for step in STEPS]  # noqa: DTZ001


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M+02:00", "%Y-%m", "%m/%Y", "%m.%Y"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d", "%d%m%Y", "%d/%m/%Y %H.%M.%S"),
        *("%m/%d/%Y %I:%M %p", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%b %Y", "%Y.%j"),
        *("%m%Y", "%-m%Y", "%-m.%Y", "%Y.%-m", "%Y,%-m", "%Y.%m", "%Y%-m", "%YM%m", "%Y-W%U", "%b-%y", "%Y %B"),
        *("%Y%m%dT%H%M%SZ", "%d%m%Y%H%M", "%a %b %d %H:%M:%S EST %Y", "%d/%b/%Y:%H:%M:%S -0700", "%d%b%Y:%H:%M:%S"),
        *("%Y年%m月%d日", "%H:%M %d.%m.%Y", "%B %-dth, %Y at %-I:%M %p", "%m/%d/%Y %-I %p", "%Y%m%d.0", "%y/%m/%d"),
        "%Y%d%m",
    ],
)
def test_dates_in_any_spelling_are_ranked(spelling):
    table = read(table_with(day=[moment.strftime(spelling) for moment in MOMENTS]), time_column="day")
    assert table.problem.times.tolist() == STEPS
    assert (names(table), table.dropped[0].reason) == (["size"], "time column")


@pytest.mark.parametrize(("method", "options"), [("to_parquet", {}), ("to_excel", {"engine": "openpyxl"})])
def test_typed_dates_are_ranked(method, options):
    content = by_pandas(method, ["day", "size", "y"], list(zip(MOMENTS, SIZES, CLASSES, strict=True)), **options)
    assert read(content, time_column="day").problem.times.tolist() == STEPS


def test_numbers_give_the_order_and_can_be_kept():
    table = read(table_with(year=[step * 5 - 20 for step in STEPS]), time_column="year", keep="year")
    assert (table.problem.times.tolist(), names(table)) == (STEPS, ["year", "size"])


@pytest.mark.parametrize(
    "rising",
    [
        ("2024-01-01T10:00+05:00", "2024-01-01T07:00Z"),
        ("2024-01-01 18:00:00 GMT+9", "2024-01-01 15:00 UTC+05:30", "2024-01-01 04:00:00 GMT-6"),
        ("Mon Jan 01 2024 18:00:00 GMT+0900 (Japan Standard Time)", "Mon Jan 01 2024 04:00:00 GMT-0600 (CST)"),
        ("2023-11-05 01:30 EDT", "2023-11-05 01:10 EST", "2023-11-05 07:20 CET"),
        ("2024-01-01 10:00 IST", "2024-01-03 09:00 CST"),
        ("1/2/2024 12:30 AM", "1/2/2024 11:30 AM", "1/2/2024 12:10 PM", "1/2/2024 1:00 p.m."),
        ("01/02/2024", "01/03/2024"),
        ("01/15/55", "03/15/68", "01/15/69", "07/15/84"),
        ("15-Mar-65", "15-Jan-72", "15-Feb-99", "15-Jan-03"),
        ("24/01/05", "24/01/31", "24/02/03"),
        ("Q4 2019", "Q1 2020", "Q2 2020"),
        ("4Q99", "1Q00"),
        ("1998/99", "1999/00", "2000/01"),
        (2019.01, 2019.09, 2019.1, 2019.12),
        (2019.25, 2019.5, 2019.75, 2020.0),
        (12.2019, 1.202, 11.202, 1.2021),
        (1.25, 1.5, 2.1),
        (1, 2, 90),
        (0, 10, 25, 50, 99),
        tuple(range(100, 1300, 61)),
        (45012, 45100, 45370),
        ("0:59", "1:10", "1:02:03"),
    ],
    ids=str,
)
def test_times_are_put_in_their_true_order(rising):
    table = read(table_with(t=cycled(*rising[::-1])), time_column="t")
    assert table.problem.times.tolist() == cycled(*range(len(rising))[::-1])


def test_rows_in_fold_minus_one_only_train():
    for marks in ((-1, 0), (-1, 0, 1), (3.0, -1.0, 7.0)):
        expected = [-1 if mark < 0 else sorted(marks).index(mark) - 1 for mark in marks]
        assert read(table_with(f=cycled(*marks)), fold_column="f").given_folds.tolist() == cycled(*expected)
    assert "-99, which may be" in refusal(table_with(f=cycled(-99, 0, 1)), fold_column="f")


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (cycled("01/02/2024", "02/01/2024"), "'01/02/2024' on line 2, which is ambiguous"),
        (cycled("2024-02-01", "13/01/2024", "2024-01-02"), "ambiguous"),
        (cycled("01/15/30", "01/15/75"), "century"),
        (cycled(98, 99, 0, 1), "century"),
        (cycled(2019.1, 2019.2, 2019.11, 2019.12), "decimal number or a date"),
        (cycled(311219, 150120, 10220), "decimal number or a date"),
        (cycled("1219", "0120"), "decimal number or a date"),
        (cycled(1019, 1119, 1219, 120, 220, 320), "decimal number or a date"),
        (cycled(*(f"{month % 12 + 1}.{17 + month // 12}" for month in range(20))), "decimal number or a date"),
        (cycled("17.1", "17.2", "17.10", "17.11"), "decimal number or a date"),
        (cycled(98307, 99120, 99350, "00020", "01190"), "century"),
        (cycled("22:10", "23:40", "0:15", "1:30"), "start again from zero"),
        (cycled("10:10 PM", "11:40 PM", "12:15 AM", "1:30 AM"), "start again from zero"),
        (cycled(*(f"{hour}:00" for hour in range(8, 18))), "the clock seems to start again"),
        (cycled(*(f"{hour}:30 PM" for hour in range(9, 1, -1))), "the clock seems to start again"),
        (cycled("2024-01-01 10:00 IST", "2024-01-01 09:00 CST"), "time zone"),
        (cycled("2024-01-01 10:00", "2024-01-01 09:00-05:00"), "time zone"),
        (cycled("Dec 28", "Jan 3"), "no date"),
        (cycled("Jan 15", "Feb 10"), "no date"),
        (cycled("12/28", "01/03"), "its year"),
        (cycled("2024-01-31", "2024-01-30", "2024-02"), "'2024-02' on line 6"),
        (cycled("13/02/2024", "02/13/2024"), "not written as the others"),
        (cycled("2024-01-31", "2024-02-30"), "'2024-02-30' on line 4"),
        (cycled("2024-01-31", "2024-13-01"), "'2024-13-01' on line 4"),
        (cycled("2024-01-31", "now"), "'now' on line 4"),
        (cycled("March", "April"), "no date"),
        (cycled("2024-01-31", ""), "missing in 20 rows"),
        (cycled(1, 2, "later"), "'later' on line 6"),
        (cycled("2024-01-31"), "one value only"),
    ],
)
def test_times_that_give_no_order_are_refused(times, cause):
    assert cause in refusal(table_with(t=times), time_column="t")


NAMES = ["size", "colour", "y"]
ROWS = [[size, ("red", "blue", "green")[row % 2 + (row > 35)], CLASSES[row]] for row, size in enumerate(SIZES)]
TRAIN = delimited(NAMES, ROWS[:30])


def headless(content):
    return content.split(b"\n", 1)[1]


@pytest.mark.parametrize(
    "test_file",
    [
        delimited(NAMES, ROWS[30:]),
        delimited(["Y", "Colour", "Size"], [row[::-1] for row in ROWS[30:]], ";", title=[["Held out"], []]),
        headless(delimited(NAMES, ROWS[30:])),
        FORMS["ARFF"](NAMES, ROWS[30:]),
    ],
    ids=["alike", "by name", "by position", "other format"],
)
def test_a_test_file_follows_the_first(test_file):
    table = read(TRAIN, test_file=test_file)
    assert plain_rows(table) == ROWS
    assert table.given_folds.tolist() == [-1] * 30 + [0] * 10
    assert table.row_ids.tolist() == list(range(N))


def test_the_test_file_of_uci_adult():
    rows = [f"{size}, {colour}, {'>50K' if label == 'yes' else '<=50K'}" for size, colour, label in ROWS]
    test_file = "|1x3 Cross validator\n" + "".join(f"{row}.\n" for row in rows[30:]) + "\n"
    table = read("\n".join(rows[:30]), test_file=test_file)
    assert (table.classes, column(table, "column_1")) == (("<=50K", ">50K"), SIZES)


def test_libsvm_files_of_different_widths():
    table = read("1 1:0.5\n2 2:1.5\n1 1:2.5\n2 2:3.5\n", test_file="1 4:7.5\n2 1:1.5\n")
    assert table.problem.X[3:].tolist() == [[0, 3.5, 0, 0], [0, 0, 0, 7.5], [1.5, 0, 0, 0]]


def test_row_numbers_that_start_again_are_no_feature():
    train, test = (delimited(["", *NAMES], [[at, *row] for at, row in enumerate(p)]) for p in (ROWS[:30], ROWS[30:]))
    assert names(read(train, test_file=test)) == ["size", "colour"]


@pytest.mark.parametrize(
    ("test_file", "cause"),
    [
        ("size,shade,y\n1,red,no\n", "lacks 'colour' and has 'shade'"),
        ("size,colour\n1,red\n", "lacks 'y'"),
        ("1,red\n2,blue\n", "has 2 columns, and the first file has 3"),
        ("size,colour,y\n1,red,?\n", "No row of the `test_file` has a value"),
        ("size,colour,y\n1,red,no\nbig,red,no\n", "'big' on line 3 of the `test_file`"),
        ("", "In `test_file`: The file is empty"),
    ],
)
def test_a_test_file_that_does_not_fit_is_refused(test_file, cause):
    assert cause in refusal(TRAIN, test_file=test_file)


FOLD_OF = np.array([np.arange(N) % 4, np.arange(N) // 10])
TESTS = [[row, repeat, int(FOLD_OF[repeat, row])] for repeat in range(2) for row in range(N)]
OPENML_NAMES = ["type", "rowid", "repeat", "fold"]
OPENML = [["TEST" if fold == own else "TRAIN", row, repeat, fold] for row, repeat, own in TESTS for fold in range(4)]


def folds_csv(rows):
    return delimited(["row_id", "repeat", "fold"], rows)


@pytest.mark.parametrize("splits", [arff(OPENML_NAMES, OPENML), folds_csv(TESTS[::-1])], ids=["OpenML", "folds.csv"])
def test_splits_with_repeats_and_their_predictions(splits):
    table = read(table_with(["?", *CLASSES[1:]]), splits=splits)
    assert table.given_folds.tolist() == FOLD_OF[:, 1:].tolist()
    rows = [[repeat, fold, 0, row, CLASSES[row], CLASSES[row]] for row, repeat, fold in TESTS if row]
    run = arff(["repeat", "fold", "sample", "row_id", "prediction", "correct"], rows)
    assert read_predictions(run, table, Folds(table.given_folds)).values.tolist() == [table.problem.y.tolist()] * 2


def test_splits_can_hold_out_some_rows():
    given = read(table_with(), splits=folds_csv([[row, 0, 0] for row in range(30, N)])).given_folds
    assert given.tolist() == [[-1] * 30 + [0] * 10]


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ("a,b\n1,2\n", "its columns are 'a', 'b'"),
        (folds_csv([[row + 1, *rest] for row, *rest in TESTS]), "count from 0, and the last is 39"),
        (folds_csv(TESTS[1:]), "Repeat 0 has no fold for 1 row"),
        (folds_csv([*TESTS, [3, 0, 1]]), "already tested"),
        (folds_csv([*TESTS[:-1], [39, 1, "x"]]), "'x' on line 81"),
        (folds_csv([[row, repeat, fold + repeat] for row, repeat, fold in TESTS]), "same folds"),
        (folds_csv([[row, 0, 0] for row in range(N)]), "none is left to train on"),
        (delimited(OPENML_NAMES, OPENML[:1] + OPENML[2:]), "239 TRAIN lines where 240"),
        (delimited(OPENML_NAMES, [*OPENML, ["TRAIN", 0, 0, 0]]), "the same fold tests"),
        (delimited([*OPENML_NAMES, "sample"], [[*row, 1] for row in OPENML]), "learning curve"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_splits_that_do_not_fit_are_refused(splits, cause):
    message = refusal(table_with(), splits=splits)
    assert message.startswith("In `splits`") and cause in message


def test_only_one_thing_decides_the_folds():
    assert "`time_column` and `splits` each decide" in refusal(
        table_with(), time_column="size", splits=folds_csv(TESTS)
    )


@pytest.mark.parametrize("spelling", ["%y%m", "%m%y", "%y.%m", "%y%m%d", "%m.%Y"])
def test_a_series_that_is_found_follows_its_dates_and_not_their_size(spelling):
    months = [datetime.date(1992 + step // 12, step % 12 + 1, 1).strftime(spelling) for step in range(200)]
    walks = np.random.default_rng(0).normal(size=(200, 4)).cumsum(axis=0).round(2).tolist()
    table = read(delimited(["month", *"abcz"], [[month, *row] for month, row in zip(months, walks, strict=True)]))
    assert table.problem.times.tolist() == list(range(200))
