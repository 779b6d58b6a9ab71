"""A dataset's page as one file that needs no server."""

from base64 import b64encode
from dataclasses import dataclass

from markupsafe import Markup

from beatknn.charts.canvas import render
from beatknn.charts.dark import darken
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.web.exports import drawings
from beatknn.web.pages.dataset_view import dataset_context
from beatknn.web.pages.rendering import STATIC, STYLES, templates


@dataclass(frozen=True)
class _Report:
    service: Service
    viewer: Viewer

    @property
    def styles(self) -> Markup:
        return Markup("".join((STATIC / name).read_text(encoding="utf-8") for name in STYLES))

    def chart(self, path: str) -> list[str]:
        """The chart at this address as data URIs: light, then dark."""
        _, subjects, subject_id, _, name = path.split("/")
        svg = render(drawings.OF_A_SUBJECT[subjects][name](self.service, self.viewer, subject_id)())
        return [f"data:image/svg+xml;base64,{b64encode(content).decode()}" for content in (svg, darken(svg))]


def dataset_report(service: Service, viewer: Viewer, dataset_id: str) -> str:
    context = dataset_context(service, viewer, dataset_id)
    return templates.get_template("dataset/page.html").render(context, report=_Report(service, viewer))
