from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from beatknn.charts.canvas import label, new_figure, render

AWKWARD = "_cost $x^{ in $ -- <b>\x00 价格"


def chart(format):
    figure = new_figure(3, 2)
    axes = figure.subplots()
    axes.plot([1, 2], [3, 4], marker="o", label=label(AWKWARD))
    axes.set_title(label(AWKWARD))
    assert len(axes.legend().get_texts()) == 1
    return render(figure, format)


@pytest.mark.parametrize(("format", "magic"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_a_chart_has_the_same_bytes_on_any_thread(format, magic):
    with ThreadPoolExecutor(3) as pool:
        (content,) = set(pool.map(chart, [format] * 3))
    assert content.startswith(magic)


def test_users_text_leaves_the_svg_well_formed():
    assert ElementTree.fromstring(chart("svg")).tag.endswith("svg")


def test_a_long_label_is_cut():
    assert label("a\nvery long name", longest=8) == "a very …"
