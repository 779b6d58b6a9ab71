"""This checkout's speed as a ratio to an earlier release's, which is installed in an environment of its own.

git worktree add ../release aad6b52 && python -m venv ../release/.venv && ../release/.venv/bin/pip install ../release
python -m benchmarks.against_release ../release/.venv/bin/python

For a fair start-up time, both sides need byte-compiled modules and the same packages: some libraries import whatever
else they find installed. So give `--ours` an environment without the development tools.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import parser_for, real_file, row, seconds, table, warm_service
from benchmarks.speed import FOLDS_TIMED, POWERS, our_seconds, stored
from tests.servers import environment


def compare(name, release, ours):
    row(name, f"{release:.2f} s", f"{ours:.2f} s", f"{release / ours:.2f}×")
    return release / ours


def grid(python, our_python, data):
    """The speed benchmark's grid, through each one's running service."""
    with (
        warm_service(program=(python, "-m", "beatknn")) as (release, _),
        warm_service(program=(our_python, "-m", "beatknn")) as (ours, _),
    ):
        ratios = []
        for name in FOLDS_TIMED:
            sides = [(each, stored(each, real_file(data, name))[0]) for each in (release, ours)]
            # In turns, so that a change in the machine's speed meets both.
            pairs = [[our_seconds(*side, POWERS, times=1) for side in sides] for _ in range(5)]
            ratios.append(compare(f"The grid on {name}", *np.median(pairs, axis=0)))
    row("The grid, geometric mean", "", "", f"{np.exp(np.log(ratios).mean()):.2f}×")


def command(python, our_python, data):
    def tune(interpreter, cache, *flags):
        arguments = [interpreter, "-m", "beatknn", "tune", real_file(data, "iris"), *flags]
        env = environment() | {"NUMBA_CACHE_DIR": cache}
        return seconds(subprocess.run, arguments, env=env, check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        compare("`beatknn tune iris.csv`, nothing compiled, protocol 2", tune(python, old), tune(our_python, new))
        pairs = [(tune(python, old), tune(our_python, new, "--protocol", "1")) for _ in range(10)]
        # The first pair compiles what only protocol 1 needs.
        compare("the same, compiled, protocol 1", *np.median(pairs[1:], axis=0))


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("python", type=Path, help="The interpreter that has the release installed.")
    parser.add_argument("--ours", type=Path, default=Path(sys.executable), help="The same for this checkout.")
    parser.add_argument("--only", choices=["grid", "command"])
    arguments = parser.parse_args()
    table("Work", "The release", "Now", "Times as fast")
    for part in (grid, command):
        if arguments.only in (None, part.__name__):
            part(arguments.python.absolute(), arguments.ours.absolute(), arguments.data.absolute())
