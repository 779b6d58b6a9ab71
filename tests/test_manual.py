"""The manual's walks run as they are written, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.browser.web import LiveSite

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PREPARING, ONE_TABLE, PAPER, GATE = (ROOT / "docs/start.md").read_text("utf-8").split("\n## ")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def walk(text, folder, **env):
    """Runs the section's commands in one shell, and returns all that they print."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", "".join(blocks(PREPARING + text, "sh"))],
        cwd=folder,
        env=os.environ | {"PATH": path, "LOKY_MAX_CPU_COUNT": "1"} | env,  # a second worker would only take time
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_one_table_to_a_score(tmp_path):
    printed = walk(ONE_TABLE, tmp_path, BEATKNN_REFERENCE_SECONDS="1")
    for line in blocks(ONE_TABLE, "text")[0].splitlines():
        assert re.search(".*".join(map(re.escape, line.split("…"))), printed), printed
    assert "new values of" in (tmp_path / "visits.html").read_text("utf-8")


def test_a_method_to_a_paper(tmp_path):
    # With this little time the tuned rivals are skipped, which the report must say.
    printed = walk(PAPER, tmp_path, BEATKNN_REFERENCE_SECONDS="1")
    assert "My trees" in printed and "±" in printed and "skipped" in printed
    assert "My trees" in "".join(path.read_text("utf-8") for path in tmp_path.glob("paper/*.tex"))
    assert (tmp_path / "paper/recompute.py").exists()


def test_a_gate_in_ci(tmp_path):
    with closing(LiveSite(f"sqlite:///{tmp_path}/db", auth="open")) as site, site.working():
        # Each seed starts the method again. cli/test_remote.py gates with several, and with the default of three.
        printed = walk(GATE, tmp_path, BEATKNN_URL=site.url, SEEDS="0")
    assert len(re.findall(r'"passed": ?true', printed)) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        file = page.parent / name if name else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(link)
    assert broken == []
