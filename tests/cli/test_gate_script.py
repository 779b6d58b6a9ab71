"""examples/gate.sh against a stand-in service that fails in the ways a real one can."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "gate.sh"


@pytest.mark.parametrize(("status", "retry_after", "requests"), [(500, None, 3), (429, "3600", 1), (422, None, 1)])
def test_a_lasting_failure_ends_soon_with_the_reason(status, retry_after, requests):
    seen = []

    class Failing(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(b'{"detail": "The reason."}')

    with HTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = os.environ | {"BEATKNN_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        ended = subprocess.run(
            ["sh", SCRIPT, "0" * 24, "m", "true"], env=env, capture_output=True, text=True, timeout=60
        )
        server.shutdown()
    assert (ended.returncode, len(seen)) == (2, requests)
    assert ended.stderr.count("The reason.") == requests
