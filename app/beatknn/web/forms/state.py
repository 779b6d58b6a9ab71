"""What the controls of templates/forms.html show while one page is drawn."""

import re
from collections import Counter
from urllib.parse import urlsplit

from beatknn.web.forms import wording
from beatknn.web.forms.refusals import WHOLE_FORM, SentForm
from beatknn.web.forms.values import SHOWN_PREFIX, Typed


class FormState:
    """Follows which form is being drawn, and hands out each error once, so that none is lost or shown twice."""

    def __init__(self, path: str, query: Typed, sent: SentForm | None) -> None:
        self._path, self._query, self._sent = path, query, sent
        self._unshown = dict(sent.errors) if sent else {}
        self._uses = Counter[str]()
        self._typed: Typed | None = None
        self._was_sent = False
        self.form_id = ""

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}-{self._uses[name]}"

    def open(self, action: str, method: str, form_id: str = "") -> str:
        """Begins a form, and returns its id."""
        path, sent = urlsplit(action).path or self._path, self._sent
        self.form_id = self._unique(form_id or "form" + re.sub(r"\W+", "-", path))
        self._was_sent = bool(sent and sent.action == path and sent.typed["_form"] in ("", self.form_id))
        if sent and self._was_sent:
            self._typed = sent.typed
        else:
            self._typed = self._query if method == "get" and path == self._path and self._query.fields else None
        return self.form_id

    def close(self) -> list[str]:
        """Ends a form, and returns those of its errors that no field has shown."""
        errors = self.unshown() if self._was_sent else []
        self._typed, self._was_sent, self.form_id = None, False, ""
        return errors

    def control_id(self, name: str) -> str:
        return self._unique(f"{self.form_id or 'field'}-{name}")

    def _keeps(self, name: str) -> Typed | None:
        """What was typed, unless this control showed a stored value and was left alone: that may have changed."""
        typed = self._typed
        return None if typed and SHOWN_PREFIX + name in typed.fields and not typed.is_changed(name) else typed

    def value(self, name: str, otherwise: object) -> str:
        typed = self._keeps(name)
        if typed and name in typed.fields:
            return typed[name]
        return as_sent(otherwise)

    def is_ticked(self, name: str, value: str, otherwise: bool) -> bool:
        typed = self._keeps(name)
        return value in typed.all(name) if typed else otherwise

    def error(self, name: str) -> str | None:
        return self._unshown.pop(name, None) if self._was_sent else None

    def unshown(self) -> list[str]:
        errors, self._unshown = self._unshown, {}
        return with_labels(errors)


def as_sent(value: object) -> str:
    """A value as a form holds it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def with_labels(errors: dict[str, str]) -> list[str]:
    """Errors that stand away from their fields. One that does not name its field is headed by the field's label."""
    return [
        text if name == WHOLE_FORM or name in wording.options_named(text) else f"{wording.label_of(name)}: {text}"
        for name, text in errors.items()
    ]
