"""What a format declares wins over what its cells look like."""

import datetime
import io
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from odf import opendocument, text
from odf import table as ods

from beatknn.errors import TooLargeError
from beatknn.ingest import Limits, preview, read_dataset, read_rows
from tests.ingest.tables import CLASSES, SIZES, N, awkward, column, cycled, names, notes, plain_rows, read, refusal

VECTORS = np.random.default_rng(0).normal(size=(N, 5)).astype(np.float32)


def arff(kind, rows):
    return f"@relation r\n@attribute x numeric\n@attribute y {kind}\n@data\n" + "\n".join(rows)


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def parquet(**columns):
    return saved(lambda file: pq.write_table(pa.table(columns), file))


def test_a_quoted_and_declared_question_mark_is_a_value():
    table = read(awkward("quoted-question-mark-a.arff"))
    assert (table.features[1].levels, table.features[1].missing) == (("!", ".", "?"), 0)
    table = read(arff("{'?',a}", ["1,'?'", "2,a", "3,?", "'?',a", "5,'?'"]))
    assert plain_rows(table) == [[1, "?"], [2, "a"], [None, "a"], [5, "?"]]


@pytest.mark.parametrize("labels", [("1.1", "1.10"), ("CAT", "Cat"), ("low", "low."), ("-", "0", "1")])
def test_declared_values_are_distinct(labels):
    content = arff(
        f"{{{','.join(labels)}}}", [f"{size},{label}" for size, label in zip(SIZES, cycled(*labels), strict=True)]
    )
    assert read(content).classes == labels
    assert read(content, target="x").features[0].levels == labels


def test_another_spelling_of_a_declared_value_is_that_value():
    assert read(arff("{1,2}", ["1,1", "2,1.0", "3,2", "4,2.0"])).classes == ("1", "2")


@pytest.mark.parametrize(
    "rows", [["1 a", "2\tb", "3,a", "4 , b"], ["1,a", "2 b", "3 a", "4,b"], ["1 'a'", "2,b", "3 a % c", "4 b"]]
)
def test_spaces_separate_as_commas_do(rows):
    assert plain_rows(read(arff("{a b}", rows))) == [[1, "a"], [2, "b"], [3, "a"], [4, "b"]]


def test_a_numeric_attribute_of_many_values_is_a_quantity_whatever_its_name():
    table = read(awkward("quantity-read-as-classes-a.arff"))
    assert (table.problem.task, table.problem.X.shape) == ("regression", (24, 2))


def test_libsvm_entries_that_resemble_clock_times():
    table = read("".join(f"{row % 2} 1:{10 + row} 2:{50 - row * 7 % 30}\n" for row in range(20)))
    assert plain_rows(table)[0] == [10, 50, "0"]
    assert preview(b"runner lap\n" + b"7 1:10\n" * 9).rows[0] == ("7", "1:10")


@pytest.mark.parametrize("digits", [cycled(*range(0, 20, 2)), cycled("01", "1", "NA")])
def test_a_parquet_category_is_nominal(digits):
    frame = pd.DataFrame({"code": pd.Categorical(digits), "size": SIZES})
    content = saved(frame.to_parquet)
    assert column(read(content), "code") == list(map(str, digits))
    assert read(content, target="code").classes == tuple(sorted(set(map(str, digits))))


def test_parquet_names_may_hold_points_or_repeat():
    table = pa.table([SIZES, SIZES[::-1], cycled(1, 2), CLASSES], ["a.b", "a", "a.b", "y"])
    assert plain_rows(read(saved(lambda file: pq.write_table(table, file))))[0] == [SIZES[0], SIZES[-1], 1, "yes"]


def test_parquet_columns_that_are_no_features_are_left_out_with_a_reason():
    content = parquet(
        size=SIZES,
        y=CLASSES,
        key=pa.array([uuid.UUID(int=row // 4).bytes for row in range(N)], pa.uuid()),
        image=[b"\xff\xd8"] * N,
        record=[{"a": 1, "b": "c"}] * N,
        tags=[["a"]] * N,
        tokens=[[1] * (row % 3) for row in range(N)],
    )
    table = read(content)
    assert (names(table), table.target) == (["size"], "y")
    assert [left.reason.split()[0] for left in table.dropped] == ["UUIDs", "UUIDs", "nested", "nested", "lists"]
    assert len(set(read(content, ignore="record", group_column="key").problem.groups)) == N // 4


@pytest.mark.parametrize(
    "content",
    [
        saved(np.savez, X=VECTORS, y=CLASSES),
        saved(np.savez_compressed, y=np.array(CLASSES, "S")[:, None], X=np.asfortranarray(VECTORS, ">f8"), model="m"),
        saved(np.savez, VECTORS, CLASSES),
        parquet(y=CLASSES, X=pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 5)),
        parquet(X=VECTORS.tolist(), y=CLASSES),
    ],
    ids=["npz", "npz compressed", "npz unnamed", "fixed-size lists", "lists"],
)
def test_embeddings(content):
    table = read(content)
    assert plain_rows(table) == [[*vector, label] for vector, label in zip(VECTORS.tolist(), CLASSES, strict=True)]
    assert names(table) == ["X_1", "X_2", "X_3", "X_4", "X_5"]
    assert len(preview(content).rows[0]) == 6
    for rows in (content, saved(np.save, VECTORS)):
        np.testing.assert_array_equal(read_rows(rows, table), VECTORS)
    assert read(content, test_file=content).problem.n_rows == 2 * N
    with pytest.raises(TooLargeError):
        read_dataset(content, limits=Limits(max_columns=5))


def test_a_vector_can_be_missing_or_ignored_as_a_whole():
    content = parquet(v=[None, *VECTORS[1:].tolist()], size=SIZES, y=CLASSES)
    assert plain_rows(read(content))[0] == [None] * 5 + [SIZES[0], "yes"]
    assert names(read(content, ignore="v")) == ["size"]


def test_other_arrays_can_split_the_rows_but_are_no_features():
    table = read(saved(np.savez, X=VECTORS, y=SIZES, fold=np.arange(N) % 2, site=np.arange(N) % 3), fold_column="fold")
    assert (table.problem.n_features, table.given_folds.sum(), table.problem.y.tolist()) == (5, N // 2, SIZES)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": VECTORS, "y": np.array(CLASSES, object)}, "only pickle can read"),
        ({"X": VECTORS, "y": CLASSES[1:]}, "`y` has the shape (39,)"),
        ({"X": VECTORS}, "No column is left to be the target"),
        ({"X_train": VECTORS, "X_test": VECTORS}, "'X_train' of shape (40, 5)"),
        ({"X": VECTORS.astype(str), "y": CLASSES}, "must hold numbers"),
        ({"X": VECTORS * np.inf, "y": CLASSES}, "'X_1' has 'inf' on row 1"),
    ],
)
def test_an_npz_that_does_not_fit_is_refused(arrays, cause):
    assert cause in refusal(saved(np.savez, **arrays))


def test_an_npz_is_measured_by_its_header_before_anything_is_unpacked():
    def claim(file):
        with zipfile.ZipFile(file, "w") as archive, archive.open("X.npy", "w") as member:
            np.lib.format.write_array_header_1_0(
                member, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 9000)}
            )

    with pytest.raises(TooLargeError):
        read(saved(claim))


def test_merged_cells_fill_their_range():
    assert not any(feature.missing for feature in read(awkward("merged-cells-a.xlsx")).features)
    table = read(awkward("merged-cells-c.xlsx"))
    assert np.bincount(table.problem.labels).tolist() == [5] * 6 and "merged cells" in notes(table)


def test_a_merged_title_and_merged_headings_in_a_table_away_from_the_corner():
    book = openpyxl.Workbook()
    rows = [["Leaves"], ["kind", "lap", "Leaf"], [None, None, "length", "width"]]
    rows += [[CLASSES[row // 4], datetime.timedelta(seconds=row**2), SIZES[row], 1.5] for row in range(8)]
    for row in [[], *rows]:
        book.active.append([None, *row])
    for cells in ("B2:E2", "B3:B4", "C3:C4", "D3:E3", "B5:B8", "B9:B12"):
        book.active.merge_cells(cells)
    table = read(saved(book.save), target="kind")
    assert names(table) == ["lap", "length", "width"]
    assert plain_rows(table) == [[row**2, SIZES[row], 1.5, CLASSES[row // 4]] for row in range(8)]


def test_merged_cells_in_ods():
    book, sheet = opendocument.OpenDocumentSpreadsheet(), ods.Table(name="s")
    for at, cells in enumerate([["x", "y"], ["1.5", "a"], ["2.5", None], ["3.5", "b"], ["4.5", None]]):
        sheet.addElement(row := ods.TableRow())
        for value in cells:
            spans = {"numberrowsspanned": 2} if at and value in ("a", "b") else {}
            row.addElement(cell := ods.TableCell(valuetype="string", **spans) if value else ods.CoveredTableCell())
            if value:
                cell.addElement(text.P(text=value))
    book.spreadsheet.addElement(sheet)
    assert plain_rows(read(saved(book.write))) == [[1.5, "a"], [2.5, "a"], [3.5, "b"], [4.5, "b"]]


@pytest.mark.parametrize("values", [("NA", "DE", "null"), ("01234", "1234", "90210"), ("1.1", "1.10"), ("1", "2")])
def test_a_declared_string_is_neither_a_gap_nor_a_number(values):
    rows = [f"{size},'{value}'" for size, value in zip(SIZES, cycled(*values), strict=True)]
    for content in (parquet(x=SIZES, y=cycled(*values)), arff("string", rows).encode()):
        assert read(content).classes == tuple(sorted(values))
        table = read(content, target="x")
        assert column(table, "y") == cycled(*values)
        np.testing.assert_array_equal(read_rows(content, table), table.problem.X)


def test_declared_strings_may_still_be_dates_names_or_measurements():
    day, name = cycled("2024-01-31", "2023-12-01"), [f"{row:05}" for row in range(N)]
    table = read(parquet(day=day, name=name, mass=[f"{size} kg" for size in SIZES], y=CLASSES))
    assert (names(table), column(table, "mass")) == (["day", "mass"], SIZES)


def test_row_weights_are_refused_unless_they_are_all_equal():
    for weighted in ("3,a,{2.5}", "3 a {2.5}", "{0 3}, {2.5}"):
        assert "Line 7 gives its row the weight 2.5" in refusal(arff("{a,b}", ["1,a", "2,b", weighted, "4,b"]))
    assert read(arff("{a,b}", ["1,a,{2}", "2,b,{2}", "", "3,a,{2.0}", "5,b,{2}"])).problem.n_rows == 4
    orange = "x\tw\ty\nc\tc\td\n\tweight\tclass\n" + "".join(f"{n}.5\t{n}\t{'ab'[n % 2]}\n" for n in range(9))
    assert "'w' holds row weights" in refusal(orange)
    assert names(read(orange, ignore="w")) == ["x"]


@pytest.mark.parametrize("every", [1, 5])
def test_orange_rows_may_end_early(every):
    rows = [[CLASSES[row], SIZES[row], 1.5, "red"][: 4 if row % every or not row else 2 + row % 2] for row in range(N)]
    text = "y\tx\tz\tcolour\nd\tc\tc\td\nclass\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)
    assert plain_rows(read(text)) == [[*[*row, None, None][1:4], row[0]] for row in rows]
