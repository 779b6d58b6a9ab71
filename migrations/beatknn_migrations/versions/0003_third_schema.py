"""Release 0.2's schema, a function for each subject.

Columns are changed in place: rebuilding a table on SQLite would delete the rows that refer to it.
"""

import io
import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from alembic import op

from beatknn.store.tables import NORMAL_DEGREES, NORMAL_HALF_WIDTH, search_key

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_times()
    _index_standard_errors()
    _note_who_owns_reported_datasets()
    _give_method_names_to_accounts()
    _add_entrants()
    _search_without_accents()
    _run_again_what_was_not_finite()


def _add_times() -> None:
    op.add_column("submissions", sa.Column("fit_seconds", sa.Double()))
    op.add_column("submissions", sa.Column("predict_seconds", sa.Double()))


def _index_standard_errors() -> None:
    """The leaderboard across datasets now reads the same figures of a test as a report does."""
    op.drop_index("ix_submissions_standing", "submissions")
    op.execute("ALTER TABLE submissions RENAME COLUMN half_width TO standard_error")
    op.add_column("submissions", sa.Column("degrees_of_freedom", sa.Double()))
    figures = ["standard_error", "degrees_of_freedom"]
    submissions = sa.table("submissions", *map(sa.column, ("id", *figures)), sa.column("comparison", sa.JSON))
    connection, (submission_id, half_width, _, comparison) = op.get_bind(), submissions.c
    tested = sa.select(submission_id, half_width, comparison).where(half_width.is_not(None))
    for one, width, found in connection.execute(tested).all():
        error, degrees = found.get("standard_error") or width / NORMAL_HALF_WIDTH, found.get("degrees_of_freedom")
        row = submissions.update().where(submission_id == one)
        connection.execute(row.values(standard_error=error, degrees_of_freedom=degrees or NORMAL_DEGREES))
    columns = ["standing", "dataset_id", "method_id", "verdict", "gain", "protocol", "flagged", "evidence", *figures]
    op.create_index("ix_submissions_standing", "submissions", columns)


def _note_who_owns_reported_datasets() -> None:
    """A deleted dataset leaves one trace of its owner: their attempts went with it, and other people's stayed."""
    connection = op.get_bind()
    reports = sa.table("reports", sa.column("id"), sa.column("owner_id"), sa.column("content", sa.JSON))
    owners = {row.id: row.owner_id for row in connection.execute(sa.text("SELECT id, owner_id FROM datasets"))}
    kept = set(connection.scalars(sa.text("SELECT id FROM submissions WHERE dataset_id IS NULL")))
    methods = set(map(tuple, connection.execute(sa.text("SELECT owner_id, name FROM methods"))))
    for report_id, maker in connection.execute(sa.select(reports.c.id, reports.c.owner_id)).all():
        this = reports.c.id == report_id
        content = connection.scalars(sa.select(reports.c.content).where(this)).one()
        own = [column for column, name in enumerate(content["methods"]) if (maker, name) in methods]
        content["dataset_owners"] = [
            owners.get(dataset["id"], maker if any(row[at]["submission_id"] not in kept for at in own) else None)
            for dataset, row in zip(content["datasets"], content["attempts"], strict=True)
        ]
        connection.execute(reports.update().where(this).values(content=content))


def _give_method_names_to_accounts() -> None:
    """The unique `key` gains the owner's id, so that two accounts can use one name."""
    op.add_column("methods", sa.Column("name_key", sa.Text(), nullable=False, server_default=""))
    op.create_index(op.f("ix_methods_name_key"), "methods", ["name_key"])
    # The service's method had this suffix where an account had taken its name first.
    op.execute(
        """UPDATE methods SET name = replace(name, ' (beatknn)', ''), name_key = replace("key", '(beatknn)', '')
        WHERE owner_id IS NULL"""
    )
    op.execute('UPDATE methods SET name_key = "key" WHERE owner_id IS NOT NULL')
    op.execute("""UPDATE methods SET "key" = coalesce(owner_id, '') || ' ' || name_key""")


def _add_entrants() -> None:
    op.add_column("submissions", sa.Column("chosen", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "entrants",
        sa.Column("dataset_id", sa.Text(), nullable=False),
        sa.Column("account_id", sa.Text(), nullable=False),
        sa.Column("joined_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("dataset_id", "account_id", name="pk_entrants"),
        sa.ForeignKeyConstraint(["dataset_id"], ["datasets.id"], name="fk_entrants_dataset_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_entrants_account_id", ondelete="CASCADE"),
    )
    op.execute(
        """INSERT INTO entrants (dataset_id, account_id, joined_at)
        SELECT dataset_id, owner_id, min(created_at) FROM submissions
        WHERE evidence = 'sealed' AND dataset_id IS NOT NULL GROUP BY dataset_id, owner_id"""
    )
    # Sending a closed dataset's file again begins a new round.
    op.execute("UPDATE datasets SET fingerprint = 'closed ' || id WHERE seal <> 'open'")


def _search_without_accents() -> None:
    datasets, connection = sa.table("datasets", *map(sa.column, ("id", "name", "search_name"))), op.get_bind()
    for dataset_id, name in connection.execute(sa.select(datasets.c.id, datasets.c.name)).all():
        connection.execute(datasets.update().where(datasets.c.id == dataset_id).values(search_name=search_key(name)))


_NOT_FINITE = re.compile(r": -?(NaN|Infinity)|confidences are not probabilities")


def _run_again_what_was_not_finite() -> None:
    """Protocol 2 could store a baseline with NaN as done. It is queued again, and its board is judged when it ends."""
    connection = op.get_bind()
    done = sa.text(
        """SELECT runs.id, runs.dataset_id, runs.score FROM runs JOIN jobs ON jobs.id = runs.id
        WHERE jobs.status = 'done' AND runs.is_baseline AND runs.protocol = 2"""
    )
    for run in connection.execute(done).all():
        if not _is_finite(run):
            _queue_again(run.id)


def _is_finite(run: sa.Row[Any]) -> bool:
    result = op.get_bind().scalar(sa.text("SELECT CAST(result AS TEXT) FROM runs WHERE id = :id"), {"id": run.id})
    if run.score is None or _NOT_FINITE.search(result):
        return False
    predictions, model = (_arrays(run.dataset_id, f"{kind}/{run.id}") for kind in ("predictions", "model"))
    # A row that is in no test fold has NaN for its prediction too.
    predicted = ~np.isnan(predictions["values"])
    figures = [array[predicted] for array in predictions.values()]
    figures += [array for name, array in model.items() if name.startswith("model.member") and array.dtype.kind == "f"]
    return bool(predicted.any()) and all(np.isfinite(array).all() for array in figures)


def _arrays(dataset_id: str, name: str) -> dict[str, Any]:
    parts = sa.text("SELECT data, size FROM blobs WHERE dataset_id = :dataset AND name = :name ORDER BY part")
    found = op.get_bind().execute(parts, {"dataset": dataset_id, "name": name})
    return dict(np.load(io.BytesIO(b"".join(pa.decompress(data, size, "zstd", asbytes=True) for data, size in found))))


def _queue_again(run_id: str) -> None:
    """The worker that takes the one shard sees that another version made the plan, and plans afresh."""
    now = sa.bindparam("now", datetime.now(UTC).replace(tzinfo=None), sa.DateTime)
    for statement in (
        "UPDATE runs SET score = NULL, result = NULL WHERE id = :id",
        "DELETE FROM submissions WHERE id = :id",  # the baseline's own line on the board, which the run enters again
        """UPDATE jobs SET kind = 'tune', status = 'queued', done_cost = 0, spent_seconds = 0, started_at = NULL,
        finished_at = NULL WHERE id = :id""",
    ):
        op.execute(sa.text(statement).bindparams(id=run_id))
    shard = """INSERT INTO shards (id, created_at, job_id, stage, position, cost, attempt, losses, progress)
        VALUES (:id, :now, :id, 0, 0, 0, 0, 0, 0)"""
    op.execute(sa.text(shard).bindparams(now, id=run_id))
