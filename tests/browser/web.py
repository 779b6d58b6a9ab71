"""A site that a browser can reach, and the people who visit it."""

import os
import secrets
import socket
import threading
from dataclasses import dataclass

import uvicorn
from playwright.sync_api import Page
from sqlalchemy import select

from beatknn.job_status import ACTIVE
from beatknn.services import queue
from beatknn.store.tables import Job
from beatknn.web.security import SESSION_COOKIE
from tests.browser import checks, controls
from tests.servers import until
from tests.site import ORIGIN, Caller, Site

PASSWORD = "a long enough password"
_UNLIMITED = dict.fromkeys(("reads_per_minute", "writes_per_minute", "logins_per_minute"), 100_000)


class LiveSite(Site):
    """A `Site` in token mode, served on a loopback port by a thread of the test's process."""

    def __init__(self, database_url, **settings):
        super().__init__(database_url, **{"auth": "token", **_UNLIMITED, **settings})
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = uvicorn.Server(uvicorn.Config(self.app, lifespan="off", log_config=None, access_log=False))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        until(lambda: self._server.started)

    def cancel_jobs(self):
        """So that a test does not pay for the jobs that earlier ones left."""
        with self.service.transaction() as session:
            for job in session.scalars(select(Job).where(Job.status.in_(ACTIVE))).all():
                queue.end(session, job, "cancelled")

    def close(self):
        self._server.should_exit = True
        self._thread.join()
        super().close()


def as_file(content, name="flowers.csv"):
    """For `set_input_files`."""
    return {"name": name, "mimeType": "text/csv", "buffer": content}


@dataclass
class Person:
    """Someone with a browser of their own. `api` calls the API as the same account."""

    web: "Web"
    page: Page
    api: Caller
    name: str | None = None

    def open(self, path):
        self.page.goto(path)
        return self.page

    def another_tab(self, path):
        tab = self.page.context.new_page()
        tab.goto(path)
        return tab

    def press(self, name, within=None):
        """Presses the button with exactly this text. It is recorded as used even where scripts are off."""
        button = (within or self.page).get_by_role("button", name=name, exact=True)
        self.web.used.update(controls.marks_in(button.evaluate("(button) => button.outerHTML")))
        button.click()

    def check(self):
        """Unfolds the page, and checks its words, its images, its width on a phone, and its accessibility."""
        page = self.page
        page.wait_for_load_state()
        checks.unfold(page)
        checks.check_words(page)
        checks.check_images(page)
        if self.web.checks_looks:
            checks.check_on_a_phone(page)
            checks.check_with_axe(page)
            self.web.used.update(controls.PAGE_MARK.findall(page.content()))


class Web:
    """One test's visits to a site. Options of `visitor`, `member` and `admin` go to Playwright's `new_context`."""

    PATIENCE_MS = int(os.environ.get("BROWSER_PATIENCE_MS", 60_000))
    """Only stops a hang. A shorter one makes a failing test quicker to work on."""

    def __init__(self, browser, site, checks_looks=True):
        """How a page looks does not depend on the database, so a test that runs on both checks it once."""
        self.browser, self.site, self.checks_looks = browser, site, checks_looks
        self.used, self.faults, self._contexts = set(), [], []

    def work(self):
        """Runs every queued job to its end."""
        self.site.work()

    def visitor(self, **options):
        """Not signed in; on a site in open mode, its operator."""
        context = self.browser.new_context(**{"base_url": self.site.url, **options})
        self._contexts.append(context)
        context.set_default_timeout(self.PATIENCE_MS)
        context.expose_function("recordUse", lambda places: self.used.update(places))
        context.add_init_script(controls.RECORDER)
        context.on("console", self._note_console)
        context.on("response", self._note_response)
        context.on("weberror", lambda failure: self.faults.append(str(failure.error)))
        context.on("dialog", lambda dialog: (self.faults.append(f"a script ran: {dialog.message}"), dialog.dismiss()))
        return Person(self, context.new_page(), self.site.api)

    def member(self, name=None, *, admin=False, **options):
        """Signed in to a new account, whose password is `PASSWORD`."""
        name, signing_up = name or f"user-{secrets.token_hex(3)}", Caller(self.site.app)
        signing_up.post(f"{ORIGIN}/signup", data={"name": name, "password": PASSWORD}, follow_redirects=False)
        page = self.visitor(**options).page
        cookie = {"name": SESSION_COOKIE, "value": signing_up.cookies[SESSION_COOKIE], "url": self.site.url}
        page.context.add_cookies([cookie])
        return Person(self, page, self.site.account(name, admin=admin), name)

    def admin(self, name=None, **options):
        return self.member(name, admin=True, **options)

    def _note_console(self, message):
        # Chromium logs every refusal as a failure to load. `_note_response` judges those.
        if message.type == "error" and "Failed to load resource" not in message.text:
            self.faults.append(message.text)

    def _note_response(self, response):
        is_asset = response.request.resource_type in ("stylesheet", "script", "font")
        if response.status == 500 or (is_asset and response.status >= 400):
            self.faults.append(f"{response.status} from {response.url}")

    def close(self):
        for context in self._contexts:
            context.close()
