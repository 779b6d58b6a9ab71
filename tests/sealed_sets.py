"""Sealed datasets for tests: a file whose test targets the test knows, and predictions for it."""

import numpy as np

from tests.site import ok, to_csv

TRAINING, TEST = 60, 100


def rows_of(*, regression=False, labels="abc"):
    """Training rows, then test rows, each as [x0, x1, part, target]. x0 is unique, and tells a row."""
    random = np.random.default_rng(1)
    codes = np.arange(TRAINING + TEST) % len(labels)
    X = (random.normal(size=(len(codes), 2)) + 1.5 * codes[:, None]).round(6)
    targets = (
        (X.sum(axis=1) + random.normal(size=len(X))).round(3).tolist() if regression else [labels[c] for c in codes]
    )
    parts = ["train"] * TRAINING + ["test"] * TEST
    return [[*x, part, target] for x, part, target in zip(X.tolist(), parts, targets, strict=True)]


def as_file(rows):
    return to_csv([["x0", "x1", "part", "target"], *rows])


def send_sealed(owner, rows=None, **options):
    usual = {
        "sealed": "true",
        "public": "true",
        "fold_column": "part",
        "folds": 3,
        "name": "exam",
        "entrants": "anyone",
    }
    given = {name: value for name, value in (usual | options).items() if value is not None}
    return owner.send_file(as_file(rows or rows_of()), **given)


def answers(owner, dataset_id):
    """What the owner can download of each test row: its row_id, x0, target, part and file_row."""
    data = {row["row_id"]: row for row in ok(owner.get(f"datasets/{dataset_id}/data.csv"))}
    return [data[row["row_id"]] | row for row in ok(owner.get(f"datasets/{dataset_id}/folds.csv"))]


def predictions(known, *, wrong_public=0, wrong_private=0):
    """Right on all rows but the first so many of each part."""
    left, lines = {"public": wrong_public, "private": wrong_private}, [("row_id", "prediction")]
    for row in known:
        left[row["part"]] -= 1
        lines.append((row["row_id"], row["target"] if left[row["part"]] < 0 else "ba"[row["target"] != "a"]))
    return to_csv(lines)
