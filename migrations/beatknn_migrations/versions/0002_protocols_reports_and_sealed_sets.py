"""Protocols as columns, reports, sealed test sets, and accounts that need no shell.

Columns are only added: rebuilding a table on SQLite would delete the rows that refer to it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_protocols()
    _add_worker_reports()


def _add_protocols() -> None:
    """Schema 0001 knew protocol 1 alone, and kept no checksum of the file by itself."""
    op.add_column("datasets", sa.Column("protocol", sa.BigInteger(), nullable=False, server_default="1"))
    op.add_column("datasets", sa.Column("sha256", sa.Text()))
    op.add_column("runs", sa.Column("protocol", sa.BigInteger(), nullable=False, server_default="1"))
    op.add_column("submissions", sa.Column("protocol", sa.BigInteger()))
    op.execute("UPDATE submissions SET protocol = 1 WHERE evaluation IS NOT NULL")


def _add_worker_reports() -> None:
    op.create_table(
        "worker_reports",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("ready", sa.BigInteger(), nullable=False),
        sa.Column("starting", sa.BigInteger(), nullable=False),
        sa.Column("valid_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_worker_reports")),
    )
