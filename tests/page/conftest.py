import os
import shutil

import pytest

from tests.programs import lacking

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="session")
def browser():
    names = [os.environ["CHROMIUM"]] if "CHROMIUM" in os.environ else BROWSERS
    path = next(filter(None, map(shutil.which, names)), None) or lacking("Chromium")
    playwright = pytest.importorskip("playwright.sync_api", reason="needs what `make test-page` installs")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
