"""A form as it was filled in, and its values as a request's model takes them."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, TypeVar, get_args, get_origin

from fastapi import UploadFile
from pydantic import BaseModel
from starlette.datastructures import ImmutableMultiDict

from beatknn.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

SHOWN_PREFIX = "was."
"""Begins the name of a hidden field that holds a stored value as the page showed it."""

_NUMBER = re.compile(r"(?P<digits>[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?)\s*(?P<percent>%)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def typed_number(name: str, text: str) -> str:
    """`95.3%` and `0,953` as `0.953`. Any other text is left for the model to refuse."""
    text = text.strip().replace("−", "-")
    if _MAYBE_THOUSANDS.fullmatch(text):
        whole, decimal = text.replace(",", ""), text.replace(",", ".")
        raise InputError(f"{text} can be read in two ways. Write {whole} or {decimal}.", field=name)
    if not (number := _NUMBER.fullmatch(text)):
        return text
    return str(Decimal(number["digits"].replace(",", ".")).scaleb(-2 if number["percent"] else 0))


def _admits(annotation: Any, kind: type) -> bool:
    """Whether the annotation is this type, or a union that has it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list or annotation is kind:
        return kind in (origin, annotation)
    return any(_admits(argument, kind) for argument in (arguments[:1] if origin is Annotated else arguments))


@dataclass(frozen=True)
class Typed:
    """A form as it was filled in."""

    fields: ImmutableMultiDict[str, Any]

    def all(self, name: str) -> list[str]:
        """The values under this name, without those of boxes left empty."""
        return [value for value in self.fields.getlist(name) if isinstance(value, str) and value]

    def __getitem__(self, name: str) -> str:
        """Several values are joined with commas, as the API takes them."""
        return ",".join(self.all(name)).replace("\r\n", "\n")

    def attached(self, name: str) -> UploadFile | None:
        """The file chosen in this field, if any."""
        sent: Any = self.fields.get(name)
        return sent if getattr(sent, "filename", None) else None

    @property
    def file(self) -> UploadFile | None:
        return self.attached("file")

    def is_changed(self, name: str) -> bool:
        """Whether the field differs from the stored value that it showed. One that showed none is changed if sent."""
        shown = SHOWN_PREFIX + name
        return self[name] != self[shown] if shown in self.fields else name in self.fields

    def parse(self, model: type[Model], **instead: Any) -> Model:
        """The fields that were filled in. The others keep the model's defaults."""
        filled = [name for name in model.model_fields if self[name] and name not in instead]
        return model.model_validate({name: self._value(model, name) for name in filled} | instead)

    def changes(self, model: type[Model]) -> Model:
        """Only the fields that the person changed, so that an old tab cannot undo what was done since."""
        changed = filter(self.is_changed, model.model_fields)
        return model.model_validate({name: self._value(model, name) for name in changed})

    def _value(self, model: type[BaseModel], name: str) -> Any:
        annotation, text = model.model_fields[name].annotation, self[name]
        if _admits(annotation, list):
            return self.all(name)
        if _admits(annotation, str):
            return text
        if not text:
            return False if _admits(annotation, bool) else None
        return typed_number(name, text) if _admits(annotation, float) else text.strip()
