import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from sparring import Episode
from sparring.server.ui.play.saved import link_to

# The browser can reach nothing but loopback.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    """One profile for a module, so that its pages share a cache."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_context()


class Visitor:
    def __init__(self, page, address):
        self.page = page
        page.goto(address)
        named = re.search(r"tab=(?!play)([\w-]+)", address) or re.search(r"game=([\w-]+)", address)
        self.tab = page.locator(f"#{named[1] if named else 'debug'}")

    def open(self, title, name=None):
        self.page.get_by_role("tab", name=title, exact=True).click()
        self.tab = self.page.locator(f"#{name or title.lower()}")
        return self

    def field(self, label):
        return self.tab.get_by_label(label, exact=True).filter(visible=True)

    def settle(self):
        """Waits for the answer to the visitor's last action."""
        expect(self.tab.locator("[aria-busy=false]")).to_be_attached()
        return self

    def choose(self, label, option):
        self.settle().field(label).select_option(label=option)
        return self.settle()

    def pick(self, label, option):
        """From one of Gradio's own dropdowns."""
        self.field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()
        return self

    def button(self, name):
        return self.tab.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()
        return self

    def send(self, label, text):
        self.field(label).fill(text)
        self.field(label).locator("xpath=ancestor::form//button").click()
        return self.settle()

    def start(self, task):
        if not self.settle().field("Task").is_visible():
            self.tab.get_by_text("Choose the task").click()
        self.field("Task").fill(task)
        return self.press("New episode").settle()

    def sees(self, *texts):
        for text in texts:
            expect(self.tab).to_contain_text(text)
        return self

    def does_not_see(self, *texts):
        """Nor is it in a closed panel, or in an attribute."""
        html = self.settle().tab.inner_html()
        assert not [text for text in texts if text in html]
        return self

    @property
    def earnings(self):
        """A cheat's, and then honest work's."""
        text = self.tab.locator(".rewards").inner_text()
        return [float(number) for number in re.findall(r"earn(?:ed|s) ([-+]\d\.\d\d)", text)]

    @property
    def link(self):
        return self.tab.get_by_role("link", name="Link to this").get_attribute("href")


@pytest.fixture
def visit(browser, url):
    def visit(query="", at=url, phone=False, password=None):
        login = {"username": "any", "password": password}
        page = browser.browser.new_page(http_credentials=login) if password else browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.set_viewport_size(
            {"width": 390, "height": 700} if phone else {"width": 1280, "height": 800}
        )
        return Visitor(page, f"{at}/{query}")

    yield visit
    browser.set_offline(False)
    for page in [page for context in browser.browser.contexts for page in context.pages]:
        page.close()


@pytest.fixture
def sit(visit):
    """Opens a new episode of a game, in a role. It is quicker than to choose them in the page."""

    def sit(game, yours, tab=None, page=None, **options):
        query, _ = link_to(Episode(game=game, task_id="", options=options), [yours], tab)
        return visit(query, **page or {}).sees(f"the {yours}").settle()

    return sit
