"""What people see of jobs that wait or have failed."""

from contextlib import closing

from click.testing import CliRunner
from playwright.sync_api import expect

from beatknn.cli import main
from beatknn.compare.reference_runs import ReferenceRun
from beatknn.services import queue
from tests.browser.web import LiveSite
from tests.site import blobs_csv, ok


def test_the_page_follows_the_workers_and_a_failed_reference_method_runs_again(make_web, tmp_path, monkeypatch):
    with closing(LiveSite(f"sqlite:///{tmp_path / 'db'}", reference_seconds=300, reference_methods="LDA,1-NN")) as site:
        web = make_web(site)
        alice = web.member()
        dataset = alice.api.upload(blobs_csv(30), folds=2, protocol=1)
        page = alice.open(dataset["links"]["page"])
        expect(page.locator("#gold")).to_contain_text("No worker is running")
        queue.report(site.service, "supervisor", queue.LiveWorkers(ready=1))
        expect(page.locator("#gold")).not_to_contain_text("No worker is running")
        with monkeypatch.context() as fault:
            fault.setattr(ReferenceRun, "run_shard", lambda *_: bytearray(2**60))
            web.work()

        by_button, by_command, *_ = ok(alice.api.get(f"datasets/{dataset['id']}/leaderboard"))["pending"]
        alice.open(by_button["links"]["page"])
        expect(page.get_by_role("alert")).to_contain_text("more memory")
        alice.check()
        alice.press("Run it again")
        expect(page.locator("#verdict")).to_contain_text("Queued")
        token = ok(alice.api.post("tokens", json={}))["token"]
        command = CliRunner().invoke(main, ["retry", by_command["id"], "--url", site.url, "--token", token])
        assert command.output.startswith("The job is queued.")
        web.work()
        expect(page.get_by_role("heading", name="Verdict", exact=True)).to_be_visible()
        expect(page.get_by_role("button", name="Run it again")).to_have_count(0)
        assert ok(alice.api.get(f"submissions/{by_command['id']}"))["status"] == "done"
        page.close()
