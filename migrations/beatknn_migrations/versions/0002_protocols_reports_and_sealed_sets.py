"""Protocols as columns, reports, sealed test sets, and accounts that need no shell.

Columns are only added: rebuilding a table on SQLite would delete the rows that refer to it.
"""

import io

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from alembic import op

from beatknn.compare.results import table_key

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_protocols()
    _add_credit()
    _add_sealed_test_sets()
    _add_reports()
    _add_what_ratings_read()
    _add_table_keys()
    _add_file_remarks()
    _add_worker_reports()
    _add_account_upkeep()
    _add_what_attempts_keep()


def _add_protocols() -> None:
    """Schema 0001 knew protocol 1 alone, and kept no checksum of the file by itself."""
    op.add_column("datasets", sa.Column("protocol", sa.BigInteger(), nullable=False, server_default="1"))
    op.add_column("datasets", sa.Column("sha256", sa.Text()))
    op.add_column("runs", sa.Column("protocol", sa.BigInteger(), nullable=False, server_default="1"))
    op.add_column("submissions", sa.Column("protocol", sa.BigInteger()))
    op.execute("UPDATE submissions SET protocol = 1 WHERE evaluation IS NOT NULL")


def _add_file_remarks() -> None:
    op.add_column("submissions", sa.Column("file_remarks", sa.JSON(none_as_null=True)))


def _add_worker_reports() -> None:
    op.create_table(
        "worker_reports",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("ready", sa.BigInteger(), nullable=False),
        sa.Column("starting", sa.BigInteger(), nullable=False),
        sa.Column("valid_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_worker_reports")),
    )


def _add_reports() -> None:
    op.add_column("submissions", sa.Column("parameters", sa.Text()))
    op.add_column("submissions", sa.Column("seed", sa.BigInteger()))
    op.add_column("submissions", sa.Column("commit_id", sa.Text()))
    op.create_table(
        "reports",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("owner_id", sa.Text()),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(["owner_id"], ["accounts.id"], name="fk_reports_owner_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id", name="pk_reports"),
    )
    op.create_index("ix_reports_owner_id", "reports", ["owner_id"])
    op.create_table(
        "report_files",
        sa.Column("report_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["report_id"], ["reports.id"], name="fk_report_files_report_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("report_id", "name", name="pk_report_files"),
    )


def _add_what_ratings_read() -> None:
    """Two figures of each stored comparison, as columns of the index that the boards read."""
    op.add_column("submissions", sa.Column("half_width", sa.Double()))
    op.add_column("submissions", sa.Column("flagged", sa.Boolean(), nullable=False, server_default=sa.false()))
    submissions = sa.table(
        "submissions", *map(sa.column, ("id", "verdict", "half_width", "flagged")), sa.column("comparison", sa.JSON)
    )
    connection = op.get_bind()
    judged = sa.select(submissions.c.id, submissions.c.comparison).where(submissions.c.verdict.is_not(None))
    for submission_id, found in connection.execute(judged).all():
        widest = max((abs(end - found["difference"]) for end in found["interval"] or ()), default=None)
        row = submissions.update().where(submissions.c.id == submission_id)
        connection.execute(row.values(half_width=widest, flagged=bool(found["flags"])))
    op.drop_index("ix_submissions_standing", "submissions")
    columns = ["standing", "dataset_id", "method_id", "verdict", "gain", "protocol", "half_width", "flagged"]
    op.create_index("ix_submissions_standing", "submissions", columns)


def _add_table_keys() -> None:
    """Reads each stored table once, one at a time."""
    op.add_column("datasets", sa.Column("table_key", sa.Text()))
    datasets = sa.table("datasets", sa.column("id"), sa.column("table_key"), sa.column("reading", sa.JSON))
    parts = sa.text("SELECT size, data FROM blobs WHERE dataset_id = :id AND name = 'table' ORDER BY part")
    connection = op.get_bind()
    for dataset_id in connection.scalars(sa.select(datasets.c.id)).all():
        this = datasets.c.id == dataset_id
        features = connection.execute(sa.select(datasets.c.reading).where(this)).scalar_one()["features"]
        packed = connection.execute(parts, {"id": dataset_id})
        with np.load(io.BytesIO(b"".join(pa.decompress(data, size, "zstd") for size, data in packed))) as arrays:
            key = table_key(arrays["X"], np.array([feature["kind"] == "nominal" for feature in features]))
        connection.execute(datasets.update().where(this).values(table_key=key))


def _add_credit() -> None:
    for name in ("description", "source", "licence"):
        op.add_column("datasets", sa.Column(name, sa.Text(), nullable=False, server_default=""))


def _add_sealed_test_sets() -> None:
    op.add_column("datasets", sa.Column("seal", sa.Text()))
    op.add_column("datasets", sa.Column("sealing", sa.JSON(none_as_null=True)))
    op.add_column("datasets", sa.Column("closes_at", sa.DateTime()))
    op.add_column("datasets", sa.Column("attempts_per_day", sa.BigInteger()))
    op.create_index(op.f("ix_datasets_seal"), "datasets", ["seal"])
    op.add_column("submissions", sa.Column("scored_on", sa.Text()))
    op.add_column("submissions", sa.Column("public_score", sa.Double()))
    op.add_column("submissions", sa.Column("held", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "final_results",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("dataset_id", sa.Text(), nullable=False),
        sa.Column("result", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_final_results")),
        sa.ForeignKeyConstraint(["id"], ["submissions.id"], name=op.f("fk_final_results_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["dataset_id"], ["datasets.id"], name=op.f("fk_final_results_dataset_id"), ondelete="CASCADE"
        ),
    )
    op.create_index(op.f("ix_final_results_dataset_id"), "final_results", ["dataset_id"])


def _add_account_upkeep() -> None:
    op.add_column("accounts", sa.Column("deleted", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("tokens", sa.Column("prefix", sa.Text()))
    op.add_column("tokens", sa.Column("last_used_at", sa.DateTime()))


def _add_what_attempts_keep() -> None:
    op.add_column("methods", sa.Column("described_at", sa.DateTime()))
    op.add_column("submissions", sa.Column("description", sa.Text(), nullable=False, server_default=""))
    op.add_column("submissions", sa.Column("links", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("submissions", sa.Column("restored_at", sa.DateTime()))
    for name in ("was_public", "was_superseded"):
        op.add_column("submissions", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    # Each attempt keeps what its page showed.
    op.execute(
        """UPDATE submissions SET
            description = (SELECT description FROM methods WHERE methods.id = submissions.method_id),
            links = (SELECT links FROM methods WHERE methods.id = submissions.method_id)
        WHERE owner_id IS NOT NULL"""
    )
    # Schema 0001 counted hidden attempts, and counted reported scores apart.
    op.execute(
        """UPDATE submissions SET attempts = (
            SELECT count(*) FROM submissions AS other
            WHERE other.dataset_id = submissions.dataset_id AND other.method_id = submissions.method_id
                AND NOT other.hidden)
        WHERE owner_id IS NOT NULL AND dataset_id IS NOT NULL"""
    )
    # Only an administrator can have submitted to another's dataset that was never public.
    op.execute(
        """UPDATE submissions SET was_public = true
        WHERE owner_id <> (SELECT owner_id FROM datasets WHERE datasets.id = submissions.dataset_id)
            AND owner_id IN (SELECT id FROM accounts WHERE NOT admin AND name <> 'local')"""
    )
