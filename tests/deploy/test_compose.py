"""Compose's file is valid, and its commands work when they are run natively."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from beatknn.client import Client
from beatknn.settings import Settings
from tests.servers import Process, environment, free_port, until
from tests.site import blobs_csv

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")


def configure(folder, password, more=""):
    shutil.copy(ROOT / "docker-compose.yml", folder)
    example = (ROOT / ".env.example").read_text()
    (folder / ".env").write_text(example.replace("POSTGRES_PASSWORD=", f"POSTGRES_PASSWORD={password}") + more)
    only_path = {"PATH": os.environ["PATH"]}
    return subprocess.run(["docker-compose", "config"], cwd=folder, env=only_path, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    done = configure(tmp_path_factory.mktemp("compose"), "chosen")
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


def test_there_is_no_default_password(tmp_path):
    done = configure(tmp_path, "")
    assert done.returncode != 0
    assert "set it in .env" in done.stderr


def test_every_setting_in_the_env_file_reaches_the_containers(services, tmp_path):
    chosen = {f"BEATKNN_{name.upper()}": f"my-{name}" for name in Settings.model_fields}
    done = configure(tmp_path, "chosen", "".join(f"{name}={value}\n" for name, value in chosen.items()))
    for name in ("api", "worker"):
        assert chosen.items() <= yaml.safe_load(done.stdout)["services"][name]["environment"].items()
        defaults = services[name]["environment"]
        assert defaults["BEATKNN_AUTH"] == "token"
        assert defaults["BEATKNN_DATABASE_URL"] == "postgresql://beatknn@postgres:5432/beatknn"
        assert defaults["PGPASSWORD"] == services["postgres"]["environment"]["POSTGRES_PASSWORD"] == "chosen"


def test_only_the_api_is_published_and_only_on_loopback(services):
    assert set(services) == {"api", "worker", "postgres", "redis"}
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert all("127.0.0.1" in str(port) for port in services["api"]["ports"])
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert services["postgres"]["volumes"]


def test_the_image_runs_as_a_plain_user_and_copies_what_exists():
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert re.findall(r"^USER (\S+)", dockerfile, re.MULTILINE)[-1] not in ("0", "root")
    copied = {name for line in re.findall(r"^COPY (.+) \S+$", dockerfile, re.MULTILINE) for name in line.split()}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)


def test_its_commands_run_the_main_job(services, postgres, redis_server, tmp_path):
    port = str(free_port())
    env = environment() | services["api"]["environment"]
    env |= {"BEATKNN_DATABASE_URL": postgres.new_database(), "BEATKNN_BROKER_URL": redis_server.url}
    env |= {"LOKY_MAX_CPU_COUNT": "1", "BEATKNN_REFERENCE_SECONDS": "0"}  # as in a container with one core

    def native(program, *arguments):
        here = (part.replace("8000", port).replace("0.0.0.0", "127.0.0.1") for part in arguments)
        return [Path(sys.executable).with_name(program), *here]

    def is_healthy(name):
        check = native(*services[name]["healthcheck"]["test"][1:])
        return subprocess.run(check, env=env, capture_output=True).returncode == 0

    assert not is_healthy("api")
    # The worker comes first, as it may under compose: it waits for the api to migrate.
    with (
        Process(native(*services["worker"]["command"]), tmp_path / "worker.log", env=env, cwd=tmp_path) as worker,
        Process(native(*services["api"]["command"]), tmp_path / "api.log", env=env, cwd=tmp_path) as api,
    ):
        until(lambda: "worker ready" in worker.log() and "serving" in api.log(), 300)
        until(lambda: is_healthy("api") and is_healthy("worker"))
        url = f"http://127.0.0.1:{port}"
        assert httpx.post(f"{url}/api/v1/datasets", files={"file": blobs_csv()}).status_code == 401
        token = subprocess.check_output(native("beatknn", "token", "create", "alice"), env=env, text=True)
        with Client(url, token.strip()) as client:
            dataset = client.upload(blobs_csv(gap=30), name="far apart", folds=3)
            assert client.run(dataset["baseline"]["id"])["result"]["score"] == 1
    assert "account=alice" in api.log() and token.strip() not in api.log() + worker.log()
