"""Runs the main job against the installed package, on any system: serve, upload, tune, submit, and read the pages.

It needs no test tools, so it also checks the lowest declared versions. `python .ci/main_job.py URL` uses a service
that is running already, with the token in BEATKNN_TOKEN.
"""

import html
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import httpx
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LogisticRegression, Ridge

from beatknn.client import Client

PATIENCE_SECONDS = 900
BEATKNN = (sys.executable, "-m", "beatknn")


@contextmanager
def service():
    """The URL of a service with accounts, a token for it, and a test of whether it still runs."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith("BEATKNN_")}
        env |= {"BEATKNN_DATA_DIR": folder, "BEATKNN_AUTH": "token", "BEATKNN_PORT": str(port)}
        token = subprocess.check_output([*BEATKNN, "token", "create", "alice"], env=env, text=True).strip()
        with subprocess.Popen([*BEATKNN, "serve", "--workers", "1"], env=env) as server:
            try:
                yield f"http://127.0.0.1:{port}", token, lambda: server.poll() is None
            finally:
                server.terminate()


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        with suppress(httpx.TransportError):
            if condition():
                return
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.5)


def tune_and_compare(client, file, estimator):
    """The baseline's score, and the pages of the dataset and of the estimator's verdict."""
    dataset = client.upload(file, folds=2, public=True)
    run = client.run(dataset["baseline"]["id"], timeout=PATIENCE_SECONDS)
    assert run["status"] == "done", run
    assert client.complexity(dataset["id"], timeout=PATIENCE_SECONDS)["status"] == "done"
    submission = client.evaluate(estimator, dataset["id"], type(estimator).__name__)
    assert submission["verdict"], submission
    assert client.predict(run["id"], file).startswith(b"row_id,prediction")

    def unscored():
        return {entry["method"]: entry["error"] for entry in client.leaderboard(dataset["id"])["pending"]}

    wait_until(lambda: all(unscored().values()), "the reference methods")
    assert not unscored(), unscored()
    return run["result"]["score"], [dataset["links"]["page"], submission["links"]["page"]]


def main_job(url, token, is_running=lambda: True):
    with httpx.Client(base_url=url, timeout=120, follow_redirects=True) as browser, Client(url, token) as client:
        wait_until(lambda: not is_running() or browser.head("/readyz").is_success, "the service")
        iris, diabetes = load_iris(as_frame=True).frame, load_diabetes(as_frame=True).frame
        iris["target"] = iris["target"].map(dict(enumerate(["setosa", "versicolor", "virginica"])))
        accuracy, pages = tune_and_compare(client, iris.to_csv(index=False).encode(), LogisticRegression(max_iter=500))
        assert accuracy > 0.9, accuracy
        rmse, _ = tune_and_compare(client, diabetes.to_parquet(index=False), Ridge())
        assert rmse < 65, rmse

        texts = [browser.get(page).raise_for_status().text for page in ["/", *pages]]
        linked = {html.unescape(path) for text in texts for path in re.findall(r'(?:href|src)="(/[^"#]*)', text)}
        for path in sorted(linked):
            browser.get(path).raise_for_status()
    print(f"The main job works: iris {accuracy:.1%}, diabetes RMSE {rmse:.1f}, and {len(linked)} links.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main_job(sys.argv[1], os.environ["BEATKNN_TOKEN"])
    else:
        with service() as running:
            main_job(*running)
