"""Reading a page of the site as its user does."""

import csv

import pytest
from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
at_both_widths = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


def drawn(page):
    expect(page.locator(".chart:not([data-drawn])")).to_have_count(0)


def tab_to(page, selector, key="Tab"):
    for _ in range(120):
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
        page.keyboard.press(key)
    pytest.fail(f"The keyboard does not reach {selector}.")


def open_tab(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_have_text(name)
    drawn(page)


def rows_of(page, table):
    """Each row's cells by their heading, as text on one line."""
    read = """region => [...region.querySelectorAll("tr")].map(row => [...row.cells].map(cell => cell.textContent))"""
    head, *body = page.get_by_role("region", name=table, exact=True).evaluate(read)
    return [dict(zip((name.rstrip("\xa0↑↓") for name in head), row, strict=True)) for row in body]


def saved(page, selector):
    with page.expect_download() as download:
        page.locator(selector).first.press("Enter")
    return download.value


def exported(page):
    with saved(page, "#export").path().open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def copied(page):
    """What each Copy button that works would give."""
    return page.locator(".code:has(button:enabled) code").all_text_contents()
