"""Opens the service that the flags and the environment describe."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from pydantic import ValidationError

from beatknn.errors import InputError, UnavailableError
from beatknn.services.context import Service
from beatknn.settings import Settings
from beatknn.store.database import DATABASE_AWAY


def load_settings(**flags: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = (f"BEATKNN_{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
        raise InputError(" ".join(faults)) from None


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
