"""What docs/operations.md promises an operator."""

import json
import re
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from beatknn.client import Client
from beatknn.settings import Settings
from tests.servers import Serve, environment, postgres_folder, until
from tests.site import Site, ok
from tests.stored.contents import all_replies, fill

MANUAL = (Path(__file__).parents[2] / "docs/operations.md").read_text()


def test_every_setting_is_documented_with_its_default():
    documented = dict(re.findall(r"^\| `BEATKNN_(\w+)` \| ([^|]*?) ?\|", MANUAL, re.MULTILINE))
    assert set(documented) == {name.upper() for name in Settings.model_fields}
    for name, field in Settings.model_fields.items():
        if field.default not in (None, ""):
            assert documented[name.upper()].strip("`").replace(",", "") == str(field.default).lower()


def run_from_manual(start, folder, **variables):
    [command] = re.findall(rf"^{start} .*", MANUAL, re.MULTILINE)
    env = environment(**variables)
    env["PATH"] = f"{postgres_folder()}:{env['PATH']}"
    subprocess.run(command, shell=True, check=True, cwd=folder, env=env)


def assert_restored_whole(original_url, back_up_and_restore):
    with closing(Site(original_url, auth="token")) as site:
        token, paths = fill(site)
        before, restored_url = all_replies(site, token, paths), back_up_and_restore()
    with closing(Site(restored_url, auth="token")) as site:
        assert all_replies(site, token, paths) == before


def test_a_postgres_backup_restores_whole(postgres, tmp_path):
    original, empty = postgres.new_database(), postgres.new_database()

    def back_up_and_restore():
        run_from_manual("pg_dump", tmp_path, database_url=original)
        run_from_manual("pg_restore", tmp_path, database_url=empty)
        return empty

    assert_restored_whole(original, back_up_and_restore)


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="the sqlite3 program is not installed")
def test_an_sqlite_backup_restores_whole(tmp_path):
    def back_up_and_restore():
        run_from_manual("sqlite3", tmp_path)
        run_from_manual("mkdir", tmp_path)
        return Settings(data_dir=tmp_path / "restored").resolved_database_url

    assert_restored_whole(Settings(data_dir=tmp_path / "beatknn-data").resolved_database_url, back_up_and_restore)


def test_metrics_show_the_queue_and_its_failures(site):
    def metrics():
        lines = site.api.page("/metrics").text.splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    dataset = site.api.upload(folds=2)
    waiting = metrics()
    assert waiting["beatknn_queue_depth"] >= 2
    assert waiting["beatknn_oldest_job_seconds"] > 0
    ok(site.api.send_predictions(dataset["id"], "early", site.api.true_predictions(dataset["id"])))
    ok(site.api.post(f"runs/{dataset['baseline']['id']}/cancel"))
    site.work()
    ended = metrics()
    assert ended["beatknn_queue_depth"] == ended["beatknn_oldest_job_seconds"] == 0
    assert [ended[f'beatknn_jobs{{status="{status}"}}'] for status in ("done", "failed", "cancelled")] == [
        1,
        1,
        1,
    ]


def test_the_demo_is_served_and_logs_carry_request_and_job_ids(tmp_path):
    with Serve(tmp_path, "--demo", "--workers", 1, log_format="json", reference_seconds=0) as serve:
        reply = httpx.get(f"{serve.url}/api/v1/datasets?suite=demo")
        demo = {dataset["name"]: dataset for dataset in reply.json()["items"]}
        assert set(demo) == {"iris", "wine", "breast_cancer", "digits", "diabetes"}
        with Client(serve.url) as client:
            run = client.run(demo["iris"]["baseline"]["id"])
        assert 0.9 < run["result"]["score"] < 1
        until(lambda: serve.log().count(run["id"]) >= 3)
        serve.process.send_signal(signal.SIGINT)
        assert serve.stop() == 0, "a second signal must not spoil the stop"
        assert "Traceback" not in serve.log()
    events = [json.loads(line) for line in serve.log().splitlines()]
    assert any(event.get("request_id") == reply.headers["x-request-id"] for event in events)
    assert [event["event"] for event in events if event.get("job_id") == run["id"]] == [
        "job queued",
        "job ended",
    ]
