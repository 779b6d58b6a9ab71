"""Fills a database with many datasets and submissions, by copying the rows of a real one."""

import numpy as np
from sqlalchemy import insert, select

from beatknn.services.boards.methods import name_key
from beatknn.store.tables import Complexity, Dataset, Job, Method, Run, Submission, new_id
from tests.site import ok

BOARD_PATHS = (
    "/api/v1/leaderboard",
    "/api/v1/leaderboard?suite=crowd",
    "/api/v1/datasets",
    "/api/v1/datasets/{dataset}/leaderboard",
    "/",
    "/?suite=crowd",
    "/datasets/{dataset}",
    "/submissions/{submission}",
    "/complexity?method=method+0",
    "/methods/{method}",
)


def crowd(site, datasets, methods):
    """Each method has a submission on each dataset. Returns the paths to ask for."""
    real = site.api.upload(public="true")["id"]
    site.work()
    entry = ok(site.api.send_predictions(real, "real", site.api.true_predictions(real, 9)))["id"]
    random, ids = np.random.default_rng(0), [real, *(new_id() for _ in range(datasets - 1))]
    with site.service.db.write() as session:

        def first(table, *conditions):
            return dict(session.execute(select(table.__table__).where(*conditions)).mappings().first())

        def add(table, rows):
            session.execute(insert(table.__table__), rows)

        dataset, run, measured = first(Dataset), first(Run), first(Complexity)
        job, method, submission = (
            first(Job, Job.id == run["id"]),
            first(Method, Method.name == "real"),
            first(Submission, Submission.id == entry),
        )
        copies = [(dataset_id, new_id(), new_id()) for dataset_id in ids[1:]]
        add(
            Dataset,
            [dataset | {"id": d, "fingerprint": d, "table_key": d, "name": d, "baseline_id": r} for d, r, _ in copies],
        )
        add(Run, [run | {"id": r, "dataset_id": d} for d, r, _ in copies])
        add(Complexity, [measured | {"id": c, "dataset_id": d} for d, _, c in copies])
        add(Job, [job | {"id": job_id, "dataset_id": d} for d, *job_ids in copies for job_id in job_ids])
        for number in range(methods):
            name, method_id = f"method {number}", new_id()
            add(Method, [method | {"id": method_id, "key": name_key(name), "name": name}])
            gains = random.normal(-0.002 * number, 0.02, datasets).tolist()
            figures = (
                {
                    "gain": gain,
                    "score": run["score"] + gain,
                    "verdict": "better" if gain > 0.02 else "inconclusive",
                }
                for gain in gains
            )
            add(
                Submission,
                [
                    submission | {"id": new_id(), "dataset_id": d, "method_id": method_id} | f
                    for d, f in zip(ids, figures, strict=True)
                ],
            )
    ok(site.api.post("suites", json={"name": "crowd", "datasets": ids}))
    return [path.format(dataset=real, submission=entry, method=method_id) for path in BOARD_PATHS]
