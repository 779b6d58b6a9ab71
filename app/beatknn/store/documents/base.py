"""What all stored documents share, and the column type that holds one."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from sqlalchemy import JSON, Dialect, TypeDecorator

Interval = tuple[float, float]


class Part(BaseModel):
    """A piece of a document. It can be validated from a dataclass that has the same fields."""

    model_config = ConfigDict(frozen=True, from_attributes=True)


class Document(Part):
    """All that one JSON column holds."""

    format: Literal[1] = 1


class DocumentColumn(TypeDecorator[Document]):
    """JSON in the database, and an instance of `model` in Python."""

    impl = JSON
    cache_ok = True

    def __init__(self, model: type[Document]) -> None:
        super().__init__(none_as_null=True)
        self.model = model

    def process_bind_param(self, value: Document | None, dialect: Dialect) -> dict[str, Any] | None:
        return None if value is None else value.model_dump(mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Document | None:
        return None if value is None else self.model.model_validate(value)
