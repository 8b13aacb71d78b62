"""A site in Chromium or Firefox, opened from disk. A console error or a request beyond its folder fails any test."""

import os
import shutil
from functools import cache, partial
from types import SimpleNamespace

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import sites
from support.browser import DESKTOP, go_to

from care_eval.cli.main import main

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Playwright's own preferences turn off updates, telemetry and the like. Without names, nothing else finds a host.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "ui.prefersReducedMotion": 1,
    # The list of downloads, or a tab with a saved PDF, would take the keyboard from the page.
    "browser.download.alwaysOpenPanel": False,
    "pdfjs.disabled": True,
}


def installed(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None and "CI" not in os.environ:
        pytest.skip(f"{names[0]} is not installed")
    assert found, f"With CI set, {' or '.join(names)} must be on PATH."
    return found


# Not for the session: while Playwright runs, its thread can start no other event loop, and Snakemake needs one.
@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def chromium(playwright):
    return playwright.chromium.launch(executable_path=installed("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def firefox(playwright, downloads):
    """The channel drives a stock Firefox, by WebDriver BiDi."""
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=installed("firefox-esr", "firefox"),
        firefox_user_prefs=FIREFOX_PREFERENCES,
        downloads_path=downloads,
    )


@pytest.fixture(scope="session")
def site(tmp_path_factory, masked_lm, gpt2):
    folder = tmp_path_factory.mktemp("a site #1")
    roberta, marked = sites.clone_without_store(folder), sites.marked_up_study(folder / "marked")
    sites.three_submissions(folder / "submissions", folder / "receipts")
    nets = sites.three_networks(folder, masked_lm, gpt2)
    dial = sites.study_with_a_dial(folder / "dial")
    sites.tables_without_baseline(folder / "dial", folder / "baseless")
    studies = [folder / name for name in ("marked", "nets", "dial", "baseless")]
    flags = ["--outputs", roberta, *studies, "--submissions", folder / "submissions"]
    assert main(["site", *map(str, [*flags, "--receipts", folder / "receipts", "--into", folder / "site"])]) == 0
    data = sites.read_script(folder / "site/assets/data.js")
    names = {source["id"]: source["name"] for source in data["sources"]}
    return SimpleNamespace(
        folder=folder,
        uri=(folder / "site").as_uri(),
        boards={names[run["source"]]: board["id"] for board in data["boards"][::-1] for run in board["runs"]},
        marked=marked,
        nets=nets,
        dial=dial,
        table=lambda name: pd.read_parquet(roberta / f"tables/{name}.parquet"),
    )


@pytest.fixture(scope="module")
def watched(site):
    """Gives one page for all tests in a browser, since loading Plotly is slow."""

    @cache
    def page_in(browser):
        page, faults, own = browser.new_page(reduced_motion="reduce", offline=True), [], f"{site.uri}/"
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(f"{error.message} {error.stack}"))
        page.on("request", lambda sent: sent.url.startswith((own, "blob:", "data:")) or faults.append(sent.url))
        page.goto(f"{site.uri}/index.html#protocol")
        return page, faults

    expect.set_options(timeout=30_000)
    return page_in


@pytest.fixture
def screen():
    return DESKTOP


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture
def page(request, browser_name, watched, site, screen, downloads):
    page, faults = watched(request.getfixturevalue(browser_name))
    page.set_viewport_size(screen)
    page.downloads = downloads if browser_name == "firefox" else None

    page.go = partial(go_to, page)
    page.visit = lambda view, study="roberta", further="": page.go(f"{view}?board={site.boards[study]}&{further}")
    yield page
    found = faults[:]
    faults.clear()
    assert found == []
    assert page.evaluate("window.ran") is None
