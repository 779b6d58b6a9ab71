import numpy as np
import pandas as pd
import pytest

from beatknn.complexity import flatten, measure
from beatknn.errors import InputError
from beatknn.ingest import read_dataset
from tests.complexity.cases import blobs, measured

BASE = blobs(60)


def test_arrays_and_lists_give_what_the_service_gives():
    expected = flatten(measured(BASE, k=3, scaling="zscore").summary)
    for X, y in [(BASE.X, BASE.y), (BASE.X.tolist(), [f"c{label}" for label in BASE.labels])]:
        assert flatten(measure(X, y, k=3, scaling="zscore").summary) == expected


def test_a_mixed_frame_gives_what_its_file_gives():
    frame = pd.DataFrame(
        {
            "size": np.where(np.arange(60) % 9 == 0, np.nan, BASE.X[:, 0].round(3)),
            "count": pd.array([None, *(BASE.X[1:, 1] * 4).astype(int)], dtype="Int64"),
            "colour": ["red", "green", None, "blue", "red"] * 12,
            "grade": pd.Categorical(["low", "high", "low", "mid"] * 15),
            "kind": np.array(["a", "b", "c"])[BASE.labels],
        },
        index=np.arange(60)[::-1],
    )
    table = read_dataset(frame.to_csv(index=False).encode())
    summary = measure(frame.iloc[:, :-1], frame["kind"]).summary
    expected = measured(table.problem, table.classes).summary
    assert flatten(summary) == pytest.approx(flatten(expected))
    assert summary["sanchez2007"]["D3"] == expected["sanchez2007"]["D3"]
    assert list(summary["f1_by_feature"]) == ["size", "count", "colour", "grade"]


@pytest.mark.parametrize(
    ("y", "task", "expected"),
    [
        (BASE.labels == 0, None, "classification"),
        (BASE.X[:, 0], None, "regression"),
        (np.arange(60), None, "regression"),
        (BASE.labels, "regression", "regression"),
        (BASE.y / 2, "classification", "classification"),
    ],
)
def test_the_task(y, task, expected):
    assert measure(BASE.X, y, task=task, lorena=False).summary["data"]["task"] == expected


def test_numbers_can_be_declared_nominal():
    frame = pd.DataFrame(BASE.X.round(), columns=list("abcd"))
    assert measure(frame, BASE.y, nominal=["a", 2]).summary["data"]["numeric_features"] == 2


@pytest.mark.parametrize(
    ("X", "y", "options", "cause"),
    [
        (BASE.X, BASE.y[1:], {}, "one value for each"),
        (np.zeros((4, 2, 2)), [0, 1, 0, 1], {}, "table of rows"),
        ([[1], [2], [np.inf]], [0, 1, 0], {}, "infinite"),
        ([[1], [2], [1e305]], [0, 1, 0], {}, "Rescale"),
        ([["1"], ["2"], ["?"]], [0, 1, 0], {}, r"mixes numbers with '\?'"),
        ([[1], [2], [3]], [0, None, 1], {}, "missing in 1"),
        ([[1], [2], [3]], list("aba"), {"task": "regression"}, "not numeric"),
        ([[1], [2], [3]], [0, 1, 0], {"task": "clustering"}, "task must be"),
        ([[1], [2], [3]], [0, 1, 0], {"nominal": ["colour"]}, "'colour'"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=3)}), [0, 1, 0], {}, "'day'"),
        ([], [], {}, "one value for each|two rows"),
    ],
)
def test_bad_input_names_its_cause(X, y, options, cause):
    with pytest.raises(InputError, match=cause):
        measure(X, y, **options)
