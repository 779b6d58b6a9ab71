"""A paper's study from one command, up to a compiled PDF: three LightGBM variants on ten small datasets.

It prints how many verdicts decide, that is, are not `inconclusive`. The report is recomputed by its own script, and set
with pdflatex.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from lightgbm import LGBMClassifier

from benchmarks.common import parser_for, real_file, row, table

DATASETS = "appendicitis iris wine sonar glass ionosphere vote wbc_683 credit_a pima"
VERDICTS = ("better", "worse", "equivalent", "inconclusive")

plain = partial(LGBMClassifier, n_jobs=1, verbose=-1)
shallow = partial(plain, num_leaves=4, learning_rate=0.05)
extra_trees = partial(plain, extra_trees=True, min_child_samples=5)
METHODS = {"LightGBM": "plain", "Shallow LightGBM": "shallow", "Extra-trees LightGBM": "extra_trees"}


def study(files, folder, more):
    methods = [f"--method={name}=benchmarks.study:{function}" for name, function in METHODS.items()]
    command = [sys.executable, "-m", "beatknn", "study", *files, *methods, "--seeds=3", "--output", folder, "--json"]
    report = json.loads(subprocess.check_output([*command, *more]))
    for check in ([sys.executable, "recompute.py"], ["pdflatex", "-interaction=nonstopmode", "report"]):
        subprocess.run(check, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return report


if __name__ == "__main__":
    parser = parser_for(__doc__ + " Other arguments, such as --metric, go to the command.")
    parser.add_argument("--sets", nargs="+", default=DATASETS.split(), help="The datasets' names.")
    parser.add_argument("--output", type=Path, help="Where the report goes. Default: a new temporary folder.")
    arguments, more = parser.parse_known_args()
    output = arguments.output or Path(tempfile.mkdtemp(prefix="study-"))
    report = study([real_file(arguments.data, name) for name in arguments.sets], output, more)
    table("LightGBM against", *VERDICTS, "Share that decide", "On these datasets", "On datasets like these")
    for pair in report["pairs"]:
        counts = Counter(test["verdict"] for test in pair["by_dataset"] if test)
        deciding = f"{1 - counts['inconclusive'] / counts.total():.0%}"
        across = pair["on_these_datasets"]["verdict"], pair["verdict"]
        row(pair["b"], *(counts[verdict] for verdict in VERDICTS), deciding, *across)
    print(f"\nThe PDF is {output}/report.pdf")
