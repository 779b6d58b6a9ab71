"""Brings a database to the current schema."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import func, select

from beatknn.errors import ConflictError
from beatknn.store.database import Database

_ADVISORY_LOCK = 0x626B6E6E


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "beatknn_migrations:.")
    return config


def migrate(database: Database) -> None:
    """Safe to call from several processes at once: one migrates while the others wait."""
    config = alembic_config()
    with database.engine.begin() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise ConflictError(f"A newer beatknn wrote this database; upgrade to open it. ({error})") from None


def is_current(database: Database) -> bool:
    with database.read_engine.connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    return revision == ScriptDirectory.from_config(alembic_config()).get_current_head()
