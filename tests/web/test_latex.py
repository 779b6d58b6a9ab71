"""Every LaTeX export compiles with pdflatex, and stays inside the page of one- and two-column classes."""

import re
import shutil
import subprocess
from contextlib import closing

import pytest

from beatknn.web.exports import tables
from tests.site import Site, ok
from tests.studies import enter, noisy_predictions, unpack_archive, upload_tables

pytestmark = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")

NAMES = [
    r"[*]\input{/no/such} $x^2$ 100% #1 a_b & ~ <|> }{ }",
    "W" * 120,
    "随机森林" * 30,
    "Метод ближайших соседей",
    "हिन्दी مرحبا ไทย 😀",
    "Kővári–Sánchez β-VAE ąę đ ß ×2",
    'a--b ?` !` "q" ^^5c @misc{',
    "a method with a long and quite ordinary name, as people give to one of their ablations, with no tuning",
]


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def typeset(folder, name):
    """The PDF's text."""
    run(folder, "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name)
    log = (folder / f"{name}.log").read_text(errors="replace")
    assert re.findall(r"(?:Overfull|Float too large|Missing character|multiply defined).*\n.*", log) == []
    return run(folder, "pdftotext", "-layout", f"{name}.pdf", "-")


def article(folder, body, options=""):
    (folder / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    return typeset(folder, "paper")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    with closing(Site(f"sqlite:///{tmp_path_factory.mktemp('latex')}/db")) as site:
        api = site.api
        ids = [upload_tables(api, 1, seed, name=NAMES[seed], source=NAMES[6], licence=NAMES[0])[0] for seed in range(2)]
        numbers = upload_tables(api, 1, 2, labels=None, name=NAMES[2])[0]
        site.work()
        for wrong, name in enumerate(NAMES):
            fields = {"commit": "c", "fit_seconds": 10.0**wrong, "description": NAMES[wrong - 1]}
            entries = [enter(api, one, name, 4 * wrong + seed, seed=seed, **fields) for one in ids for seed in (0, 1)]
            ok(api.send_predictions(numbers, name, noisy_predictions(api, numbers, 10.0 ** (wrong - 3)), **fields))
        report = ok(api.post("reports", json={"datasets": [*ids, numbers], "methods": NAMES, "title": NAMES[0]}))
        yield api, [*ids, numbers], entries[0], report


@pytest.mark.parametrize("options", ["", "twocolumn", "12pt", "twocolumn,11pt"])
def test_the_tables_fit_with_booktabs_alone_and_have_labels(hostile, tmp_path, options):
    api, ids, entry, report = hostile
    replies = [
        api.page("/leaderboard.tex"),
        api.page("/complexity.tex", params={"method": NAMES[1], "measure": "lorena2019.T2"}),
        api.page(f"{entry['links']['page']}/folds.tex"),
        *(api.page(f"/datasets/{dataset_id}/leaderboard.tex") for dataset_id in ids),
        *(api.page(report["links"][name]) for name in ("table", "pairs", "methods")),
        *(api.page(f"{report['links']['page']}/{name}.tex") for name in ("times", "datasets")),
    ]
    assert {reply.status_code for reply in replies} == {200}
    text = article(tmp_path, "\\clearpage\n".join(reply.text for reply in replies), options)
    assert all(reply.text.count(r"\begin{table") == reply.text.count(r"\label{tab:") for reply in replies)
    assert "Metod" in text and "100% #1" in text


def test_a_reports_archive_compiles_and_so_does_its_citation(hostile, tmp_path):
    api, _, _, report = hostile
    text = typeset(unpack_archive(api, report, tmp_path), "report")
    assert all(f"{100 * score:.2f}%" in text for score in report["scores"][0])
    article(tmp_path, r"Cited. \nocite{*}\bibliographystyle{plain}\bibliography{citation}")
    run(tmp_path, "bibtex", "paper")
    assert report["id"] in re.sub(r"\s", "", typeset(tmp_path, "paper"))


def test_a_table_of_many_columns_and_rows_is_split_and_loses_no_cell(tmp_path):
    names = tables.LatexColumn("Dataset", [f"{NAMES[row % 8]} {row}" for row in range(70)], is_text=True, is_key=True)
    columns = [
        tables.LatexColumn(NAMES[column % 8], [tables.Bold(f"▲{column}.{row:03}%") for row in range(70)])
        for column in range(25)
    ]
    cells = re.findall(
        r"\d+\.\d{3}%",
        article(tmp_path, tables.table(" ".join(NAMES[:2]), [names, *columns], "wide", notes="Tuned. " * 340)),
    )
    assert len(cells) == len(set(cells)) == 25 * 70


@pytest.mark.parametrize(
    ("cell", "methods", "parts"), [("▲97.30%", 7, 1), ("0.092 / 0.00075", 6, 1), ("▲97.30%", 10, 2)]
)
def test_an_ordinary_study_is_one_table_and_a_larger_one_is_split_evenly(tmp_path, cell, methods, parts):
    columns = [tables.LatexColumn("Dataset", ["breast-cancer-wisconsin"], is_text=True, is_key=True)]
    columns += [tables.LatexColumn("Ours", [tables.Bold("88.89% ± 3.47")])]
    columns += [tables.LatexColumn("Tuned gradient boosting", [tables.Bold(cell)])] * (methods - 1)
    written = tables.table("Scores.", columns, "study")
    assert re.findall(r"\{@\{\}l(r+)@", written) == ["r" * (methods // parts)] * parts
    assert "wisconsin" in article(tmp_path, written)


def test_a_narrow_table_takes_one_column_of_two(tmp_path):
    columns = [tables.LatexColumn("Dataset", ["breast cancer"], is_text=True, is_key=True)]
    columns += [tables.LatexColumn(name, [tables.Bold("▲97.30%")]) for name in ("Ours", "Random forest", "Tuned k-NN")]
    written = tables.table("Accuracy.", columns, "narrow", notes="Ours: not tuned.")
    assert r"\begin{table}" in written and "not tuned" in article(tmp_path, written, "twocolumn")
