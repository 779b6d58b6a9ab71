"""A sealed dataset from the command line and the Python client."""

from contextlib import closing
from datetime import UTC, datetime

from click.testing import CliRunner
from sklearn.naive_bayes import GaussianNB

from beatknn.cli import main
from beatknn.client import Client
from tests.browser.web import LiveSite
from tests.sealed_sets import as_file, rows_of


def test_an_owner_runs_it_by_commands_and_an_entrant_enters_by_the_client(tmp_path):
    (tmp_path / "exam.csv").write_bytes(as_file(rows_of()))
    with closing(LiveSite(f"sqlite:///{tmp_path / 'db'}")) as site:
        owner, entrant = (site.account(name).headers["Authorization"].split()[1] for name in ("owner", "entrant"))

        def beatknn(*arguments, exit_code=0, token=owner):
            result = CliRunner().invoke(main, arguments, env={"BEATKNN_URL": site.url, "BEATKNN_TOKEN": token})
            assert result.exit_code == exit_code, result.output
            return result

        upload = "upload", str(tmp_path / "exam.csv"), "--sealed", "--public", "--folds", "3", "--licence", "CC0"
        assert "needs one train/test split" in beatknn(*upload, exit_code=2).stderr
        sent = beatknn(*upload, "--fold-column", "part", "--closes-at", "2100-03-01T17:00+01:00")
        assert "Sealed until 2100-03-01T16:00:00Z: 30 public and 70 private test rows" in sent.stderr
        dataset_id = sent.stdout.strip()
        site.work()
        with Client(site.url, owner) as client:
            changed = client.change_dataset(dataset_id, closes_at=datetime(2101, 1, 1, tzinfo=UTC))
        assert (changed["closes_at"], changed["licence"]) == ("2101-01-01T00:00:00Z", "CC0")
        assert "until its owner closes it" in beatknn("sealed", "change", dataset_id, "--closes-at", "never").stdout

        site.account("idle")
        link = beatknn("sealed", "entrants", dataset_id, "--add", "idle", "--new-link").stderr.split()[-1]
        beatknn("sealed", "join", dataset_id, link, token=entrant)
        with Client(site.url, entrant) as client:
            entry = client.evaluate(GaussianNB(), dataset_id, "bayes")
        assert (entry["evidence"], entry["scored_on"]) == ("sealed", "public") and entry["score"] > 0.7
        assert "(public score)" in beatknn("leaderboard", dataset_id).stdout
        assert beatknn("sealed", "finalists", dataset_id, entry["id"], token=entrant).stdout.split()[-1] == "yes"
        assert "Close it before" in beatknn("sealed", "reveal", dataset_id, exit_code=2).stderr
        final = beatknn("sealed", "close", dataset_id).stdout
        assert "Closed at" in final and "bayes" in final and "(public score)" not in final
        grades = beatknn("sealed", "entrants", dataset_id).stdout.splitlines()
        assert [line.split(",")[:3:2] for line in grades] == [["account", "attempts"], ["entrant", "1"], ["idle", "0"]]
        assert "revealed" in beatknn("sealed", "reveal", dataset_id).stdout
        with Client(site.url, entrant) as client:
            assert client.compare(entry["id"], metric="brier")["metric"] == "brier"
