"""Finds every form, button and page in the templates, and which of them the browser tests used.

During a browser test the templates are loaded with a mark on each. With `--every-control`, a run fails unless each
form was sent, each button was pressed, and each page went through `check()`.
"""

import re

import pytest
from jinja2 import BaseLoader
from markupsafe import Markup

from beatknn.web.pages.rendering import templates

PROPERTY = "controls used"

_PLAIN_LOADER = templates.loader
_CONTROL = re.compile(r"<(?:form|button)\b|\bforms\.(?:form|button)(?=\()|{% block main %}(?!{% endblock)")

# Runs in every page. A mark is an attribute `data-at-…` whose value is its place in the template.
RECORDER = """
const marksOf = (element) => [...element.attributes].filter((a) => a.name.startsWith("data-at-")).map((a) => a.value);
addEventListener("submit", ({ target, submitter }) => {
  recordUse([target, submitter].filter(Boolean).flatMap(marksOf));
}, true);
addEventListener("click", ({ target }) => {
  const button = target.closest("button[type=button]");
  if (button) recordUse(marksOf(button));
}, true);
"""
PAGE_MARK = re.compile(r"<!--page at (.*?)-->")


def _place(name, found):
    line = found.string.count("\n", 0, found.start()) + 1
    column = found.start() - found.string.rfind("\n", 0, found.start())
    kind = next(kind for word, kind in (("button", "button"), ("main", "page"), ("form", "form")) if word in found[0])
    return f"{name}:{line}:{column} {kind}"


def _attribute(place):
    return f' data-at-{re.sub(r"[^a-z0-9]", "-", place)}="{place}"'


def marks_in(html):
    return re.findall(r' data-at-[\w-]+="(.*?)"', html)


def marked(macro, place):
    """`macro`, with a mark on the form or button that it draws."""
    tag = f"<{place.rpartition(' ')[2]}"
    return lambda *args, **options: Markup(str(macro(*args, **options)).replace(tag, tag + _attribute(place), 1))


class _MarkingLoader(BaseLoader):
    def get_source(self, environment, name):
        def mark(found):
            place = _place(name, found)
            if found[0].startswith("forms."):
                return f"marked({found[0]}, {place!r})"
            return found[0] + (f"<!--page at {place}-->" if place.endswith("page") else _attribute(place))

        source, path, is_current = _PLAIN_LOADER.get_source(environment, name)
        return _CONTROL.sub(mark, source), path, is_current

    def list_templates(self):
        return _PLAIN_LOADER.list_templates()


MARKING_LOADER = _MarkingLoader()


def all_places():
    return {
        _place(name, found)
        for name in _PLAIN_LOADER.list_templates()
        for found in _CONTROL.finditer(_PLAIN_LOADER.get_source(templates, name)[0])
    }


class EveryControl:
    """A plugin. Tests report what they used as a property, which reaches it from parallel workers too."""

    def __init__(self):
        self.unused = all_places()

    def pytest_runtest_logreport(self, report):
        self.unused -= set(dict(report.user_properties).get(PROPERTY, ()))

    def pytest_sessionfinish(self, session):
        if self.unused:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self.unused:
            terminalreporter.section("in the templates, but used by no browser test", red=True)
            terminalreporter.line("\n".join(sorted(self.unused)))
