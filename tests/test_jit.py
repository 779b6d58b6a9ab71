"""The cache of compiled kernels, on a small package that has only `jit.py` and one kernel."""

import os
import shutil
import subprocess
import sys

import pytest

from beatknn import jit

KERNEL = """
from beatknn.jit import kernel
from beatknn.near import (
    FACTOR,
)

@kernel()
def scale(x):
    return FACTOR * x

print(scale(2), "loaded" if scale.stats.cache_hits else "compiled")
"""


@pytest.fixture
def run(tmp_path):
    package = tmp_path / "beatknn"
    package.mkdir()
    shutil.copy(jit.__file__, package)
    (package / "__init__.py").touch()
    (package / "kernels.py").write_text(KERNEL)
    (package / "near.py").write_text("from beatknn import far\n\nFACTOR = far.FACTOR\n")

    def with_factor(factor, cache):
        (package / "far.py").write_text(f"FACTOR = {factor}\n")
        env = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        command = [sys.executable, "-B", "-c", "import beatknn.kernels"]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip()

    return with_factor


def test_a_kernel_is_compiled_again_when_a_file_that_it_depends_on_changes(run, tmp_path):
    answers = [run(factor, tmp_path / "cache") for factor in (3, 3, 5)]
    assert answers == ["6 compiled", "6 loaded", "10 compiled"]


def test_a_kernel_runs_where_no_cache_can_be_written(run, tmp_path):
    (tmp_path / "a file").touch()
    assert run(3, tmp_path / "a file" / "cache") == "6 compiled"
