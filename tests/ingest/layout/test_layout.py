"""Headers of several rows, rows that are no data, and tables on their side."""

import pytest

from beatknn.ingest import read_rows
from tests.ingest.tables import CLASSES, SIZES, N, awkward, names, notes, plain_rows, read, refusal, table_with
from tests.ingest.writers import FORMS, delimited

NAMES = ["length", "width", "kind"]
ROWS = [list(row) for row in zip(SIZES, SIZES[::-1], CLASSES, strict=True)]
IMPORT_IDS = [f'{{"ImportId":"QID{at}"}}' for at in range(3)]


def stacked(*blocks, delimiter=","):
    first, *rest = (row for block in blocks for row in block)
    return delimited(first, rest, delimiter)


@pytest.mark.parametrize(
    ("name", "options", "rows", "features", "target", "classes"),
    [
        ("second-header-read-as-data-a.tab", {}, 24, ["soil", "light", "water"], "thrives", 2),
        ("second-header-refused-a.csv", {}, 24, ["load", "speed"], "wear", 0),
        ("second-header-refused-c.tab", {}, 24, ["width", "height"], "kind", 2),
        ("second-header-refused-d.csv", {}, 24, ["LIMIT", "AGE", "BILL"], "late payment", 2),
        ("numbered-header-a.csv", {}, 24, list("123456789"), "10", 2),
        ("unnamed-class-column-a.data", {}, 24, ["AREA", "PERIMETER", "HUE"], "column_1", 3),
        ("unnamed-class-column-a.data", {"target": "1"}, 24, ["AREA", "PERIMETER", "HUE"], "column_1", 3),
        ("title-between-blocks-a.csv", {}, 24, ["width", "height"], "kind", 2),
        ("summary-rows-kept-a.csv", {}, 24, ["item", "width", "height"], "mass", 0),
    ],
)
def test_awkward_layouts(name, options, rows, features, target, classes):
    table = read(awkward(name), **options)
    found = (table.row_ids.tolist(), names(table), table.target, table.problem.n_classes)
    assert found == (list(range(rows)), features, target, classes)
    assert not any(feature.missing for feature in table.features)


@pytest.mark.parametrize(
    "header",
    [
        [NAMES, ["[mm]", "[mm]", "[-]"]],
        [NAMES, ["mm", "1/s", ""]],
        [NAMES, ["cm", "", ""]],
        [NAMES, ["10^9/L", "%", ""]],
        [NAMES, ["Length of the leaf", "Its width", "Tree"], ["(mm)", "(mm)", ""]],
        [NAMES, ["How long?\nIn mm", "How wide?", "Which?"], IMPORT_IDS],
        [["Leaf", "Leaf", ""], NAMES],
        [["A survey"], [], NAMES, ["mm", "mm", "-"]],
        [NAMES, ["continuous", "c", "no yes"], ["", "", "class"]],
        [NAMES, ["c", "c", "d"], []],
        [["C#length", "width", "cD#kind"]],
    ],
    ids=str,
)
def test_a_header_of_several_rows(header):
    table = read(stacked(header, ROWS))
    assert ([*names(table), table.target], plain_rows(table)) == (NAMES, ROWS)
    assert "`header_rows` overrides" in notes(table) or len(header) == 1


def test_question_rows_above_words_only():
    answers = [[("agree", "disagree")[row % 3 > 0], ("often", "never")[row % 5 > 1], CLASSES[row]] for row in range(N)]
    for more in ([["Do you agree?", "How often", "Again"]], [["Q", "R", "S"], IMPORT_IDS]):
        assert plain_rows(read(stacked([["Q1", "Q2", "Q3"], *more], answers))) == answers


def test_the_second_row_of_surveymonkey():
    header = [["Age", "Which?", "", "Again?"], ["", "Tea", "Coffee", "Response"]]
    rows = [[SIZES[row], "Tea" * (row % 2), "Coffee" * (row % 3 > 0), CLASSES[row]] for row in range(N)]
    table = read(stacked(header, rows))
    assert ([*names(table), table.target], table.problem.n_rows) == (["Age", "Which? Tea", "Coffee", "Again?"], N)


def test_limits_in_the_first_row_do_not_make_it_a_header():
    assert read(stacked([["<0.1", "<0.5", "yes"]], ROWS)).problem.n_rows == N + 1
    assert names(read(stacked([["<18", ">65", "kind"]], ROWS))) == ["<18", ">65"]


def test_summaries_inside_the_table_get_a_note():
    rows = [row[::-1] for row in ROWS]
    assert "labelled 'Mean'" in notes(read(stacked([NAMES[::-1]], rows[:20], [["Mean", 1, 2]], rows[20:])))
    assert "starts with 'Mean'" in refusal(stacked([NAMES], ROWS, [[], ["Mean"], [1, 2, "yes"]]))


def test_headings_over_groups_of_columns_are_joined_to_the_names():
    header = [["Sepal", "", "Petal", "", ""], ["length", "width", "length", "width", "kind"]]
    for options in ({}, {"header_rows": 2}, {"header_rows": 2, "skip_rows": 0}):
        table = read(stacked(header, [row[:2] + row for row in ROWS]), **options)
        assert (names(table), table.problem.n_rows) == (
            ["Sepal length", "Sepal width", "Petal length", "Petal width"],
            N,
        )


@pytest.mark.parametrize("first", [["unknown", "n.d.", "yes"], ["unknown", 2.5, "maybe"], ["<0.5", "<1", "maybe"]])
def test_an_odd_first_row_is_no_header(first):
    assert read(stacked([NAMES, first], ROWS), missing="unknown,n.d.").problem.n_rows == N + 1


def test_letters_that_orange_uses_can_be_data():
    rows = [["cds"[row % 3], "dc"[row // 2 % 2], "cd"[row % 2]] for row in range(N)]
    assert plain_rows(read(stacked([["a", "b", "y"]], rows, delimiter="\t"))) == rows


def test_what_orange_declares_wins():
    header = [
        ["name", "legs", "w", "mass", "when", "type"],
        ["string", "d", "c", "c", "t", "c"],
        ["meta", "class", "weight", "", "", "i"],
    ]
    rows = [[f"n{row % 2}", row % 7 * 2, 1.5, "~" if row == 3 else SIZES[row], "2024", row] for row in range(N)]
    table = read(stacked(header, rows, delimiter="\t"))
    assert (table.target, table.problem.n_classes, names(table), table.features[0].missing) == ("legs", 7, ["mass"], 1)


@pytest.mark.parametrize("header", [[0, 1, 0], [1, 2, 3], [0, 1, 2]])
def test_a_numbered_header(header):
    rows = [[*row[:2], at % 2] for at, row in enumerate(ROWS)]
    assert read(stacked([header], rows)).problem.n_rows == N


def test_small_whole_numbers_in_order_are_data():
    rows = [[1, 2, 3, 1], *([row % 4, row % 5, row % 3 + 1, row % 2] for row in range(N))]
    assert read(stacked(rows)).problem.n_rows == N + 1


def test_no_name_over_the_last_column():
    table = read(stacked([NAMES[:2]], ROWS))
    assert (names(table), plain_rows(table)) == (NAMES[:2], ROWS)


@pytest.mark.parametrize(
    "between",
    [[["South field"]], [[], ["South field", "", ""]], [["Batch 2"], NAMES, ["[mm]", "[mm]", ""]], [["2024"], NAMES]],
    ids=str,
)
def test_a_title_between_blocks(between):
    table = read(stacked([NAMES, ["[mm]", "[mm]", ""]], ROWS[:20], between, ROWS[20:]))
    assert plain_rows(table) == ROWS and "Skipped" in notes(table)


def test_a_row_that_is_cut_short_is_no_title():
    rows = [row[::-1] for row in ROWS]
    assert "Line 22 has 1 cell" in refusal(stacked([NAMES[::-1]], rows[:20], [["yes"]], rows[20:]))


@pytest.mark.parametrize(
    ("footer", "skipped"),
    [
        ([["Mean", 3.5, 4.5], ["SD", 1.5, 1.5]], True),
        ([[], ["N", 40, 40], ["Average", 3.5, 4.5], ["Std. Dev.", 1.5, "#DIV/0!"], ["Max", 6, 6]], True),
        ([["Mean ± SD", "3.5 ± 1.5", "4.5 ± 1.5"], [], ["Measured in May"]], True),
        ([["count", 40, 40], ["mean", 3, 3], ["std", 1, 1], ["min", 1, 1], ["25%", 2, 2], ["max", 6, 6]], True),
        ([["SD", 1.5, 1.5]], False),
        ([["Max", 1.5, 1.5]], False),
    ],
    ids=str,
)
def test_summary_rows_are_skipped_but_not_names_that_resemble_them(footer, skipped):
    table = read(stacked([NAMES[::-1]], [row[::-1] for row in ROWS], footer))
    assert table.problem.n_rows == N + (not skipped)


@pytest.mark.parametrize(("label", "rows"), [("Mean", N), ("N", N + 1), ("average", N + 1)])
def test_a_rare_class_in_the_last_row_is_no_summary(label, rows):
    assert read(stacked([NAMES], ROWS, [[3.5, 4.5, label]])).problem.n_rows == rows


@pytest.mark.parametrize("form", ["comma", "xlsx"])
def test_the_options_override_the_guesses(form):
    content = FORMS[form](["1", "2", "3"], [[4, 5, 6], NAMES, [7, 8, 9], *ROWS])
    table = read(content, skip_rows=2, header_rows=2)
    assert (names(table), plain_rows(table)) == (NAMES[:2], ROWS)
    assert plain_rows(read(content, skip_rows=4, header_rows=0)) == ROWS
    assert "empty below" in refusal(content, skip_rows=10**6)


def test_skipped_lines_may_hold_anything_and_keep_their_numbers():
    content = b'{"a": "b\n' + stacked([NAMES], ROWS, [["x", 1, "no"]])
    assert "'x' on line 43" in refusal(content, skip_rows=1)


def test_a_units_row_that_is_taken_for_data_suggests_the_header_and_not_only_missing():
    assert "set `header_rows`" in refusal(stacked([NAMES, ["mm", "mm", ""]], ROWS), header_rows=1)


GENES = [[f"g{gene}", *SIZES[gene : gene + 12]] for gene in range(9)]
SAMPLES, CLASS_ROW = ["gene", *(f"S{at}" for at in range(12))], ["class", *CLASSES[:12]]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([SAMPLES, CLASS_ROW, *GENES], {}),
        ([SAMPLES, *GENES, CLASS_ROW], {}),
        ([CLASS_ROW, *GENES], {}),
        ([SAMPLES[1:], ["tissue", *CLASSES[:12]], *GENES], {"transpose": True, "target": "tissue"}),
        ([row[1:] for row in [*GENES, CLASS_ROW]], {"transpose": True}),
    ],
)
def test_samples_as_columns(rows, options):
    table = read(stacked(rows, delimiter="\t"), **options)
    assert plain_rows(table) == [[*SIZES[at : at + 9], CLASSES[at]] for at in range(12)]
    assert "`transpose=false` overrides" in notes(table)


def test_samples_as_columns_without_classes_get_a_note():
    content = awkward("samples-as-columns-a.tsv")
    assert "no data rows" in refusal(stacked([SAMPLES]), transpose=True)
    assert "set `transpose=true`" in notes(read(content))
    assert read(content, transpose=True).problem.X.shape == (12, 39)


def test_rows_to_predict_skip_only_what_is_plainly_a_header():
    table = read(stacked([NAMES], ROWS))
    for more in ([["[mm]", "[mm]", ""]], [["c", "c", "d"], ["", "", "class"]], [["A?", "B?", "C?"], IMPORT_IDS]):
        assert read_rows(stacked([NAMES, *more], ROWS[:2]), table).tolist() == [row[:2] for row in ROWS[:2]]
    with pytest.raises(ValueError, match="'big' on line 2"):
        read_rows(stacked([NAMES, ["big", "wide", "oak"]], ROWS), table)


def test_a_table_from_a_chat_or_an_east_asian_keyboard_reads_as_the_plain_one():
    plain = table_with().decode()
    for typed in (f"```csv\n{plain}```\n", plain.replace("1.5,yes", "１．５,ｙｅｓ")):
        assert plain_rows(read(typed)) == plain_rows(read(plain))


def test_oranges_header_is_no_title_when_most_rows_end_early():
    rows = (
        f"{size}\t{label}" + "\t2.5" * (at % 5 == 0)
        for at, (size, label) in enumerate(zip(SIZES, CLASSES, strict=True))
    )
    table = read("size\tkind\tmass\tnote\nc\td\tc\ts\n\tclass\t\tmeta\n" + "\n".join(rows))
    assert (names(table), table.target, plain_rows(table)[1]) == (["size", "mass"], "kind", [SIZES[1], None, "no"])
