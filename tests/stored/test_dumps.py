"""What users stored with any release opens, whole, in this one."""

import hashlib
import io
import json
import lzma
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from beatknn.errors import ConflictError
from beatknn.services import accounts
from beatknn.store.database import migrate
from beatknn.store.tables import Base
from tests.site import Caller, Site, blobs_csv, ok
from tests.stored.contents import PASSWORD, all_replies
from tests.stored.make_dumps import DUMPS, HEAD
from tests.studies import unpack_archive


def as_far_as(old, new, within=1e-9):
    """`new`, without the fields that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        # A stored model predicts afresh, in float32, and processors differ in the last digits.
        return {
            key: as_far_as(old[key], new[key], 1e-4 if key.endswith("/predict") else within)
            for key in old
            if key in new
        }
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair, within) for pair in zip(old, new, strict=True)]
    return pytest.approx(new, rel=within) if isinstance(new, float) else new


def as_stored(replies):
    """Without what is worked out anew for every request: the complexity's prose, and the order across datasets."""
    for path, reply in replies.items():
        if path.endswith("/complexity"):
            assert reply.pop("explanation")
        elif path.startswith("leaderboard?"):
            for entry in (*reply["entries"], *reply.get("unranked", ())):
                for name in ("place", "rating"):
                    entry.pop(name, None)
    return replies


def load(kind, sql, request, folder):
    if kind == "sqlite":
        with closing(sqlite3.connect(folder / "old.sqlite3")) as connection:
            connection.executescript(sql)
        return f"sqlite:///{folder}/old.sqlite3"
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as connection:
        connection.execute(sql)
    return url


@pytest.mark.parametrize("name", sorted(path.name for path in DUMPS.glob("*.json.xz")))
def test_a_dump_opens_whole_and_its_queued_work_ends(name, request, tmp_path):
    dump = json.loads(lzma.decompress((DUMPS / name).read_bytes()))
    with closing(Site(load(name.partition("-")[0], dump["sql"], request, tmp_path), auth="token")) as site:
        old = as_stored(dump["replies"])
        assert as_far_as(old, all_replies(site, dump["token"], old)) == old
        assert accounts.sign_in(site.service, "alice", PASSWORD)
        site.work()
        owner = Caller(site.app, dump["token"])
        for dataset in old["datasets"]["items"]:
            path = f"datasets/{dataset['id']}"
            assert {run["status"] for run in ok(owner.get(f"{path}/runs"))["items"]} == {"done"}
            assert owner.page(dataset["links"]["page"]).status_code == 200
            rows = {"file": owner.get(f"{path}/data.csv").content}
            predicted = ok(owner.post(f"runs/{dataset['baseline']['id']}/predict", files=rows))
            assert len(predicted) >= dataset["rows"]


def test_an_upload_of_the_first_release_is_found_again_and_can_get_the_new_baseline(request, tmp_path):
    dump = json.loads(lzma.decompress((DUMPS / "sqlite-0001.json.xz").read_bytes()))
    with closing(Site(load("sqlite", dump["sql"], request, tmp_path), auth="token")) as site:
        owner, content = Caller(site.app, dump["token"]), blobs_csv(45)
        sent = {"name": "classes", "public": "true", "folds": 3, "repeats": 2}
        dataset = ok(owner.send_file(content, **sent), 200)
        assert (dataset["protocol"], dataset["sha256"]) == (1, hashlib.sha256(content).hexdigest())
        assert ok(owner.send_file(content, **sent, protocol=1), 200)["id"] == dataset["id"]
        ok(owner.post(f"datasets/{dataset['id']}/runs", json={"protocol": 2}))
        site.work()
        for entry in dump["replies"][f"datasets/{dataset['id']}/leaderboard"]["entries"]:
            now = ok(owner.get(f"submissions/{entry['id']}"))
            kept = now if entry["is_baseline"] else now["earlier_verdicts"][0]
            assert (kept["verdict"], kept["p_value"], now["score"]) == (
                entry["verdict"],
                entry["p_value"],
                entry["score"],
            )


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_stored_reports_rows_leave_with_their_dataset(kind, request, tmp_path):
    dump = json.loads(lzma.decompress((DUMPS / f"{kind}-0002.json.xz").read_bytes()))
    (path,) = (path for path in dump["replies"] if path.startswith("reports/"))
    with closing(Site(load(kind, dump["sql"], request, tmp_path), auth="token")) as site:
        owner, report = Caller(site.app, dump["token"]), dump["replies"][path]

        def has_rows(reader):
            names = zipfile.ZipFile(io.BytesIO(reader.get(f"{path}/archive.zip").content)).namelist()
            assert ("datasets/0.npz" in names) != ("WITHHELD.txt" in names)
            return "datasets/0.npz" in names

        assert has_rows(site.api)
        ok(owner.delete(f"datasets/{report['datasets'][0]['id']}"))
        assert has_rows(owner) and not has_rows(site.api)
        assert ok(site.api.get(path))["scores"] == report["scores"]
        assert site.api.page(report["links"]["page"]).status_code == 200
        for number, reader in enumerate((owner, site.api)):
            folder = unpack_archive(reader, report, tmp_path / str(number))
            assert subprocess.run([sys.executable, "recompute.py"], cwd=folder, capture_output=True).returncode == 0


def test_the_current_schema_has_its_dumps():
    assert {path.name for path in DUMPS.glob(f"*-{HEAD}.*")} == {
        f"sqlite-{HEAD}.json.xz",
        f"postgres-{HEAD}.json.xz",
    }


def test_the_migrations_build_the_tables_that_the_code_declares(site):
    with site.service.db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_of_a_later_release_is_left_alone(site):
    with site.service.db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = 'later'"))
    with pytest.raises(ConflictError, match="newer beatknn"):
        migrate(site.service.db)
