"""Release 0.2's schema, a function for each subject.

Columns are changed in place: rebuilding a table on SQLite would delete the rows that refer to it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_times()


def _add_times() -> None:
    op.add_column("submissions", sa.Column("fit_seconds", sa.Double()))
    op.add_column("submissions", sa.Column("predict_seconds", sa.Double()))
