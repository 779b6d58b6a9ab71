"""Release 0.2's schema, a function for each subject.

Columns are changed in place: rebuilding a table on SQLite would delete the rows that refer to it.
"""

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
