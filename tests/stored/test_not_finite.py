"""The upgrade runs again the baselines that version 0.1 stored with NaN, and judges their boards again."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command

from beatknn.knn.learned.model import LearnedKNN
from beatknn.services import stored
from beatknn.services.context import Service
from beatknn.settings import Settings
from beatknn.store import blobs
from beatknn.store.database import alembic_config
from tests.site import Caller, Site, blobs_csv, ok
from tests.stored.make_dumps import DUMPS
from tests.stored.test_dumps import as_far_as, load

TIED_ROWS = Path(__file__).with_name("tied-rows-0002.sql.xz")
"""What version 0.1 stored of 4,000 rows with two counts, whose baseline has NaN for every confidence, and of a sound
table. Two more uploads of the counts failed."""


def restore_tied_rows(url, folder):
    """The recorded SQLite database, copied into an empty one of either kind."""
    with closing(sqlite3.connect(folder / "recorded.sqlite3")) as connection:
        connection.executescript(lzma.decompress(TIED_ROWS.read_bytes()).decode())
    source, recorded = sa.create_engine(f"sqlite:///{folder}/recorded.sqlite3", poolclass=sa.NullPool), sa.MetaData()
    recorded.reflect(source, only=lambda name, _: name != "alembic_version")
    with closing(Service(Settings(database_url=url))) as service, service.db.engine.begin() as target:
        config = alembic_config()
        config.attributes["connection"] = target
        command.upgrade(config, "0002")
        with source.connect() as connection:
            for table in recorded.sorted_tables:
                for row in connection.execute(table.select()).mappings():
                    target.execute(table.insert(), {name: cell for name, cell in row.items() if cell is not None})


def test_a_baseline_with_nan_is_run_again_and_its_board_is_judged_again(database_kind, request, tmp_path):
    on_postgres = database_kind == "postgres"
    url = request.getfixturevalue("postgres").new_database() if on_postgres else f"sqlite:///{tmp_path}/db"
    restore_tied_rows(url, tmp_path)
    with closing(Site(url)) as site:
        datasets = {each["name"]: each for each in ok(site.api.get("datasets"))["items"]}
        tied, sound = datasets["tied"], datasets["sound"]
        assert (tied["baseline"]["status"], tied["baseline"]["score"]) == ("queued", None)
        assert sound["baseline"]["status"] == "done"
        assert site.api.page(tied["links"]["page"]).status_code == 200
        site.work()

        run = ok(site.api.get(f"runs/{tied['baseline']['id']}"))
        assert run["result"]["protocol"] == 2
        assert run["result"]["score"] == pytest.approx(0.66, abs=0.01)  # with NaN it was 0.617, the majority's share
        assert 0.5 < run["result"]["details"]["auc"] < 1
        board = ok(site.api.get(f"datasets/{tied['id']}/leaderboard"))["entries"]
        assert {entry["baseline_score"] for entry in board} == {run["result"]["score"]}
        verdicts = {entry["method"]: entry["verdict"] for entry in board}
        assert len(board) == len(verdicts) == 3
        assert verdicts["always no"] == "worse" and verdicts["Classic k-NN"] != "better"
        assert not any(ok(site.api.get(f"submissions/{entry['id']}"))["earlier_verdicts"] for entry in board)


def test_sealed_boards_are_judged_again_and_keep_their_ladder(request, tmp_path, monkeypatch):
    """Sound baselines are spoiled, so running them again must give just what was stored."""
    dump = json.loads(lzma.decompress((DUMPS / "sqlite-0002.json.xz").read_bytes()))
    url = load("sqlite", dump["sql"], request, tmp_path)
    sealed = [reply for reply in dump["replies"].values() if isinstance(reply, dict) and reply.get("seal")]
    sealed = list({each["id"]: each for each in sealed if "baseline" in each}.values())
    with closing(Service(Settings(database_url=url))) as service, monkeypatch.context() as as_released:
        as_released.setattr(blobs, "_as_members", dict)  # it gave each array a member of its own
        for dataset in sealed:
            name = stored.predictions_blob(dataset["baseline"]["id"])
            arrays = blobs.load(service.db, dataset["id"], name)
            arrays["confidences"][0, -1] = np.nan
            with service.db.write() as session:
                blobs.put(session, dataset["id"], name, blobs.pack(arrays))

    with closing(Site(url, auth="token")) as site:
        owner = Caller(site.app, dump["token"])
        statuses = [ok(owner.get(f"runs/{each['baseline']['id']}"))["status"] for each in sealed]
        assert statuses == ["queued", "queued"]
        site.work()
        for path in (f"datasets/{each['id']}/leaderboard" for each in sealed):
            keys = "id", "method", "score", "public_score", "held", "verdict", "baseline_score"
            then, now = (
                sorted(({key: entry[key] for key in keys} for entry in board["entries"]), key=lambda entry: entry["id"])
                for board in (dump["replies"][path], ok(owner.get(path)))
            )
            assert as_far_as(then, now, 1e-4) == then


def test_a_run_whose_confidences_are_not_finite_fails(tmp_path, monkeypatch):
    predict = LearnedKNN.predict

    def spoiled(*arguments, **options):
        answer = predict(*arguments, **options)
        answer.confidences[0] = np.nan
        return answer

    monkeypatch.setattr(LearnedKNN, "predict", spoiled)
    with closing(Site(f"sqlite:///{tmp_path}/db")) as site:
        dataset = site.api.upload(blobs_csv(30), folds=2)
        site.work()
        run = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))
    assert (run["status"], run["result"]) == ("failed", None)
    assert "not a finite number" in run["error"]
