"""Prediction files as each tool writes them, and the checks that catch a misnumbered or mislabelled one."""

from dataclasses import replace

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.ingest import read_prediction_file
from beatknn.problem import Folds
from tests.ingest.tables import CLASSES, SIZES, N, as_bytes, awkward, read, table_with
from tests.ingest.writers import delimited

TREES = read(awkward("dataset-trees.csv"))
TREE_FOLDS = Folds(
    np.array(
        [[int(line.split(b",")[1]) for line in awkward("submission-truth-unchecked-c.arff").split(b"@data")[1].split()]]
    )
)

LABELS = ["red oak", "ash", "2nd"]
TRUE = [LABELS[row % 3] for row in range(12)]
GUESS = [*TRUE[:10], "2nd", "ash"]
TABLE = read(delimited(["size", "kind"], list(zip(SIZES, TRUE, strict=False))))
FOLDS = Folds(np.arange(12)[None] % 2)


def likelihoods(row):
    return [0.8 if label == GUESS[row] else 0.1 for label in LABELS]


def submitted(content, table=TABLE, folds=FOLDS, **options):
    return read_prediction_file(as_bytes(content), table, folds, **options)


def refusal(content, *dataset, **options):
    with pytest.raises(InputError) as caught:
        submitted(content, *dataset, **options)
    return str(caught.value)


def written(names, cells, rows=range(11, -1, -1), **dialect):
    return delimited(names, [cells(row) for row in rows], **dialect)


def weka(row):
    numbered = [f"{LABELS.index(label) + 1}:{label}" for label in (TRUE[row], GUESS[row])]
    starred = [f"{'*' * (value > 0.5)}{value}" for value in likelihoods(row)]
    return [row // 2 + 1, *numbered, "+" * (TRUE[row] != GUESS[row]), *starred]


EXPORTS = {
    "mlr3": written(
        ["", "row_ids", "truth", "response", *(f"prob.{label}" for label in LABELS)],
        lambda row: [12 - row, row + 1, TRUE[row], GUESS[row], *likelihoods(row)],
    ),
    "caret": written(
        ["pred", "obs", "red.oak", "ash", "X2nd", "rowIndex", "mtry", "Resample"],
        lambda row: [GUESS[row], TRUE[row], *likelihoods(row), row + 1, 2, f"Fold{2 - row % 2}.Rep1"],
    ),
    "tidymodels": written(
        [".pred_class", *(f".pred_{label}" for label in LABELS), "id", ".row", "kind", ".config"],
        lambda row: [GUESS[row], *likelihoods(row), f"Fold0{row % 2 + 1}", row + 1, TRUE[row], "Model1"],
    ),
    "Weka": written(
        ["inst#", "actual", "predicted", "error", "distribution", "", "", "ID"],
        lambda row: [*weka(row), row + 1],
        title=[[], ["=== Predictions under cross-validation ==="], []],
    ),
    "Weka's plain text": "=== Predictions ===\n\n    inst#     actual  predicted error distribution (ID)\n"
    + "".join("{:>9} {:>10} {:>10} {:>3}   {},{},{} ({})\n".format(*weka(row), row + 1) for row in range(12))
    + "\n=== Summary ===\nKappa statistic 0.75\n",
    "RapidMiner": written(
        ["id", "kind", *(f"confidence({label})" for label in LABELS), "prediction(kind)"],
        lambda row: [row + 1, TRUE[row], *likelihoods(row), GUESS[row]],
    ),
    "confidences alone": written(
        ["row_id", *(f"confidence.{label}" for label in LABELS)], lambda row: [row, *likelihoods(row)]
    ),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_is_read_as_it_is(tool):
    file = submitted(EXPORTS[tool])
    assert [TABLE.classes[int(code)] for code in file.predictions.values[0]] == GUESS
    assert file.predictions.confidences[0].tolist() == [likelihoods(row)[::-1] for row in range(12)]
    assert not file.warnings
    assert ("from 1" in " ".join(file.notes)) == (tool != "confidences alone")


@pytest.mark.parametrize(
    "name", ["from-other-tools-a", "from-other-tools-c", "from-other-tools-d", "confidence-ignored-a"]
)
def test_awkward_files_score_what_their_method_did(name):
    folds = Folds(np.arange(30)[None] // 3) if name.endswith("d") else TREE_FOLDS
    file = submitted(awkward(f"submission-{name}.csv"), TREES, folds)
    assert (file.predictions.values == TREES.problem.y).mean() == 0.8
    assert (file.predictions.confidences.argmax(axis=2) == file.predictions.values).all()
    assert not file.warnings


def test_rows_from_1_are_those_of_data_csv_when_the_dataset_has_gaps():
    table = replace(TABLE, row_ids=np.arange(12) * 2)
    assert (
        submitted(EXPORTS["mlr3"], table).predictions.values.tolist()
        == submitted(EXPORTS["mlr3"]).predictions.values.tolist()
    )


def test_wekas_plain_text_of_a_supplied_test_set():
    folds, header = Folds(np.array([[-1] * (N - 2) + [0, 0]])), "inst#  actual  predicted error"
    table = read(table_with(["tested_negative", "tested_positive"] * (N // 2)))
    content = f"{header} prediction\n 1 1:tested_n 2:tested_p  +  0.75\n 2 2:tested_p 2:tested_p   1\n"
    assert submitted(content, table, folds).predictions.confidences[0, -2:].round(5).tolist() == [
        [0.25, 0.75],
        [0.00025, 0.99975],
    ]
    content = f"{header}\n 1 {SIZES[1]} 2.5 0.1\n 2 {SIZES[0]} -3 0.1\n"
    assert submitted(content, read(table_with(SIZES[::-1])), folds).predictions.values[0, -2:].tolist() == [2.5, -3]


def test_repeats_are_read_from_the_names_of_resamples():
    folds = Folds(np.stack([np.arange(12) % 2, np.arange(12) // 6]))
    rows = [
        [(TRUE, GUESS)[repeat][row], row + 1, f"Fold{fold + 1}.Rep{repeat + 1}"]
        for (repeat, row), fold in np.ndenumerate(folds.fold_of)
    ]
    file = submitted(delimited(["pred", "rowIndex", "Resample"], rows), TABLE, folds)
    assert ((file.predictions.values == TABLE.problem.y).sum(axis=1).tolist(), file.warnings) == ([12, 10], ())


@pytest.mark.parametrize(
    ("name", "cause"), [("a.csv", "rows are not numbered as the dataset's"), ("c.arff", "6 of 30 rows.*swapped")]
)
def test_true_values_that_are_not_the_datasets_are_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        submitted(awkward(f"submission-truth-unchecked-{name}"), TREES, TREE_FOLDS)


def test_a_column_that_may_be_the_truth_only_warns_and_a_yes_or_no_is_none():
    shifted = written(["row_id", "prediction", "label"], lambda row: [row, GUESS[row], TRUE[row - 1]])
    assert "differ from the dataset's in 12 of 12 rows" in submitted(shifted).warnings[0]
    table = read(table_with([0, 1] * (N // 2)))
    marked = written(["row_id", "prediction", "correct"], lambda row: [row, 0, 1 - row % 2], range(N))
    assert not submitted(marked, table, Folds(np.arange(N)[None] % 2)).warnings


def test_a_quantitys_truth_may_be_rounded_but_not_shifted():
    table, folds = read(table_with(SIZES[::-1])), Folds(np.arange(N)[None] % 2)
    names = ["row_ids", "truth", "response"]
    assert submitted(written(names, lambda row: [row + 1, round(SIZES[~row], 1), 2.5], range(N)), table, folds)
    assert "40 of 40" in refusal(written(names, lambda row: [row + 1, SIZES[-row], 2.5], range(N)), table, folds)


@pytest.mark.parametrize("content", [*EXPORTS.values(), "row_id,prediction,truth\n1,ash,ash\n"], ids=[*EXPORTS, "bad"])
def test_without_the_targets_the_dataset_is_not_even_looked_at(content):
    def outcome(table):
        try:
            file = submitted(content, table, use_targets=False)
        except InputError as error:
            return str(error)
        return file.predictions.values.tolist(), file.notes, file.warnings

    assert outcome(replace(TABLE, problem=None)) == outcome(TABLE)


def test_confidences_that_contradict_the_predictions_get_a_warning():
    file = submitted(awkward("submission-confidence-contradicts-a.csv"), TREES, TREE_FOLDS)
    assert "in 30 of 30 rows" in file.warnings[0]


def test_another_threshold_is_no_contradiction_and_one_confidence_of_two_is_enough():
    content = written(["row_id", "prediction", "prob_yes"], lambda row: [row, CLASSES[row < 10], row / N], range(N))
    file = submitted(content, read(table_with()), Folds(np.arange(N)[None] % 2))
    assert file.predictions.confidences[0, 10].tolist() == [0.75, 0.25]
    assert not file.warnings and "another threshold" in file.notes[-1]


def test_columns_that_may_be_confidences_never_refuse_a_file_that_has_predictions():
    file = submitted(written(["row_id", "prediction", "prob_ash"], lambda row: [row, GUESS[row], 7]))
    assert file.predictions.confidences is None and "'prob_ash' were not used" in file.notes[0]
    file = submitted(written(["row_id", "prediction", "probability"], lambda row: [row, GUESS[row], 1]))
    assert file.notes == ("Not used: 'probability'. Name confidences `confidence.<class>`.",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("case,guess\n1,ash\n", "no column named row_id or prediction. Its first row is 'case', 'guess'"),
        ("row_id,guess\n1,ash\n", "no column named prediction. Its columns are 'row_id', 'guess'"),
        (written(["row_id", "prediction"], lambda row: [row + 1, "ash"]), "seems to count the dataset's rows from 1"),
        (written(["inst#", "actual", "predicted", "error", "distribution", "", ""], weka), "starts again in each fold"),
        (written(["rowIndex", "pred"], lambda row: [row + 1, "ash"], range(11)), "1 row missing, of 12: row_id 11"),
        (written(["rowIndex", "pred"], lambda row: [row % 12 + 1, "ash"], range(24)), "one tuned model"),
        (written(["row_id", "fold", "prediction"], lambda row: [row, 0, "ash"]), "6 rows with the wrong fold"),
        (written(["row_id", "prob.ash"], lambda row: [row, 1]), "no column for '2nd', 'red oak'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize(
    "content", ["row_id,prediction\n0,ash,1\n", "row_id;confidence.ash\n0;1,000\n", "row_id,prediction\n0,a\0\n"]
)
def test_no_cure_names_an_option_that_a_submission_lacks(content):
    assert not {"delimiter", "skip_rows", "decimal", "encoding"} & set(refusal(content).split("`")[1::2])
