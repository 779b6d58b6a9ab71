"""Small studies for the tests of reports and ratings: several tables, and methods of known quality."""

import io
import zipfile

import numpy as np

from tests.site import blobs_csv, ok, to_csv


def upload_tables(api, count, first_seed=0, labels=("a", "b"), **options):
    """Distinct tables on which k-NN gets about 60%. Protocol 1 has the cheaper baseline."""
    options = {"folds": 3, "protocol": 1, **options}
    return [
        api.upload(blobs_csv(labels=labels, gap=0.5, seed=seed), **{"name": f"set {seed}", **options})["id"]
        for seed in range(first_seed, first_seed + count)
    ]


def enter(api, dataset_id, method, wrong, **fields):
    """Submits predictions that are wrong on so many rows."""
    return ok(api.send_predictions(dataset_id, method, api.true_predictions(dataset_id, wrong), **fields))


def noisy_predictions(api, dataset_id, noise, seed=0):
    """The targets with noise, and with confidences if they are classes."""
    random, classes = np.random.default_rng(seed), ok(api.get(f"datasets/{dataset_id}"))["classes"]
    truths = {row["row_id"]: row["target"] for row in ok(api.get(f"datasets/{dataset_id}/data.csv"))}
    labels, rows = [entry["label"] for entry in classes or ()], []
    for row in ok(api.get(f"datasets/{dataset_id}/folds.csv")):
        truth = truths[row["row_id"]]
        if labels:
            # Rounded, so that some confidences tie.
            odds = np.exp(((np.array(labels) == truth) + random.normal(0, noise, len(labels))).round(1))
            answer = [labels[odds.argmax()], *odds / odds.sum()]
        else:
            answer = [float(truth) + random.normal(0, noise)]
        rows.append([row["row_id"], row["repeat"], *answer])
    return to_csv([["row_id", "repeat", "prediction", *(f"confidence.{label}" for label in labels)], *rows])


def unpack_archive(api, report, folder):
    zipfile.ZipFile(io.BytesIO(api.page(report["links"]["archive"]).content)).extractall(folder)
    return folder
