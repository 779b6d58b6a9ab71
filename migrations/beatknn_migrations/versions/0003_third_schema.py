"""Release 0.2's schema, a function for each subject.

Columns are changed in place: rebuilding a table on SQLite would delete the rows that refer to it.
"""

import sqlalchemy as sa
from alembic import op

from beatknn.store.tables import search_key

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_times()
    _give_method_names_to_accounts()
    _add_entrants()
    _search_without_accents()


def _add_times() -> None:
    op.add_column("submissions", sa.Column("fit_seconds", sa.Double()))
    op.add_column("submissions", sa.Column("predict_seconds", sa.Double()))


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
