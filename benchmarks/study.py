"""A paper's study, through the running service up to a compiled PDF: three LightGBM variants on ten small datasets.

It prints how many of the verdicts against tuned k-NN are inconclusive, by accuracy and by Brier score, under each
protocol. Each report's archive is unpacked, recomputed by its own script, and set with pdflatex.
"""

import io
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from lightgbm import LGBMClassifier

from beatknn.client import Client
from beatknn.knn.protocols import PROTOCOLS
from benchmarks.common import parser_for, real_file, row, table
from tests.servers import Serve

DATASETS = "appendicitis iris wine sonar glass ionosphere vote wbc_683 credit_a pima"
VARIANTS = {
    "LightGBM": {},
    "Shallow LightGBM": {"num_leaves": 4, "learning_rate": 0.05},
    "Extra-trees LightGBM": {"extra_trees": True, "min_child_samples": 5},
}
VERDICTS = ("better", "worse", "equivalent", "inconclusive")


def typeset(client, report, folder):
    zipfile.ZipFile(io.BytesIO(client.report_archive(report["id"]))).extractall(folder)
    for command in ([sys.executable, "recompute.py"], ["pdflatex", "-interaction=nonstopmode", "report"]):
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def study(client, files, protocol, output):
    suite = f"small-sets-p{protocol}"
    client.add_to_suite(suite, [client.upload(file, protocol=protocol, references=False)["id"] for file in files])
    for name, parameters in VARIANTS.items():
        model = LGBMClassifier(**parameters, random_state=0, n_jobs=1, verbose=-1)
        client.evaluate(model, suite=suite, method=name, timeout=0)
    for metric in ("accuracy", "brier"):
        report = client.report(list(VARIANTS), suite=suite, metric=metric)
        typeset(client, report, output / f"protocol-{protocol}-{metric}")
        pairs = [pair for pair in report["pairs"] if pair["b"] == report["methods"][-1]]
        counts = Counter(test["verdict"] for pair in pairs for test in pair["by_dataset"])
        row(
            protocol,
            metric,
            *(counts[verdict] for verdict in VERDICTS),
            f"{counts['inconclusive'] / counts.total():.0%}",
            ", ".join(pair["on_these_datasets"]["verdict"] for pair in pairs),
            ", ".join(pair["verdict"] for pair in pairs),
        )


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="+", default=DATASETS.split(), help="The datasets' names.")
    parser.add_argument("--output", type=Path, help="Where the archives and PDFs go. Default: a new temporary folder.")
    arguments = parser.parse_args()
    output = arguments.output or Path(tempfile.mkdtemp(prefix="study-"))
    files = [real_file(arguments.data, name) for name in arguments.sets]
    with tempfile.TemporaryDirectory() as folder, Serve(folder) as serve, Client(serve.url) as client:
        table("Protocol", "Metric", *VERDICTS, "Share inconclusive", "On these datasets", "On datasets like these")
        for protocol in PROTOCOLS:
            study(client, files, protocol, output)
    print(f"\nThe PDFs are {output}/*/report.pdf")
