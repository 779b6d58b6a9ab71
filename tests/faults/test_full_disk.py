"""Each database's own error for a full disk, brought about without filling this machine's."""

from contextlib import contextmanager

from tests.site import blobs_csv, ok, refused

FULL_POSTGRES = """
CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
CREATE TRIGGER no_room BEFORE INSERT ON blobs EXECUTE FUNCTION no_room()
"""


@contextmanager
def full_disk(database):
    def run(for_sqlite, for_postgres):
        with database.engine.begin() as connection:
            connection.exec_driver_sql(for_sqlite if database.is_sqlite else for_postgres)

    run("PRAGMA max_page_count = 1", FULL_POSTGRES)  # SQLite takes that as: no more than now
    yield
    run("PRAGMA max_page_count = 1000000", "DROP TRIGGER no_room ON blobs")


def test_an_upload_is_refused_whole_and_uses_no_quota(make_site):
    site = make_site(auth="token")
    alice, content = site.account("alice"), blobs_csv(2000)
    with full_disk(site.service.db):
        assert "disk is full" in refused(alice.send_file(content), 503)
        assert ok(alice.get("datasets"))["total"] == 0
    assert set(ok(alice.get("account"))["used"].values()) == {0}
    ok(alice.send_file(content), 202)


def test_a_running_job_fails_clearly_and_can_start_again(site):
    dataset = site.api.upload(folds=2)
    with full_disk(site.service.db):
        site.work()
    run = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))
    assert run["status"] == "failed"
    assert "disk is full" in run["error"]
    again = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={}))
    site.work()
    assert ok(site.api.get(f"runs/{again['id']}"))["status"] == "done"
