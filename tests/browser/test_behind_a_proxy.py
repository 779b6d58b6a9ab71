"""The site behind Caddy with TLS, as docs/operations.md sets it up, all on loopback."""

import shutil
import socket
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from beatknn.web.security import SESSION_COOKIE
from tests.browser.web import PASSWORD, as_file
from tests.servers import Process, Serve, environment, free_port
from tests.site import blobs_csv

SIGN_INS = 3


class Caddy(Process):
    """With a certificate of its own making, and none of the ports or outside calls that Caddy has by default."""

    def __init__(self, folder, behind):
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -keyout key.pem -out cert.pem"
        subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
        (folder / "Caddyfile").write_text(
            "{\nadmin off\nauto_https off\n}\n"
            f"{self.url} {{\nbind 127.0.0.1\ntls cert.pem key.pem\nreverse_proxy {behind}\n}}\n"
        )
        homes = dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(folder))
        super().__init__(["caddy", "run"], folder / "caddy.log", cwd=folder, env=environment() | homes)

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    if not shutil.which("caddy"):
        pytest.skip("Caddy is not installed")
    folder = tmp_path_factory.mktemp("proxy")
    with (
        Serve(folder, "--workers", 0, auth="token", logins_per_minute=SIGN_INS) as serve,
        Caddy(folder, serve.url) as caddy,
    ):
        yield SimpleNamespace(url=caddy.url, api=None)


def test_cookies_are_secure_forms_work_and_pages_quote_the_public_address(make_web, proxied):
    alice = make_web(proxied).visitor(ignore_https_errors=True)
    page = alice.open("/signup")
    page.get_by_label("Name").fill("alice")
    page.get_by_label("Password").first.fill(PASSWORD)
    alice.press("Sign up")
    expect(page.get_by_role("banner").get_by_role("link", name="alice")).to_be_visible()
    [session] = (cookie for cookie in page.context.cookies() if cookie["name"] == SESSION_COOKIE)
    assert (session["secure"], session["httpOnly"], session["sameSite"]) == (True, True, "Lax")

    alice.open("/upload").get_by_label("Drop a file").set_input_files(as_file(blobs_csv()))
    alice.press("Upload and tune k-NN")
    expect(page.locator(".notice")).to_contain_text("Stored as flowers")
    assert page.url.startswith(proxied.url)
    expect(page.get_by_label("the curl commands", exact=True)).to_contain_text(f"{proxied.url}/api/v1/datasets/")


def test_each_visitor_has_a_limit_of_their_own_and_cannot_forge_another_address(proxied):
    def sign_in(address, **headers):
        with httpx.Client(transport=httpx.HTTPTransport(local_address=address, verify=False)) as client:
            form = {"name": "nobody", "password": PASSWORD}
            return client.post(f"{proxied.url}/login", data=form, headers=headers).status_code

    forged = [sign_in("127.0.0.2", **{"X-Forwarded-For": f"127.0.1.{at}"}) for at in range(SIGN_INS + 1)]
    assert forged == [401] * SIGN_INS + [429]
    assert sign_in("127.0.0.3") == 401
