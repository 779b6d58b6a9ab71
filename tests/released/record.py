"""Writes down what a release computes and pickles, for `test_released.py`. Recorded files never change.

Copy this folder into a checkout of the release, and run `python -m tests.released.record` there. Protocol 1's files
are from aad6b52, and protocol 2's from 6e50776.
"""

import json
import lzma
import pickle
import tempfile
from contextlib import closing
from pathlib import Path

from beatknn import TunedKNNClassifier, TunedKNNRegressor
from beatknn.knn.protocols import NEWEST
from tests.released import cases
from tests.site import Site


def save(name, content):
    with lzma.open(Path(__file__).with_name(name), "xb") as file:
        file.write(content)


def estimators():
    """The default model, protocol 1 and a grid of one's own, on arrays and on frames."""
    for kind, classes in (TunedKNNClassifier, 3), (TunedKNNRegressor, 0):
        for frame in False, True:
            for options in {}, {"protocol": 1}, {"grid": {"k": [3, 7], "distance": ["cosine"]}}:
                X, y, queries = cases.estimator_data(classes, frame)
                fitted = kind(folds=2, **options).fit(X, y)
                answers = (cases.estimator_answers if options else cases.learned_answers)(fitted, queries)
                yield classes, frame, pickle.dumps(fitted), cases.plain(answers)


def results():
    golden = {"python": {}, "api": {}}
    with tempfile.TemporaryDirectory() as folder, closing(Site(f"sqlite:///{folder}/golden.sqlite3")) as site:
        for name, case in cases.LEARNED_CASES.items():
            golden["python"][name] = cases.baseline_through_python(case, NEWEST.number)
            golden["api"][name] = cases.through_api(site, case)
    return cases.plain(golden)


if __name__ == "__main__":
    save(f"estimators-{NEWEST.number}.pickle.xz", pickle.dumps(list(estimators())))
    save(f"protocol-{NEWEST.number}.json.xz", json.dumps(results()).encode())
