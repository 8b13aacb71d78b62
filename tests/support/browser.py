"""Reading a page of the site as its user does."""

import csv
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
at_both_widths = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
#: For the site's main jobs.
in_both_browsers = pytest.mark.parametrize(
    ("browser_name", "screen"),
    [("chromium", DESKTOP), ("chromium", PHONE), ("firefox", DESKTOP)],
    ids=["desktop", "phone", "firefox"],
)


def drawn(page):
    expect(page.locator(".chart:not([data-drawn])")).to_have_count(0)


def tab_to(page, selector, key="Tab"):
    for _ in range(120):
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
        page.keyboard.press(key)
    pytest.fail(f"The keyboard does not reach {selector}.")


def enter(page, selector, text):
    """By keys, since Firefox reports no change of a field that a script has filled."""
    page.locator(selector).select_text()
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def open_tab(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_have_text(name)
    drawn(page)


def rows_of(page, table):
    """Each row's cells by their heading, as text on one line."""
    read = """region => [...region.querySelectorAll("tr")].map(row => [...row.cells].map(cell => cell.textContent))"""
    head, *body = page.get_by_role("region", name=table, exact=True).evaluate(read)
    return [dict(zip((name.rstrip("\xa0↑↓") for name in head), row, strict=True)) for row in body]


def _move(page, statement, to):
    """Playwright's own moves would wait in vain for Firefox to load a page."""
    page.evaluate(f"to => {{ window.moved = false; onpopstate = () => {{ moved = true; }}; {statement}; }}", to)
    page.wait_for_function("() => moved")


def go_by(page, steps):
    _move(page, "history.go(to)", steps)


def go_to(page, address):
    """By way of another page, so that the view is drawn anew even where its address is the last one's."""
    _move(page, "history.pushState(null, '', '#models?page=nobody'); follow(); location.hash = to", address)
    drawn(page)


def saved(page, selector):
    if page.downloads:
        return _saved_by_firefox(page, selector)
    with page.expect_download() as download:
        page.locator(selector).first.press("Enter")
    return download.value


def _saved_by_firefox(page, selector):
    """It tells Playwright of no download. Its file is empty, or has a second one beside it, until it is whole."""
    for file in page.downloads.iterdir():
        file.unlink()
    page.locator(selector).first.press("Enter")
    for _ in range(600):
        files = list(page.downloads.iterdir())
        if len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size:
            break
        page.wait_for_timeout(50)
    (file,) = files
    return SimpleNamespace(suggested_filename=file.name, path=lambda: file)


def exported(page):
    with saved(page, "#export").path().open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def copied(page):
    """What each Copy button that works would give."""
    return page.locator(".code:has(button:enabled) code").all_text_contents()
