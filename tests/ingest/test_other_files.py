"""Prediction files and rows to predict go through the same readers."""

from dataclasses import replace

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.ingest import read_predictions, read_rows
from beatknn.knn.folds import make_folds
from tests.ingest.tables import read
from tests.ingest.writers import FORMS, delimited

ROWS = [[row * 7 % 12 + 0.5, ("red", "blue", None)[row % 3], ("-yes", "no")[row % 2]] for row in range(12)]
TABLE = read(delimited(["size", "colour", "y"], ROWS))
FOLDS = make_folds(TABLE.problem, folds=2)[0]
WITH_NAMES = [form for form in FORMS if form != "LIBSVM"]


@pytest.mark.parametrize("form", WITH_NAMES)
def test_predictions_in_any_form_and_order(form):
    rows = [[0.75, row, int(FOLDS.fold_of[0, row]), ROWS[row][-1], 0.25] for row in range(11, -1, -1)]
    content = FORMS[form](["confidence.no", "Row_ID", "fold", "Prediction", "confidence.-yes"], rows)
    predictions = read_predictions(content, TABLE, FOLDS)
    assert predictions.values.tolist() == [TABLE.problem.y.tolist()]
    assert predictions.confidences.tolist() == [[[0.25, 0.75]] * 12]


@pytest.mark.parametrize("form", WITH_NAMES)
def test_rows_to_predict_in_any_form_are_matched_by_name(form):
    content = FORMS[form](["COLOUR", "note", "size"], [[colour, "hello", size] for size, colour, _ in ROWS])
    np.testing.assert_array_equal(read_rows(content, TABLE), TABLE.problem.X)


def test_rows_without_a_header_are_taken_in_order_and_may_hold_new_values():
    np.testing.assert_array_equal(read_rows(b"1.5,RED\n?,green\n", TABLE), [[1.5, 1], [np.nan, 3]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"size,weight\n1,2\n", "lacks 1 feature of the dataset: 'colour'"),
        (b"size,colour\nbig,red\n", "'big' on line 2"),
        (b"length,shade\n1,red\n", "neither the dataset's names nor its values"),
        (b"1,red,no,4\n", "4 columns"),
    ],
)
def test_rows_that_do_not_fit_are_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(content, TABLE)


def test_rows_to_predict_may_be_columns_as_their_dataset_was():
    np.testing.assert_array_equal(read_rows(b"id,a,b\ncolour,red,blue\nsize,1.5,2\n", TABLE), [[1.5, 1], [2, 0]])


def test_no_name_clashes_with_the_row_id_of_data_csv():
    content = delimited(["", "column_1", "row_id"], ROWS)
    assert read(content).download_names == ["column_1_2", "column_1", "row_id_2"]
    table = read(delimited(["row_id", "colour", "y"], ROWS))
    stored_earlier = replace(table, features=(replace(table.features[0], name="row_id"), table.features[1]))
    stored_earlier = replace(stored_earlier, columns=("row_id", "colour", "y"))
    for dataset in (table, stored_earlier):
        assert dataset.download_names == ["row_id_2", "colour", "y"]
        for rows in (b"row_id,colour\n1.5,red\n", b"row_id,row_id_2,colour\n0,1.5,red\n"):
            assert read_rows(rows, dataset).tolist() == [[1.5, 1]]
