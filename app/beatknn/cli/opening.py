"""Opens the service that the flags and the environment describe."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from beatknn.errors import UnavailableError
from beatknn.services.context import Service
from beatknn.settings import Settings
from beatknn.store.database import DATABASE_AWAY


@contextmanager
def opened(settings: Settings, *, isolate: bool = False) -> Iterator[Service]:
    """With its database migrated."""
    from beatknn.store.migrate import migrate  # Alembic is slow to import, and local commands do without it

    with closing(Service(settings, isolate=isolate)) as service:
        try:
            migrate(service.db)
            yield service
        except DATABASE_AWAY as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise UnavailableError(f"Cannot use the database: {cause}") from None
