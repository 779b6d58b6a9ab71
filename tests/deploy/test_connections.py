"""Many workers on a default Postgres, and PgBouncer for more."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import text

from beatknn.services import administration
from beatknn.services.context import Service
from beatknn.store import database
from beatknn_workers.worker import KINDS, Worker
from tests.servers import PgBouncer, Postgres, Process, environment, pgbouncer_program, postgres_folder, until
from tests.site import Site, ok, refused
from tests.workers.toy_jobs import enqueue_toy, stored_job, toy_kind

WORKERS = 40

needs_pgbouncer = pytest.mark.skipif(not pgbouncer_program(), reason="PgBouncer is not installed")


def test_forty_busy_workers_and_the_api_leave_postgres_room(postgres, tmp_path):
    url, gate = postgres.new_database(), tmp_path / "gate"
    gate.touch()
    command = [sys.executable, "-m", "tests.workers.swarm", WORKERS, gate]
    env = environment(database_url=url, lease_seconds=120)
    with closing(Site(url)) as site, psycopg.connect(url, autocommit=True) as observer:
        dataset_id = site.api.upload(tune="false")["id"]
        long_job = enqueue_toy(site.service, dataset_id, shards=WORKERS)
        with Process(command, tmp_path / "swarm.log", env=env, cwd=Path(__file__).parents[2]) as swarm:
            until(lambda: administration.queue_state(site.service).running_shards == WORKERS, 300)
            # More requests at once than the API's pool holds.
            with ThreadPoolExecutor(30) as users:
                list(users.map(lambda _: ok(site.api.get("datasets")), range(60)))
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            [connections] = observer.execute(f"SELECT count(*) {others} AND usename = 'test'").fetchone()
            subprocess.run([postgres_folder() / "pg_dump", url], check=True, capture_output=True)
            gate.unlink()
            assert swarm.process.wait(300) == 0, swarm.log()
        assert stored_job(site.service, long_job).status == "done"
        [ever] = observer.execute("SELECT sessions FROM pg_stat_database WHERE datname = current_database()").fetchone()
    most = WORKERS + site.service.settings.database_connections
    assert WORKERS < connections <= most <= 80
    assert ever <= most + 2, "apart from the observer's and pg_dump's, none came and went in between"


@needs_pgbouncer
def test_the_main_job_runs_through_pgbouncer_in_transaction_mode(postgres):
    with PgBouncer(postgres, connections=2) as bouncer:
        url = bouncer.in_front_of(postgres.new_database())
        with closing(Site(url)) as site:
            dataset = site.api.upload(protocol=1, folds=3)
            with ThreadPoolExecutor(6) as threads:
                workers = [threads.submit(site.work) for _ in range(2)]
                list(threads.map(lambda _: ok(site.api.get(f"datasets/{dataset['id']}")), range(40)))
                for worker in workers:
                    worker.result()
            entry = ok(site.api.send_predictions(dataset["id"], "mine", site.api.true_predictions(dataset["id"])))
            assert entry["score"] == 1

            # The guard against frozen processes holds on whichever session a write gets, and stays on none.
            timeout = text("SHOW idle_in_transaction_session_timeout")
            for _ in range(3):
                with site.service.db.write() as session:
                    assert session.scalar(timeout) == "30s"
            with site.service.db.read() as session:
                assert session.scalar(timeout) == "0"


@needs_pgbouncer
def test_statements_are_prepared_only_where_no_pooler_is_in_between(postgres):
    def prepares(url):
        with closing(database.Database(url, connections=1)) as opened, opened.read() as session:
            return max(session.scalar(text("SELECT count(*) FROM pg_prepared_statements")) for _ in range(10)) > 0

    with PgBouncer(postgres, connections=1) as bouncer:
        assert (prepares(postgres.url()), prepares(bouncer.in_front_of(postgres.url()))) == (True, False)


@needs_pgbouncer
def test_behind_pgbouncer_a_full_pool_or_an_outage_gives_503_and_workers_recover(needs_postgres, monkeypatch):
    monkeypatch.setattr(database, "_ANSWER_SECONDS", 1)
    monkeypatch.setitem(KINDS, "toy", toy_kind(lambda *_: None))
    with Postgres("fsync=off") as postgres, PgBouncer(postgres, connections=1) as bouncer:
        url = bouncer.in_front_of(postgres.new_database())
        with closing(Site(url)) as site:
            job_id = enqueue_toy(site.service, site.api.upload(tune="false")["id"])
            worker = Worker(site.service, "test")

            def assert_unavailable():
                assert "unreachable" in refused(site.api.get("datasets"), 503)
                assert worker.run_next() is None
                with closing(Service(site.service.settings)) as starting:
                    assert administration.database_fault(starting) == "The database is unreachable."

            with psycopg.connect(url) as holder:
                holder.execute("SELECT 1")  # its open transaction keeps the pool's one connection
                assert_unavailable()
            ok(site.api.get("datasets"))
            postgres.kill()
            assert_unavailable()
            postgres.start()
            until(lambda: worker.run_next() and stored_job(site.service, job_id).status == "done")
            ok(site.api.get("datasets"))
