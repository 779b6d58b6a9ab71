"""Installed outside the checkout, from a wheel and from a git URL, it runs the main job."""

import ast
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import httpx
import pytest

from beatknn.client import Client
from tests.servers import Serve
from tests.site import blobs_csv

ROOT = Path(__file__).parents[2]
SOURCES = ("app", "workers", "migrations")


def run(*command, **options):
    return subprocess.run([str(part) for part in command], check=True, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree, committed as git would take it."""
    folder = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for step in (("init", "-q"), ("add", "."), ("commit", "-qm", "Test")):
        run("git", *identity, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """An environment that borrows this one's libraries, but not its link to the checkout."""
    folder = tmp_path_factory.mktemp("home")
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def test_a_wheel_and_a_git_url_install_the_same_copy_which_runs_the_main_job(repository, home, tmp_path):
    def installed_from(source):
        run(home / "bin/python", "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--force-reinstall", source)
        files = [home / "bin/beatknn", *home.glob("lib/*/site-packages/beatknn*/**/*")]
        origins = ("direct_url.json", "RECORD")  # they say where it came from
        return {file: file.read_bytes() for file in files if file.is_file() and file.name not in origins}

    run(sys.executable, "-m", "build", "--wheel", "--installer", "uv", "--outdir", tmp_path, repository)
    from_wheel = installed_from(next(tmp_path.glob("*.whl")))
    assert any(file.match("beatknn/*.py") for file in from_wheel)
    assert installed_from(f"git+{repository.as_uri()}") == from_wheel
    (tmp_path / "app.py").write_text("raise SystemExit('a file of the user was imported')")

    with Serve(tmp_path, "--workers", 1, program=[home / "bin/beatknn"], reference_seconds=0) as serve:
        with Client(serve.url) as client:
            dataset = client.upload(blobs_csv(gap=30), name="far apart", folds=3)
            assert client.run(dataset["baseline"]["id"])["result"]["score"] == 1
        page = httpx.get(serve.url + dataset["links"]["page"]).raise_for_status().text
        assert "far apart" in page
        assets = re.findall(r'"(/static/[^"]+)"', page)
        assert {httpx.get(serve.url + asset).status_code for asset in assets} == {200}


def test_every_library_that_the_source_imports_is_declared_and_locked():
    def names(requirements):
        return {re.split(r"[^\w.-]", line)[0].lower().replace("_", "-") for line in requirements}

    modules = set()
    for path in (path for folder in SOURCES for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    libraries = {module for module in modules - sys.stdlib_module_names if not module.startswith("beatknn")}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared, optional = names(project["dependencies"]), names(extras["openml"] + extras["boosting"])
    providers = packages_distributions()
    assert {module for module in libraries if not names(providers[module]) & (declared | optional)} == set()
    assert declared <= names((ROOT / "requirements.txt").read_text().splitlines())
