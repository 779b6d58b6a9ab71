"""Writes the golden files from the first release. They change only when a case is added.

Run it with the Python of a checkout of commit aad6b52, from that checkout: `python PATH/TO/record.py`.
"""

import importlib
import inspect
import json
import lzma
import pickle
import pkgutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def save(name, content):
    (HERE / name).write_bytes(lzma.compress(content))


def describe(value):
    """The arguments of a function or class, and a class's public attributes."""
    arguments = []
    if (inspect.isfunction(value) or inspect.isclass(value)) and not inspect.isabstract(value):
        parameters = inspect.signature(value).parameters.values()
        arguments = [[each.name, each.kind.name, each.default is not each.empty] for each in parameters]
    members = vars(value).items() if inspect.isclass(value) else ()
    return {"arguments": arguments, "members": {name: describe(m) for name, m in members if not name.startswith("_")}}


def public_names():
    import beatknn

    found = pkgutil.walk_packages(beatknn.__path__, "beatknn.")
    modules = [beatknn, *(importlib.import_module(each.name) for each in found if "__main__" not in each.name)]
    return {
        module.__name__: {name: describe(getattr(module, name)) for name in module.__all__}
        for module in modules
        if hasattr(module, "__all__")
    }


def estimators(cases):
    """Between them they have every scaling, feature weighting, distance and vote."""
    from beatknn import TunedKNNClassifier, TunedKNNRegressor
    from beatknn.knn.grid import DISTANCES, FEATURE_WEIGHTS, SCALINGS, VOTES

    axes = {"scaling": SCALINGS, "feature_weights": FEATURE_WEIGHTS, "distance": DISTANCES, "vote": VOTES}
    grids = [{"scaling": ["zscore"], "k": [3, 7], axis: [name]} for axis, names in axes.items() for name in names]
    for grid in [None, *grids]:
        for kind, classes, unsuited in [
            (TunedKNNClassifier, 3, {"linear"}),
            (TunedKNNRegressor, 0, {"balanced", "mrm"}),
        ]:
            for frame in () if unsuited & {values[0] for values in (grid or {}).values()} else (False, True):
                X, y, queries = cases.estimator_data(classes, frame)
                fitted = kind(grid, folds=2).fit(X, y)
                yield classes, frame, pickle.dumps(fitted), cases.plain(cases.estimator_answers(fitted, queries))


def main():
    sys.path[:0] = [str(Path.cwd()), str(HERE)]
    cases = importlib.import_module("cases")
    from tests.site import Site

    save("names.json.xz", json.dumps(public_names()).encode())
    save("estimators.pickle.xz", pickle.dumps(list(estimators(cases))))
    golden = {"samples": cases.sample_sizes(), "python": {}, "api": {}}
    with tempfile.TemporaryDirectory() as folder:
        site = Site(f"sqlite:///{folder}/golden.sqlite3")
        for name, case in cases.CASES.items():
            golden["python"][name] = cases.through_python(case)
            golden["api"][name] = cases.through_api(site, case)
        site.close()
    save("protocol-1.json.xz", json.dumps(cases.plain(golden)).encode())


if __name__ == "__main__":
    main()
