"""Throwaway servers on free loopback ports: Postgres, PgBouncer, Redis, and beatknn's own processes."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=120, what="the condition"):
    """The first true value of `condition()`. The limit only stops a hang: nothing is timed by it."""
    start = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - start) > seconds:
            raise TimeoutError(f"{what} did not hold within {seconds} s")
        time.sleep(min(0.02 + waited / 10, 0.3))  # asking takes time from what is waited for
    return value


def postgres_folder():
    """Where the server's programs are, or None. Debian keeps them off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (installed and installed[-1])
    return Path(initdb).resolve().parent if initdb else None


class Process:
    """A server that a test may kill and start again. It ends only processes that it started."""

    ending = signal.SIGTERM

    def __init__(self, command, log_path, **popen):
        self.command, self.log_path, self.popen, self.process = command, Path(log_path), popen, None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        family = self.children()
        self.stop()
        _kill(family)

    def answers(self):
        return True

    def start(self):
        with self.log_path.open("ab") as log:
            command = [str(part) for part in self.command]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self.popen)
        until(lambda: self.process.poll() is not None or self.answers(), what=f"the start of {command}")
        assert self.process.poll() is None, self.log()
        return self

    def log(self):
        return self.log_path.read_text(errors="replace")

    def children(self):
        if self.process is None or self.process.poll() is not None:
            return []
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        """Politely. Returns the exit code."""
        if self.process is None:
            return None
        self.process.send_signal(self.ending)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()
        return self.process.wait()

    def kill(self, *, children=True):
        """kill -9."""
        family = self.children() if children else []
        self.process.kill()
        self.process.wait()
        _kill(family)


def _kill(processes):
    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: all(map(is_gone, processes)))


class Postgres(Process):
    ending = signal.SIGINT

    def __init__(self, *settings):
        """`settings` are NAME=VALUE."""
        self.programs, self.port = postgres_folder(), free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="beatknn-postgres-"))
        # Postgres refuses to run as root.
        popen = {"cwd": self.folder, "user": "nobody"} if os.geteuid() == 0 else {"cwd": self.folder}
        if "user" in popen:
            shutil.chown(self.folder, popen["user"])
        data = self.folder / "data"
        initdb = [
            self.programs / "initdb",
            data,
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **popen)
        options = [f"--{setting}" for setting in settings]
        server = [
            self.programs / "postgres",
            "-D",
            data,
            "-h",
            "127.0.0.1",
            "-p",
            self.port,
            "-k",
            "",
            *options,
        ]
        super().__init__(server, self.folder / "log", **popen)

    def __exit__(self, *_):
        super().__exit__()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=2):
            return True
        return False

    def new_database(self, like="template1"):
        """The URL of an empty database, or of a copy of the one at the URL `like`."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return self.url(name)


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer(Process):
    """In transaction mode, with `connections` to `postgres` for each database."""

    def __init__(self, postgres, connections):
        self.postgres, self.port = postgres, free_port()
        users, settings = (postgres.folder / f"pgbouncer-{self.port}.{kind}" for kind in ("txt", "ini"))
        users.write_text('"test" ""\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {users}\n"
            # Round robin makes sure that a client's transactions go to different server sessions.
            f"pool_mode = transaction\ndefault_pool_size = {connections}\nserver_round_robin = 1\n"
            "server_login_retry = 0.2\n"
        )
        super().__init__([pgbouncer_program(), settings], settings.with_suffix(".log"), **postgres.popen)

    def in_front_of(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.in_front_of(self.postgres.url())):
            return True
        return False


class Redis(Process):
    def __init__(self, folder, *flags):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", folder, *flags]
        super().__init__(command, Path(folder) / "redis.log")

    def answers(self):
        with suppress(redis.RedisError), redis.Redis.from_url(self.url, retry=None) as client:
            return client.ping()
        return False


def environment(**settings):
    """This process's, with `settings` as the only BEATKNN_ variables. No learning curve starts by itself."""
    settings = {"learning_curve_seconds": 0, **settings}
    others = {name: value for name, value in os.environ.items() if not name.startswith("BEATKNN_")}
    return others | {f"BEATKNN_{name.upper()}": str(value) for name, value in settings.items()}


BEATKNN = (sys.executable, "-m", "beatknn")


class Serve(Process):
    """`beatknn serve FLAGS`, with its data in `folder` unless `database_url` is among the settings."""

    def __init__(self, folder, *flags, program=BEATKNN, **settings):
        port = free_port()
        self.url, self.env = (
            f"http://127.0.0.1:{port}",
            environment(data_dir=Path(folder) / "data", **settings),
        )
        command = [*program, "serve", "--port", port, *flags]
        super().__init__(command, Path(folder) / f"serve-{port}.log", env=self.env, cwd=folder)

    def answers(self):
        with suppress(httpx.TransportError):
            # There is no TLS, and loading the certificates for each look would slow the start.
            return httpx.get(f"{self.url}/healthz", trust_env=False, verify=False).status_code == 200
        return False


class CeleryWorker(Process):
    """`beatknn worker`. The settings must hold `database_url` and `broker_url`."""

    def __init__(self, folder, concurrency=1, **settings):
        log = Path(folder) / f"worker-{secrets.token_hex(3)}.log"
        command = [*BEATKNN, "worker", "--concurrency", concurrency]
        super().__init__(command, log, env=environment(**settings), cwd=folder)
