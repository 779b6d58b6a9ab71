"""Dataclasses as named arrays and back, so that a model is stored without pickle."""

from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from beatknn.staged import Arrays

Stored = TypeVar("Stored")


def to_arrays(value: Any, name: str = "model") -> Arrays:
    """`value` is an array, a number, a string, or a dataclass or a list of such values. None is left out."""
    if value is None:
        return {}
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, list):
        parts = {"length": len(value), **{str(index): each for index, each in enumerate(value)}}
    else:
        return {name: np.asarray(value)}
    return {key: array for part, each in parts.items() for key, array in to_arrays(each, f"{name}.{part}").items()}


def from_arrays(kind: type[Stored], arrays: Arrays, name: str = "model") -> Stored:
    """A field that the arrays lack gets its default, so that what an earlier release stored can be read."""
    names = {key[:at] for key in arrays for at, letter in enumerate(f"{key}.") if letter == "."}

    def read(kind: Any, name: str) -> Any:
        if isinstance(kind, UnionType):
            return read(get_args(kind)[0], name)
        if isinstance(kind, type) and is_dataclass(kind):
            given = (field for field in fields(kind) if f"{name}.{field.name}" in names)
            return kind(**{field.name: read(field.type, f"{name}.{field.name}") for field in given})
        if get_origin(kind) is list:
            return [read(get_args(kind)[0], f"{name}.{index}") for index in range(int(arrays[f"{name}.length"]))]
        return arrays[name].item() if arrays[name].ndim == 0 else np.array(arrays[name], order="C")

    stored: Stored = read(kind, name)
    return stored
