"""Tests the three reports in a browser. Requires `chromium` on PATH."""

from pathlib import Path

import pytest

import synth
from synth.report.gallery import write_compare_report
from tests.report.builders import SPECIAL_CHARACTER_NAMES, build_compare_result, read_reproduction_code
from tests.synthesis.shapes import make_shape_dataset

pytestmark = pytest.mark.usefixtures("in_temporary_directory")

NAMES = (*SPECIAL_CHARACTER_NAMES, *"tuvwxy")  # the search box needs more than eight classes


def make_report(command):
    dataset = make_shape_dataset(Path("drawn").absolute(), names=NAMES)
    if command == "compare":
        write_compare_report(build_compare_result(Path(), NAMES))
        return Path("report.html")
    if command == "inspect":
        return synth.inspect(dataset, target="max", report="page.html").report
    return synth.balance(
        dataset, target={SPECIAL_CHARACTER_NAMES[1]: 30, SPECIAL_CHARACTER_NAMES[2]: 30}
    ).report


@pytest.mark.parametrize("command", ["balance", "inspect", "compare"])
def test_report_is_self_contained_and_usable_at_mobile_width(browser, command):
    report_path = make_report(command).absolute()
    page = browser.new_page(
        viewport={"width": 360, "height": 740}, permissions=["clipboard-read", "clipboard-write"]
    )
    browser_events, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda event_data: browser_events.append(str(event_data)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report_path.as_uri())

    assert page.locator("script").count() == 1
    assert page.locator("th", has_text=SPECIAL_CHARACTER_NAMES[1]).first.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("nav a").last.click()
    assert page.evaluate("scrollY") > 0

    page.fill("#find", "<SCRIPT")
    assert {
        SPECIAL_CHARACTER_NAMES[1] in row.inner_text() for row in page.locator("[data-class]:visible").all()
    } == {True}
    page.fill("#find", "")
    assert page.locator('[data-class="common"]').first.is_visible()

    if command == "compare":
        matrix = page.locator(".matrix").first
        assert not matrix.is_visible()
        page.locator("#confusion summary").first.click()
        assert matrix.is_visible()
    else:
        thumbnail = page.locator(".thumbnail").first
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert thumbnail.locator("svg").bounding_box() == thumbnail.locator("img").bounding_box()
        page.uncheck("#labels")
        assert page.locator(".thumbnail svg:visible").count() == 0
        assert thumbnail.locator("img").is_visible()
    if command == "balance":
        page.click("#copy")
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == read_reproduction_code(report_path.parent)

    light_background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light_background
    assert browser_events == []
    assert [url for url in requests if not url.startswith("data:")] == [report_path.as_uri()]
    page.close()
