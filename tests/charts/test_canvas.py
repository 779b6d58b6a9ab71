import warnings
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from matplotlib.font_manager import get_font_names

from beatknn.charts import comparison
from beatknn.charts.canvas import label, labels, new_figure, render

SCRIPTS = ["梯度提升树", "ランダムフォレスト", "निकटतम पड़ोसी"]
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


def test_a_long_label_loses_its_middle():
    assert label("a\nvery long name v2", longest=9) == "a ver… v2"
    assert label("梯度提升树的很长的名字", longest=9) == "梯度…字"


def test_long_names_stay_distinct():
    names = [f"LightGBM with a very long name, {leaves} leaves, and a very long ending" for leaves in (31, 63, 127)]
    names += [f"{'x' * 40}{first}{'x' * 40}{second}{'x' * 40}" for first in "ab" for second in "ab"]
    shown = labels(names)
    assert len(set(shown)) == len(names)
    assert [leaves in text for leaves, text in zip(("31", "63", "127"), shown, strict=False)] == [True] * 3
    assert max(map(len, shown)) <= 36


def board_chart(names):
    return comparison.intervals([comparison.DrawnDifference(name, 0.01, (0, 0.02), None) for name in names], "accuracy")


def test_long_names_push_no_text_out_of_the_file():
    figure = board_chart(["W" * 80])
    width = float(ElementTree.fromstring(render(figure)).get("width").removesuffix("pt"))
    assert width >= 72 * figure.get_tightbbox().width > 72 * figure.get_figwidth()


def test_an_svg_leaves_other_scripts_to_the_readers_fonts():
    assert set(SCRIPTS) <= set(ElementTree.fromstring(render(board_chart(SCRIPTS))).itertext())


def test_a_pdf_draws_other_scripts_with_the_installed_fonts():
    if not {"WenQuanYi Micro Hei", "Lohit Devanagari"} <= set(get_font_names()):
        pytest.skip("fonts-wqy-microhei and fonts-lohit-deva are not installed, or not yet in matplotlib's cache")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        pdf = render(board_chart(SCRIPTS), "pdf")
    assert (b"WenQuanYi" in pdf, b"Lohit" in pdf, b"LastResort" in pdf) == (True, True, False)
