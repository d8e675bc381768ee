"""Real browsers. Firefox is the one that its makers ship, driven over WebDriver BiDi."""

import shutil
from contextlib import contextmanager

import pytest

from support import program

_FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
IN_BOTH = pytest.mark.parametrize("engine", ["chromium", "firefox"], scope="module")


@contextmanager
def window_of(playwright, engine, *, dark=False):
    if engine == "firefox":
        # It cannot be told of a colour scheme once it runs.
        preferences = {"layout.css.prefers-color-scheme.content-override": 0 if dark else 1}
        launched = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=shutil.which("firefox-esr") or program("firefox"),
            firefox_user_prefs=preferences | {"network.dns.disabled": True},
        )
    else:
        launched = playwright.chromium.launch(executable_path=program("chromium"), args=_FLAGS)
    window = launched.new_context(
        viewport={"width": 1280, "height": 800}, color_scheme="dark" if dark else "light"
    )
    window.new_page()  # it keeps the window open, since a new one costs far more than a tab
    try:
        yield window
    finally:
        launched.close()


def go_back(page):
    """In Firefox, `page.go_back` waits for a load that a change of the hash never causes."""
    page.evaluate("history.back()")
