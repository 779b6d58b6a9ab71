"""The one typing step: what is guessed, what is said about it, and what is refused."""

import datetime
import itertools

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.ingest import read_rows
from tests.ingest.tables import CLASSES, SIZES, N, column, cycled, names, notes, read, refusal, table_with
from tests.ingest.writers import by_pandas, delimited, zipped


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (range(1, N + 1), "row number"),
        ([f"Person {row}" for row in range(N)], "names or identifiers"),
        ([f"a long remark on the state of case {row}" for row in range(N)], "free text"),
        (cycled("02/01/2024", "01/12/2023"), "date"),
        (cycled("31.01.24", "01.12.23"), "date"),
        ([""] * N, "empty"),
    ],
)
def test_what_is_no_feature_is_listed_and_can_be_kept(values, reason):
    table = read(table_with(extra=values))
    assert [(left.name, left.reason.partition(":")[0]) for left in table.dropped] == [("extra", reason)]
    assert "`keep`" in notes(table)
    assert names(read(table_with(extra=values), keep="extra")) == ["extra", "size"]


@pytest.mark.parametrize(
    "spellings", [("2024-01-31", "2023-12-01"), ("31.01.2024", "01.12.2023"), ("Jan 31, 2024", "1 December 2023")]
)
def test_dates_are_seconds_in_training_and_in_new_rows(spellings):
    content, last_day, first_day = table_with(extra=cycled(*spellings, "")), 1706659200, 1701388800
    table = read(content)
    np.testing.assert_array_equal(table.problem.X[:6:2, 0], [last_day, first_day, np.nan])
    new = f"extra,size\n2024-01-31,1\n,1\n{first_day},1\n".encode()
    np.testing.assert_array_equal(read_rows(new, table)[:, 0], [last_day, np.nan, first_day])
    with pytest.raises(InputError, match="Write dates as 2024-01-31"):
        read_rows(b"extra,size\n01/02/2024,1\n", table)
    assert read(content, protocol=2).dropped[0].reason == "date"


def test_dates_that_were_saved_as_numbers_are_kept_with_a_note():
    table = read(table_with(order_date=cycled(45370, 45012, 45100), day=cycled(1, 31)))
    assert names(table) == ["order_date", "day", "size"]
    assert "dates saved as numbers (`ignore` leaves it out): 'order_date'." in notes(table)


@pytest.mark.parametrize("stray", ["12kg", "unknown", "1O.5", "inf"])
def test_a_stray_word_among_numbers_is_named(stray):
    content = table_with(weight=[*SIZES[:7], stray, *SIZES[8:]])
    assert f"'weight' has '{stray}' on line 9" in refusal(content)
    assert column(read(content, missing=stray), "weight")[7] is None


@pytest.mark.parametrize(
    ("spelled", "values"),
    [
        (("1.234,5", "-7,25"), [1234.5, -7.25]),
        (("1,234.5", "7"), [1234.5, 7]),
        (("1 234.5", "−7"), [1234.5, -7]),
        (("12.5%", "100%"), [0.125, 1]),
        (("$3.50", "(2.25)"), [3.5, -2.25]),
        (("1.234,50-", "7,25"), [-1234.5, 7.25]),
        ((" 1e-3 ", "+.5"), [0.001, 0.5]),
    ],
)
def test_numbers_as_people_write_them(spelled, values):
    assert column(read(table_with(amount=cycled(*spelled), delimiter=";")), "amount") == cycled(*values)


def test_a_comma_that_could_mean_either_is_never_guessed():
    content = "a;y\n" + "".join(f"1,{row + 100};{label}\n" for row, label in enumerate(CLASSES))
    assert "'1,100' on line 2" in refusal(content)
    assert column(read(content, decimal="comma"), "a")[0] == 1.1
    assert column(read(content, decimal="point", keep="a"), "a")[0] == 1100


@pytest.mark.parametrize(
    ("labels", "classes", "note"),
    [
        (("Yes", "Yes", "yes ", "No", "No", "NO"), ("No", "Yes"), "Merged"),
        (("a", "A", "b", "B"), ("A", "B", "a", "b"), "kept apart"),
        (("AA", "Aa", "aa"), ("AA", "Aa", "aa"), "kept apart"),
        (("hid", "hId", "hEd", "hed", "hYd"), ("hEd", "hId", "hYd", "hed", "hid"), "kept apart"),
        (("CM7", "Cm7", "FM7", "Fm7"), ("CM7", "Cm7", "FM7", "Fm7"), "kept apart"),
        (("Spam", "Spam", "spam", "ham"), ("Spam", "ham"), "Merged"),
        (("1", "1.0", "2"), ("1", "2"), "Merged"),
        (("None", "true", "01"), ("01", "None", "true"), "holds words"),
    ],
)
def test_labels_are_merged_unless_case_tells_them_apart(labels, classes, note):
    table = read(table_with(cycled(*labels)))
    assert table.classes == classes
    assert note in notes(table)


def test_a_row_without_a_target_leaves_a_gap_and_a_note():
    content = table_with(["NA", "", *CLASSES[2:]])
    table = read(content)
    assert table.row_ids.tolist() == list(range(2, N))
    assert "2 rows whose target is missing (empty, 'NA')" in notes(table)
    assert read(content, missing="?").classes == ("NA", "no", "yes")


@pytest.mark.parametrize(
    ("target", "task"),
    [
        (CLASSES, "classification"),
        (cycled(1, 2, 3), "classification"),
        (SIZES[::-1], "regression"),
        (range(N), "regression"),
    ],
)
def test_the_task_is_inferred_and_said(target, task):
    table = read(table_with(target))
    assert table.problem.task == task
    assert f"The task is {task}" in notes(table)
    assert "`task` overrides" in notes(table)


def test_repeated_names_are_numbered():
    table = read(delimited(["x", "x", "y"], list(zip(SIZES, SIZES[::-1], CLASSES, strict=True))))
    assert (names(table), column(table, "x_2")) == (["x", "x_2"], SIZES[::-1])


def test_keel_declares_its_inputs_and_its_output():
    header = "@relation r\n@attribute Class {yes, no}\n@attribute a real [0.0, 9.0]\n@attribute b integer [0, 9]\n"
    rows = "".join(f"{label}, {size}, 1\n" for label, size in zip(CLASSES, SIZES, strict=True))
    table = read(f"{header}@inputs a\n@outputs Class\n@data\n{rows}")
    assert (table.target, names(table), table.dropped[0].reason) == ("Class", ["a"], "not in @inputs")


def test_arff_dates_are_left_out_and_integers_keep_their_fractions():
    header = "@relation r\n@attribute day date 'yyyy'\n@attribute a integer\n@attribute y {yes,no}\n@data\n"
    table = read(header + "".join(f"2024,{size},{label} % seen\n" for size, label in zip(SIZES, CLASSES, strict=True)))
    assert (column(table, "a"), table.dropped[0].reason) == (SIZES, "date")


@pytest.mark.parametrize(("method", "options"), [("to_parquet", {}), ("to_excel", {"engine": "openpyxl"})])
def test_typed_dates_are_seconds(method, options):
    rows = list(zip(cycled(datetime.date(2024, 1, 31), datetime.date(2023, 5, 6)), SIZES, CLASSES, strict=True))
    assert column(read(by_pandas(method, ["day", "size", "y"], rows, **options)), "day")[0] == 1706659200


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"", {}, "empty"),
        (b"a,b\n", {}, "no data rows"),
        (b"<html><body>Sign in</body></html>", {}, "not a table"),
        (table_with() + b"1.5,yes,3\n", {}, "Line 42 has 3 cells"),
        (table_with() + b'1.5,"yes\n', {}, "opens on line 42"),
        (table_with(["same"] * N), {}, "only one class"),
        (table_with(), {"target": "outcom"}, "Did you mean 'outcome'"),
        (table_with(), {"encoding": "klingon"}, "`encoding`"),
        (zipped(table_with(), "other.csv"), {}, "holds 2 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(content, options, cause):
    assert cause in refusal(content, **options)


def test_rows_of_a_tsv_or_csv_are_not_split_at_the_spaces_in_their_cells():
    cells = ("2025-02-03 06:00:00", "2/3/2025  6:00 AM", "Mon Feb  3 06:00:00 2025", "555 0134", "12 Elm St 4")
    for cell, delimiter, last in itertools.product(cells, "\t,;", ("state", "pump state")):
        rows = [[cell, size, label] for size, label in zip(SIZES, CLASSES, strict=True)]
        table = read(delimited(["logged", "size", last], rows, delimiter))
        assert (table.target, column(table, "size")) == (last, SIZES), (cell, delimiter)
    assert column(read("".join(f"{cells[0]}\t{size}\n" for size in SIZES), keep="1"), "column_1")[0] == cells[0]


@pytest.mark.parametrize(
    ("header", "target"),
    [
        (["Class", "Q1", "Q2"], "Class"),
        (["Q1", "label", "age"], "label"),
        (["Class", "age", "price class"], "price class"),
        (["y", "x", "depth"], "depth"),
        (["sex", "Class", "satisfied"], "satisfied"),
        (["Class", "age", "Survived"], None),
        (["label", "target", "age"], None),
    ],
)
def test_a_column_that_is_named_as_a_target_is_taken_or_asked_about(header, target):
    content = delimited(header, list(zip(CLASSES, cycled("a", "b"), cycled(1, 2, 3), strict=True)))
    if target:
        assert read(content).target == target
    else:
        assert f"'{header[0]}'" in refusal(content) and read(content, target="1").target == header[0]


@pytest.mark.parametrize(
    ("name", "draw", "task"),
    [
        ("visits", lambda random: random.poisson(2, 300), "regression"),
        ("visits", lambda random: random.poisson(1.2, 5000), "regression"),
        ("claims", lambda random: random.negative_binomial(1, 0.3, 200) * (random.random(200) < 0.6), "regression"),
        ("paid", lambda random: 50 * random.geometric(0.2, 150) * (random.random(150) < 0.2), "regression"),
        ("Class", lambda random: random.normal(40, 9, 150).round(), "regression"),
        ("class", lambda random: random.gamma(3, 5, 400).round(), "regression"),
        ("Class", lambda random: random.normal(11, 3, 2000).round().clip(0, 18), "regression"),
        ("Class", lambda random: random.integers(20, 90, 400), "regression"),
        ("class", lambda random: random.integers(65, 91, 2000), "classification"),
        ("class", lambda random: random.integers(40, size=300), "classification"),
        ("kind", lambda random: random.integers(12, size=100), "classification"),
        ("kind", lambda random: np.repeat(range(1, 8), [900, 5, 9, 200, 70, 2, 3]), "classification"),
        ("class", lambda random: np.repeat(range(8), [143, 77, 52, 35, 20, 5, 2, 2]), "classification"),
    ],
)
def test_counts_and_amounts_are_quantities_and_codes_are_classes(name, draw, task):
    for seed in range(10):
        rows = [[row % 7 + 0.5, int(value)] for row, value in enumerate(draw(np.random.default_rng(seed)))]
        assert read(delimited(["size", name], rows)).problem.task == task, seed


@pytest.mark.parametrize(("name", "cause"), [("Remarks", "not named like one"), ("seen", "is mostly empty")])
def test_a_column_of_remarks_after_the_target_is_not_taken_for_it(name, cause):
    content = delimited(
        ["size", "kind", name], list(zip(SIZES, CLASSES, cycled("", "odd", "", "redo", ""), strict=True))
    )
    assert cause in refusal(content) and read(content, target="kind").problem.n_rows == N


def test_na_among_two_letter_classes_is_refused_and_both_cures_work():
    content = delimited(["size", "region"], list(zip(SIZES, cycled("EU", "NA", "AS", "AF"), strict=True)))
    assert "could be a class or a gap" in refusal(content)
    assert read(content, missing="?").classes == ("AF", "AS", "EU", "NA")
    assert read(content, missing="NA").classes == ("AF", "AS", "EU")
