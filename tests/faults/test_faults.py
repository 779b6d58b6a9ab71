"""Whatever befalls a job, it ends in the undisturbed result or in a clear failure."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from celery import Celery

from beatknn.job_status import LARGE
from beatknn.services.broker import TASK
from tests.faults.deployment import Deployment, is_running, outcome, task_events, undisturbed
from tests.faults.sabotage.sitecustomize import CRASHES, DEVOURS, NO_BATCHES
from tests.servers import until
from tests.site import Site, blobs_csv, ok, refused

celery_only = pytest.mark.parametrize("deployment", ["celery"], indirect=True)
both_modes = pytest.mark.parametrize("deployment", ["celery", "embedded"], indirect=True)


@pytest.fixture(scope="module")
def deployment(request, tmp_path_factory):
    if request.param == "celery":
        request.getfixturevalue("needs_postgres")
        request.getfixturevalue("needs_redis")
    with Deployment(tmp_path_factory.mktemp(request.param), celery=request.param == "celery") as deployment:
        deployment.start()
        yield deployment


@pytest.fixture
def service(deployment):
    deployment.restart_what_has_ended()
    return deployment


@both_modes
def test_one_job_is_spread_over_the_workers_and_a_small_one_passes_it(service):
    with service.mid_job() as dataset:
        run = ok(service.api.get(f"runs/{dataset['baseline']['id']}"))
        assert run["status"] == "running"
        assert 0 < run["progress"] < 1
        assert run["seconds_left"] is not None
        small = ok(service.upload(blobs_csv(30)))
        assert service.ended(small["baseline"]["id"])["status"] == "done"
    service.assert_undisturbed(dataset)


@both_modes
def test_a_worker_is_killed(service):
    with service.mid_job() as dataset:
        service.holders()[0].kill()
    service.assert_undisturbed(dataset)


@both_modes
def test_the_api_is_killed(service):
    with service.mid_job() as dataset:
        helpers = service.serve.children()
        service.serve.kill(children=False)
        until(lambda: not any(map(is_running, helpers)), what="the end of its orphans")
    service.serve.start()
    service.assert_undisturbed(dataset)


@both_modes
def test_a_worker_freezes_past_its_lease_and_wakes_to_write_nothing(service):
    with service.mid_job() as dataset:
        frozen, dropped = service.holders()[0], service.count_in_logs("shard dropped")
        frozen.suspend()
    service.assert_undisturbed(dataset)
    # Frozen with SQLite's lock in hand, it has been replaced instead.
    if is_running(frozen):
        frozen.resume()
        until(lambda: service.count_in_logs("shard dropped") > dropped)
    service.assert_undisturbed(dataset)


@both_modes
@pytest.mark.parametrize(("seed", "reason"), [(CRASHES, "3 times"), (DEVOURS, "more memory")])
def test_a_shard_that_always_crashes_or_exhausts_memory_fails_its_job_alone(service, seed, reason):
    doomed = ok(service.upload(blobs_csv(30), seed=seed))
    run = service.ended(doomed["baseline"]["id"])
    assert (run["status"], run["result"]) == ("failed", None)
    assert reason in run["error"]
    assert service.ended(ok(service.upload(blobs_csv(33), seed=seed + 10))["baseline"]["id"])["status"] == "done"


@both_modes
def test_the_same_upload_at_once_is_one_dataset(service):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: service.upload(blobs_csv(36)), range(4)))
    assert sorted(reply.status_code for reply in replies) == [200, 200, 200, 202]
    assert len({(reply.json()["id"], reply.json()["baseline"]["id"]) for reply in replies}) == 1


@both_modes
def test_a_cancelled_run_frees_its_workers_and_can_start_again(service):
    with service.mid_job() as dataset:
        dropped, run_id = service.count_in_logs("shard dropped"), dataset["baseline"]["id"]
        assert ok(service.api.post(f"runs/{run_id}/cancel"))["status"] == "cancelled"
        until(lambda: service.count_in_logs("shard dropped") >= dropped + 2)
    again = ok(service.api.post(f"datasets/{dataset['id']}/runs", json={}))
    service.assert_undisturbed(dataset | {"baseline": again})
    assert service.ended(run_id)["status"] == "cancelled"


@both_modes
def test_a_dataset_deleted_during_its_run_leaves_nothing(service):
    with service.mid_job() as dataset:
        dropped = service.count_in_logs("shard dropped")
        ok(service.api.delete(f"datasets/{dataset['id']}"), 204)
        until(lambda: service.count_in_logs("shard dropped") >= dropped + 2)
    refused(service.api.get(f"runs/{dataset['baseline']['id']}"), 404)
    metrics = httpx.get(f"{service.serve.url}/metrics").text
    assert "beatknn_queue_depth 0.0" in metrics
    assert "beatknn_running_shards 0.0" in metrics
    assert service.count_in_logs("shard failed") == 0


@celery_only
def test_celerys_own_tools_show_which_job_runs(service):
    with (
        Celery(broker=service.redis.url, set_as_current=False) as celery,
        task_events(celery) as events,
    ):
        with service.mid_job() as dataset:
            [active] = celery.control.inspect(timeout=60, limit=1).active().values()
            job = {"job_id": dataset["baseline"]["id"]}
            assert [(task["name"], task["kwargs"]) for task in active] == [(TASK, job)] * 2
            assert {task["worker_pid"] for task in active} == {holder.pid for holder in service.holders()}
        service.assert_undisturbed(dataset)
        seen = events[active[0]["id"]]
        until(lambda: "task-succeeded" in seen)
    assert job["job_id"] in seen["task-received"]["kwargs"]
    assert "'kind': 'tune'" in seen["task-succeeded"]["result"]


@celery_only
def test_the_whole_celery_worker_is_killed(service):
    with service.mid_job() as dataset:
        pool = service.supervisor.children()
        service.supervisor.kill(children=False)
        until(lambda: not any(map(is_running, pool)), what="the end of its orphans")
    service.supervisor.start()
    service.assert_undisturbed(dataset)


@celery_only
def test_messages_are_delivered_many_times(service):
    with service.mid_job() as dataset, Celery(broker=service.redis.url, set_as_current=False) as celery:
        for _ in range(4):
            celery.send_task(TASK, kwargs={"job_id": dataset["baseline"]["id"]}, queue=LARGE, task_id="the same")
    service.assert_undisturbed(dataset)


@celery_only
def test_redis_is_killed_with_its_queue(service):
    with service.mid_job() as dataset:
        service.redis.kill()
    service.assert_undisturbed(dataset)
    assert "broker" in refused(httpx.get(f"{service.serve.url}/readyz"), 503)
    accepted = ok(service.upload(blobs_csv(39)), 202)
    assert service.ended(accepted["baseline"]["id"])["status"] == "done"
    service.redis.start()
    until(lambda: httpx.get(f"{service.serve.url}/readyz").is_success)
    assert service.ended(ok(service.upload(blobs_csv(45)), 202)["baseline"]["id"])["status"] == "done"


@celery_only
def test_postgres_is_killed(service):
    with service.mid_job() as dataset:
        service.postgres.kill()
    for reply in (service.api.get("datasets"), service.upload(blobs_csv(42))):
        assert "unreachable" in refused(reply, 503)
        assert reply.headers["retry-after"]
    assert httpx.get(f"{service.serve.url}/", headers={"Accept": "text/html"}).status_code == 503
    service.postgres.start()
    service.assert_undisturbed(dataset)
    assert ok(service.api.get("datasets"))["total"] == 1


@both_modes
def test_sigterm_hands_the_work_back(service, monkeypatch):
    """It comes last, so that nothing need be started again."""
    with service.mid_job() as dataset:
        before = [service.count_in_logs(event) for event in ("shard handed back", "lease lost")]
        assert service.supervisor.stop() == 0
        assert service.count_in_logs("shard handed back") >= before[0] + 2
        assert service.count_in_logs("lease lost") == before[1]
    expected = undisturbed()
    monkeypatch.setattr("beatknn.staged._BATCH_SECONDS", NO_BATCHES)
    with closing(Site(service.database_url)) as elsewhere:
        elsewhere.work()
        assert outcome(elsewhere.api, ok(elsewhere.api.get(f"runs/{dataset['baseline']['id']}"))) == expected
