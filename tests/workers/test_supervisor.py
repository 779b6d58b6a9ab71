"""A real worker process, its heartbeat, and what users see of it."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from beatknn.services import queue
from beatknn.settings import Settings
from beatknn_workers import supervisor
from tests.servers import until
from tests.site import Site, ok


def workers_in_metrics(site):
    lines = site.api.page("/metrics").text.splitlines()
    return {line.split('"')[1]: float(line.split()[-1]) for line in lines if line.startswith("beatknn_workers{")}


def test_a_queue_with_no_live_worker_says_so(site):
    dataset = site.api.upload()

    def notice():
        text = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))["notice"]
        assert text is None or text[:20] in site.api.page(dataset["links"]["page"]).text
        return text

    assert "No worker is running" in notice()
    assert workers_in_metrics(site) == {"ready": 0, "starting": 0}
    queue.report(site.service, "one", queue.LiveWorkers(starting=2))
    assert "are starting" in notice()
    queue.report(site.service, "one", queue.LiveWorkers(ready=1, starting=1))
    queue.report(site.service, "other", queue.LiveWorkers(ready=3))
    assert notice() is None
    assert "No worker" not in site.api.page(dataset["links"]["page"]).text
    assert workers_in_metrics(site) == {"ready": 4, "starting": 1}


def test_the_report_of_a_killed_supervisor_lapses(make_site):
    site = make_site(lease_seconds=0.5)
    queue.report(site.service, "killed", queue.LiveWorkers(ready=8))
    until(lambda: workers_in_metrics(site)["ready"] == 0)


def test_a_worker_whose_loop_hangs_counts_as_gone_and_is_replaced(tmp_path, monkeypatch):
    hang = tmp_path / "hang"
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("hanging")))
    monkeypatch.setenv("HANG", str(hang))
    with closing(Site(f"sqlite:///{tmp_path / 'test.sqlite3'}", lease_seconds=2)) as site:
        with supervisor.Supervisor(site.service, 1):
            until(lambda: workers_in_metrics(site)["ready"] == 1)
            hang.touch()
            until(lambda: workers_in_metrics(site) == {"ready": 0, "starting": 0})
            with monkeypatch.context() as impatient:
                impatient.setattr(supervisor, "SILENCE_SECONDS", 2)
                until(lambda: workers_in_metrics(site)["starting"] == 1)
        assert workers_in_metrics(site) == {"ready": 0, "starting": 0}


TAKES_OVER_THE_PIPES = """
import os, sys, threading
from beatknn_workers.process import SupervisorPipes, Watchdog
pipes = SupervisorPipes(Watchdog())
is_null = os.path.samestat(os.fstat(0), os.stat(os.devnull))
print(is_null, "numpy" in sys.modules, ascii(pipes.settings.data_dir.name), flush=True)
threading.Event().wait()
"""


def test_standard_input_is_free_before_numpy_is_imported(monkeypatch):
    """On Windows the import would hang otherwise, and the settings would be read in another encoding than UTF-8."""
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", TAKES_OVER_THE_PIPES], bufsize=0, **pipes) as worker:
        worker.stdin.write(Settings(data_dir="José").model_dump_json().encode() + b"\n")
        assert worker.stderr.readline().decode().strip() == r"True False 'Jos\xe9'"
        assert worker.stdout.read(1) == b"s"
        worker.stdin.close()
        assert worker.wait(60) == 0
