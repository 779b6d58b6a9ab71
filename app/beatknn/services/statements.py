"""SQLAlchemy takes about as long to build a query as the database takes to answer it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

Builder = TypeVar("Builder", bound=Callable[..., Any])


def built_once(build: Builder) -> Builder:
    """Keeps the statements that `build` makes of its arguments. What varies most should be a `bindparam`."""
    return cast(Builder, lru_cache(maxsize=256)(build))
