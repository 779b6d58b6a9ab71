"""A stand-in for your method, for `beatknn study --method examples.my_model:make_model`."""

from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor


def make_model(task):
    """`task` is "classification" or "regression". The study sets `random_state` to each seed."""
    return ExtraTreesClassifier(30) if task == "classification" else ExtraTreesRegressor(30)
