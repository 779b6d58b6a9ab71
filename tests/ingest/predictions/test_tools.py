"""Real output of caret, mlr3, tidymodels and Weka, and imitations of Python's tools.

In `exports/`, NAME.csv is an invented table, and NAME.TOOL holds predictions for it. Their folds are row_id modulo 5,
except for Weka's and where the name says otherwise.
"""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from beatknn.errors import InputError
from beatknn.ingest import read_prediction_file
from beatknn.problem import Folds
from tests.ingest.predictions.test_reading import refusal, submitted
from tests.ingest.tables import read

FOLDER = Path(__file__).parents[1] / "exports"
EXPORTS = sorted(path.name for path in FOLDER.glob("*.*.*"))
ON_OTHER_FOLDS = [name for name in EXPORTS if re.search("own-folds|loo|repeated|weka", name)]
FOLDS = Folds(np.arange(120)[None] % 5)


def export(name):
    return (FOLDER / name).read_bytes(), read((FOLDER / f"{name.split('.')[0]}.csv").read_bytes())


def letters(label):
    return re.sub(r"^X(?=\d)|\W", "", str(label))


@pytest.mark.parametrize("name", sorted(set(EXPORTS) - set(ON_OTHER_FOLDS)))
def test_an_export_gives_the_answers_in_its_own_columns(name):
    content, table = export(name)
    lines = list(csv.DictReader(io.StringIO(content.decode())))
    lines.sort(
        key=lambda line: next(int(line[key]) for key in ("row_id", "row_ids", "rowIndex", ".row") if key in line)
    )
    file, classes = submitted(content, table, FOLDS), list(map(letters, table.classes))
    for key in {"pred", "response", ".pred_class", "prediction_label", "y_pred"} & set(lines[0]):
        assert [classes[int(code)] for code in file.predictions.values[0]] == [letters(line[key]) for line in lines]
    for key in lines[0]:
        if (label := letters(re.sub(r"^(prob\.|\.pred_)", "", key))) in classes:
            own = [float(line[key]) for line in lines]
            np.testing.assert_allclose(file.predictions.confidences[0, :, classes.index(label)], own, atol=1e-12)
    if "pycaret" in name:
        own = [float(line["prediction_score"]) for line in lines]
        np.testing.assert_allclose(file.predictions.confidences[0].max(axis=1), own)
    assert not file.warnings and (file.predictions.values == table.problem.y).mean() < 0.9


@pytest.mark.parametrize("name", ON_OTHER_FOLDS)
def test_predictions_on_other_folds_are_refused_with_the_tools_lines(name):
    message = refusal(*export(name), FOLDS)
    assert "made on other folds" in message and "folds.csv" in message.split("\n\n")[1]
    assert f"make {name.split('.')[1].split('-')[0]} use" in message.replace("Weka", "weka")


def folds_in_the_order_of(rows, size):
    """The folds that a file's lines show, `size` lines to a fold."""
    fold_of = np.zeros((len(rows) // 120, 120), int)
    fold_of[np.arange(len(rows)) // 120, rows] = np.arange(len(rows)) % 120 // size
    return Folds(fold_of)


@pytest.mark.parametrize(
    ("tool", "rows", "labels"), [("mlr3", "row_ids", "response"), ("tidymodels", ".row", ".pred_class")]
)
def test_repeated_cross_validation_is_read_on_its_own_folds(tool, rows, labels):
    content, table = export(f"hyphen.{tool}-repeated.csv")
    frame = pd.read_csv(io.BytesIO(content))
    folds = folds_in_the_order_of(frame[rows] - 1, 24)
    values = submitted(content, table, folds).predictions.values
    assert [table.classes[int(code)] for code in values[frame.index // 120, frame[rows] - 1]] == list(frame[labels])
    assert "other folds" in refusal(content, table, Folds(np.roll(folds.fold_of, 1, axis=1)))


@pytest.mark.parametrize("name", [name for name in EXPORTS if "weka" in name])
def test_wekas_long_labels_and_small_targets_are_read_on_its_own_folds(name):
    content, table = export(name)
    rows = np.array(re.findall(rb"(?m)(\d+)\)? *$", content), int)
    file = submitted(content, table, folds_in_the_order_of(rows, 12))
    if table.classes:
        assert (file.predictions.values != table.problem.y).sum() == content.count(b"+")
        assert file.predictions.confidences.min() == pytest.approx(0.00025, rel=1e-3)
    else:
        assert file.predictions.values[0, rows[:2]].tolist() == [0, -0.001]
    assert "-decimals 12" in " ".join(file.notes) and not file.warnings


def test_wekas_runs_for_each_fold_may_follow_each_other_but_none_may_be_on_training_rows():
    table = export("letters.caret.csv")[1]

    def block(fold, title="test data"):
        lines = (f"{at},1:?,2:K,,0.5,{row}\n" for at, row in enumerate(range(fold, 120, 5), 1))
        return f"\n=== Predictions on {title} ===\n\ninst#,actual,predicted,error,prediction,row_id\n{''.join(lines)}"

    assert (submitted("".join(map(block, range(5))), table, FOLDS).predictions.values == 1).all()
    assert "training data" in refusal(block(0, "training data"), table, FOLDS)


FRAME = pd.read_csv(FOLDER / "response.pycaret.csv").rename(columns={"prediction_label": "guess"})
FRAME["Yes"] = np.where(FRAME.guess == "Yes", FRAME.prediction_score, 1 - FRAME.prediction_score)
FRAME["No"], FRAME["own_fold"] = 1 - FRAME.Yes, np.random.default_rng(0).permutation(120) % 4
FRAME["in_r"], FRAME["our_fold"] = FRAME.row_id + 1, FRAME.row_id % 5
FRAME["part"] = "test"
TABLE = export("response.pycaret.csv")[1]
MLR3 = {"row_ids": "in_r", "truth": "Response", "response": "guess"}


def saved(columns, by="row_id", index=False):
    """`columns` gives each of the file's names a column of FRAME, and the lines are sorted `by` another."""
    ordered = FRAME.sort_values(by, kind="stable")
    frame = pd.DataFrame({name: ordered[source] for name, source in columns.items()})
    return (frame.reset_index(drop=True) if index == "reset" else frame).to_csv(index=bool(index))


@pytest.mark.parametrize(
    "content",
    [
        saved({"y_pred": "guess"}),
        saved({"y_true": "Response", "y_pred": "guess"}),
        saved({"Response": "guess"}, index=True),
        saved({"Response": "guess", "No": "No", "Yes": "Yes"}, "a", index=True),
        saved({"Response": "guess"}),
        saved({"No": "No", "Yes": "Yes"}, index=True),
        saved({"row_id": "row_id", "prediction": "guess", "split": "part"}),
        saved({"row_id": "row_id", "Response": "guess"}),
        saved({"a": "a", "b": "b", "Response": "Response", "Label": "guess", "Score": "prediction_score"}, index=True),
        saved({"Response": "Response", "prediction_label": "guess", "prediction_score_Yes": "Yes"}, "b", index=True),
        saved({"row_id": "row_id", "prediction": "guess"}, "our_fold"),
        saved({"row_id": "row_id", "prediction": "guess"}, "Response"),
        saved(MLR3 | {"prob.Yes": "Yes"}, "Yes"),
        saved(MLR3, ["Response", "our_fold"]),
        saved(MLR3 | {"fold": "our_fold"}, "a"),
        saved(MLR3 | {"Response": "Response"}),
    ],
    ids=lambda content: content.partition("\n")[0],
)
def test_other_names_and_orders_give_the_same_predictions(content):
    values = submitted(content, TABLE, FOLDS).predictions.values[0]
    assert [TABLE.classes[int(code)] for code in values] == list(FRAME.guess)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved({"row_id": "row_id", "Response": "Response"}), "'Response' is the dataset's target"),
        (saved({"row_id": "row_id", "Response": "Response", "forest": "guess"}), "'Response' is the dataset's target"),
        (saved({"row_id": "row_id", "y_pred": "guess", "predicted": "Response"}), "Several columns could be"),
        (saved({"y_pred": "guess"}, "our_fold"), "not seem to be in the dataset's order"),
        (saved({"y_pred": "guess"}, "own_fold", index="reset"), "not seem to be in the dataset's order"),
        (saved({"Response": "Response", "y_pred": "guess"}, "a"), "not numbered as the dataset's"),
        (saved({"row_id": "row_id", "y_pred": "guess"}, "own_fold"), "other folds"),
        (saved({"row_id": "row_id", "y_pred": "guess", "kfold": "own_fold"}), "other folds"),
        (saved({"row_id": "row_id", "y_pred": "guess", "fold_idx": "own_fold"}), "other folds"),
        (saved({"row_id": "row_id", "y_pred": "guess", "split": "own_fold"}), "other folds"),
        (saved({"Response": "Response"}), "'Response' is the dataset's target"),
        (saved(MLR3, ["Response", "own_fold"]), "other folds"),
        (saved(MLR3 | {"iteration": "own_fold"}), "other folds"),
        (saved({"pred": "guess", "obs": "Response", "No": "No", "Yes": "Yes", "rowIndex": "in_r"}), "leave-one-out"),
    ],
    ids=lambda value: value.partition("\n")[0],
)
def test_what_could_give_a_wrong_score_is_refused(content, cause):
    assert cause in refusal(content, TABLE, FOLDS)


@pytest.mark.parametrize(
    ("labels", "respelled"),
    [
        (("<=50K", ">50K"), ("X..50K", "X.50K")),
        (("-1", "1"), ("X.1", "X1")),
        (("0.0", "1.0"), ("X0", "X1")),
        (("false", "true"), ("FALSE.", "TRUE.")),
        (("F", "T"), ("FALSE", "TRUE")),
        (("not spam", "spam"), ("not_spam", "spam")),
    ],
)
def test_labels_that_were_made_into_names_are_matched(labels, respelled):
    table = read("x,y\n" + "".join(f"{row}.5,{labels[row % 2]}\n" for row in range(6)))
    content = "rowIndex,pred\n" + "".join(f"{row + 1},{respelled[row % 2]}\n" for row in range(6))
    assert (submitted(content, table, Folds(np.arange(6)[None] // 3)).predictions.values == table.problem.y).all()


@pytest.mark.parametrize(
    ("labels", "content"),
    [
        ("+-", ".pred_class,.pred_+,.pred_-,.row\n+,0.8,0.2,1\n-,0.3,0.7,2\n"),
        ("bs", ".pred_class,.pred_b,.pred_s,.row\nb,0.8,0.2,1\ns,0.3,0.7,2\n"),
        ("12", "row_id,1,2\n0,0.8,0.2\n1,0.3,0.7\n"),
        (
            ("d'Or", "fer"),
            "inst#,actual,predicted,error,distribution,,row_id\n1,1:dOr,1:dOr,,*0.8,0.2,0\n2,2:fer,2:fer,,0.3,*0.7,1\n",
        ),
    ],
)
def test_a_class_whose_name_looks_like_something_else_keeps_its_confidences(labels, content):
    table = read("x,y\n" + "".join(f'{row}.5,"{labels[row % 2]}"\n' for row in range(6)))
    file = submitted(content, table, Folds(np.array([[0, 0, -1, -1, -1, -1]])))
    np.testing.assert_allclose(file.predictions.confidences[0, :2], [[0.8, 0.2], [0.3, 0.7]])
    assert "1 minus" not in " ".join(file.notes)


def test_a_sealed_test_set_gets_no_lines_since_they_need_its_targets():
    with pytest.raises(InputError, match=r"other folds.*`splits`\.$"):
        read_prediction_file(*export("hyphen.mlr3-own-folds.csv"), FOLDS, use_targets=False)
