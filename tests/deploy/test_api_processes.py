"""Several API processes act as one service."""

import re
import subprocess

import httpx
import psutil
from click.testing import CliRunner

from beatknn.cli import main
from tests.faults.deployment import is_running
from tests.servers import BEATKNN, Serve, environment, until
from tests.site import ok, refused


def test_two_processes_share_the_port_the_rate_limits_and_the_metrics(redis_server, tmp_path):
    settings = {"auth": "token", "broker_url": redis_server.url, "reads_per_minute": 4, "log_format": "json"}
    with Serve(tmp_path, "--api-processes", 2, **settings) as serve:
        token = CliRunner().invoke(main, ["token", "create", "root", "--admin"], env=serve.env).stdout.strip()
        ready = until(lambda: re.search(r'"pid": (\d+), "event": "api process ready"', serve.log()))
        first, second = psutil.Process(serve.process.pid), psutil.Process(int(ready[1]))

        def while_suspended(process, path, **options):
            process.suspend()
            try:
                return httpx.get(serve.url + path, timeout=60, **options)
            finally:
                process.resume()

        statuses = [while_suspended(other, "/api/v1/suites").status_code for other in [first, second] * 3]
        assert statuses == [200] * 4 + [429] * 2

        def counted():
            metrics = while_suspended(first, "/metrics", headers={"Authorization": f"Bearer {token}"}).text
            return re.search(r'beatknn_request_seconds_count\{route="/api/v1/suites",status="2xx"\} 4.0', metrics)

        until(counted, 30)
        second.kill()
        until(lambda: "api process ended" in serve.log())
        family = serve.children()
        assert serve.stop() == 0
        until(lambda: not any(map(is_running, family)))


def test_without_redis_several_processes_are_refused_where_there_are_rate_limits(tmp_path):
    arguments = ["serve", "--api-processes", "2", "--data-dir", str(tmp_path)]
    done = subprocess.run([*BEATKNN, *arguments], env=environment(auth="token"), capture_output=True, text=True)
    assert done.returncode == 2
    assert "BEATKNN_BROKER_URL" in done.stderr


def test_rate_limits_hold_while_redis_is_away(make_site, redis_server):
    site = make_site(auth="token", broker_url=redis_server.url, reads_per_minute=2)
    redis_server.kill()
    for _ in range(2):
        ok(site.api.get("datasets"))
    refused(site.api.get("datasets"), 429)
