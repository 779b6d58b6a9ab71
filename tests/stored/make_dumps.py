"""`python -m tests.stored.make_dumps` adds the dumps of the current schema. Earlier ones are never changed."""

import json
import lzma
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from alembic.script import ScriptDirectory

from beatknn.store.database import alembic_config
from tests.servers import Postgres, postgres_folder
from tests.site import Site
from tests.stored.contents import all_replies, fill

DUMPS = Path(__file__).with_name("dumps")
HEAD = ScriptDirectory.from_config(alembic_config()).get_current_head()


def _sqlite_dump(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        return "\n".join(connection.iterdump())


def _postgres_dump(url):
    dump = subprocess.check_output([postgres_folder() / "pg_dump", "--inserts", "--no-owner", url], text=True)
    return "\n".join(line for line in dump.splitlines() if not line.startswith(("\\", "--")))


def _write(kind, url, dump):
    with closing(Site(url, auth="token", reference_seconds=0.1)) as site:
        token, paths = fill(site)
        replies = all_replies(site, token, paths)
    with lzma.open(DUMPS / f"{kind}-{HEAD}.json.xz", "xt", encoding="utf-8") as file:
        json.dump({"sql": dump(url), "token": token, "replies": replies}, file)


if __name__ == "__main__":
    DUMPS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        _write("sqlite", f"sqlite:///{folder}/dump.sqlite3", _sqlite_dump)
        _write("postgres", postgres.new_database(), _postgres_dump)
