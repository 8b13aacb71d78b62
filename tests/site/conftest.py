"""A site in Chromium, opened from disk. Every test fails on a console error or a request beyond its folder."""

import os
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import sites
from support.browser import DESKTOP, drawn

from care_eval.cli.main import main

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Not for the session: while Playwright runs, its thread can start no other event loop, and Snakemake needs one.
@pytest.fixture(scope="module")
def chromium():
    found = shutil.which("chromium")
    if found is None and "CI" not in os.environ:
        pytest.skip("chromium is not installed")
    assert found, "With CI set, chromium must be on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture(scope="session")
def site(tmp_path_factory, masked_lm, gpt2):
    folder = tmp_path_factory.mktemp("a site #1")
    roberta, marked = sites.clone_without_store(folder), sites.marked_up_study(folder / "marked")
    sites.three_submissions(folder / "submissions", folder / "receipts")
    nets = sites.three_networks(folder, masked_lm, gpt2)
    flags = ["--outputs", roberta, folder / "marked", folder / "nets", "--submissions", folder / "submissions"]
    assert main(["site", *map(str, [*flags, "--receipts", folder / "receipts", "--into", folder / "site"])]) == 0
    data = sites.read_script(folder / "site/assets/data.js")
    names = {source["id"]: source["name"] for source in data["sources"]}
    return SimpleNamespace(
        folder=folder,
        uri=(folder / "site").as_uri(),
        boards={names[run["source"]]: board["id"] for board in data["boards"][::-1] for run in board["runs"]},
        marked=marked,
        nets=nets,
        table=lambda name: pd.read_parquet(roberta / f"tables/{name}.parquet"),
    )


@pytest.fixture(scope="module")
def watched(chromium, site):
    """One page for many tests, since loading Plotly is slow."""
    page, faults = chromium.new_page(reduced_motion="reduce", offline=True), []
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda sent: sent.url.startswith((f"{site.uri}/", "blob:", "data:")) or faults.append(sent.url))
    expect.set_options(timeout=30_000)
    page.goto(f"{site.uri}/index.html")
    return page, faults


@pytest.fixture
def screen():
    return DESKTOP


@pytest.fixture
def page(watched, site, screen):
    page, faults = watched
    page.set_viewport_size(screen)

    def go(address):
        # By way of another page, so that the view is drawn anew even where its address is the last one's.
        for each in ("models?page=nobody", address):
            page.evaluate("to => new Promise(done => { onhashchange = done; location.hash = to; })", each)
        drawn(page)

    page.go = go
    page.visit = lambda view, study="roberta", further="": go(f"{view}?board={site.boards[study]}&{further}")
    yield page
    found = faults[:]
    faults.clear()
    assert found == []
    assert page.evaluate("window.ran") is None
