"""Messages in words for people.

Errors and notes are written once, for the API, with each option's name in backticks. A page shows the label of that
option's field instead.
"""

import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

from beatknn.web.forms.upload_fields import UPLOAD_FIELDS

LABELS = {field.name: field.label for field in UPLOAD_FIELDS} | {
    "file": "File",
    "method": "Method’s name",
    "score": "Reported score",
    "links": "Links",
    "against": "Compare with",
    "neighbours": "Neighbours",
    "margin": "Margin",
    "methods": "Methods",
    "datasets": "Datasets",
    "suite": "Suite",
}
"""What a page calls each option."""

_VALUES = {field.name: field.choices for field in UPLOAD_FIELDS}

# Messages put users' own text in single quotes: that is matched first, and left as it is.
_QUOTED_OR_MARKED = re.compile(r"((?<!\w)'[^'\n]{0,62}'(?!\w)|`[^`]+`)")

_FAULTS = {
    "missing": "Fill this in.",
    "string_too_short": "Fill this in.",
    "string_too_long": "Use at most {max_length:,} characters.",
    "too_short": "Choose at least {min_length:,}.",
    "too_long": "Give at most {max_length:,}.",
    "greater_than": "Give a number above {gt:,}.",
    "greater_than_equal": "Give {ge:,} or more.",
    "less_than": "Give a number below {lt:,}.",
    "less_than_equal": "Give {le:,} or less.",
    "int_parsing": "Give a whole number, in digits alone.",
    "float_parsing": "Give a number, such as 0.95.",
    "finite_number": "Give a number, such as 0.95.",
    "literal_error": "Choose one of those offered.",
    "datetime_parsing": "Give a date and a time, such as 2030-01-31 17:00.",
    "datetime_from_date_parsing": "Give a date and a time, such as 2030-01-31 17:00.",
    "string_pattern_mismatch": "Leave out tabs and other characters that cannot be seen.",
    "value_error": "{error}",
}
_PATTERNS = {
    "^https?://": "Give web addresses, such as github.com/me/code, with spaces between.",
    "^[A-Za-z0-9]": "Use the letters A to Z and digits, with spaces, dots, hyphens or underscores between them.",
}
"""How each stricter pattern of the schemas begins, and what it asks for."""


def explain_fault(fault: Mapping[str, Any]) -> str:
    """One of pydantic's findings, as a sentence to stand beside its field."""
    limits = fault.get("ctx", {})
    for beginning, sentence in _PATTERNS.items():
        if limits.get("pattern", "").startswith(beginning):
            return sentence
    sentence = _FAULTS.get(fault["type"], "This value cannot be used.").format(**limits)
    return sentence[:1].upper() + sentence[1:].removesuffix(".") + "."


def label_of(option: str) -> str:
    return LABELS.get(option) or option.replace("_", " ").capitalize()


def _is_marked(part: str) -> bool:
    return len(part) > 2 and part[0] == part[-1] == "`"


def options_named(message: str) -> list[str]:
    """The names in backticks, in order, each once."""
    marked = filter(_is_marked, _QUOTED_OR_MARKED.findall(message))
    return list(dict.fromkeys(part[1:-1].partition("=")[0] for part in marked))


def _for_people(marked: str) -> Markup:
    option, _, value = marked.partition("=")
    if option not in LABELS:
        return Markup("<code>{}</code>").format(marked)
    label = f"{LABELS[option]}: {_VALUES.get(option, {}).get(value, value)}" if value else LABELS[option]
    return escape(f"“{label}”")


def in_words(message: str) -> Markup:
    """Escapes a message, and gives each option its label. Anything else in backticks is set as code."""
    parts = _QUOTED_OR_MARKED.split(message)
    return Markup().join(_for_people(part[1:-1]) if _is_marked(part) else part for part in parts)
