"""Tests review.html in a browser. Requires `chromium` on PATH."""

import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import synth
from tests.report.builders import SPECIAL_CHARACTER_NAMES
from tests.synthesis.shapes import make_shape_dataset, read_synthetic_entries

pytestmark = pytest.mark.usefixtures("in_temporary_directory")

SCRIPT_NAME = SPECIAL_CHARACTER_NAMES[1]


@pytest.fixture
def dataset():
    """Return a dataset whose class and file names have HTML, URL and shell syntax."""
    dataset = make_shape_dataset(Path("source").absolute(), "detect", SPECIAL_CHARACTER_NAMES)
    paths = np.array([f"<img src=x> it's $x #1 %20 고 {path}" for path in dataset.images.path], object)
    for old_path, new_path in zip(dataset.images.path, paths, strict=True):
        (dataset.root / old_path).rename(dataset.root / new_path)
    return replace(dataset, images=replace(dataset.images, path=paths))


@pytest.fixture
def page(browser):
    """Yield a page, then assert that it had no error and requested local files only."""
    page = browser.new_page()
    browser_events, urls = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda event_data: browser_events.append(str(event_data)))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert browser_events == []
    assert {url.partition(":")[0] for url in urls} <= {"file", "data"}


def open_review_page(page, result):
    page.goto((result.out / "review.html").absolute().as_uri())


def count_source_uses(result):
    entries = read_synthetic_entries(result.out)
    return Counter(f"{row['source']}#{row['index']}" for entry in entries for row in entry["objects"])


def get_displayed_files(page):
    return page.locator("#results img").evaluate_all("images => images.map(image => image.alt)")


def assert_images_decode(page):
    page.locator("#results img").evaluate_all(
        "images => Promise.all(images.map(image => (image.loading = 'eager', image.decode())))"
    )


def test_most_used_source_is_absent_from_the_manifest_after_skipping_it(page, dataset):
    result = synth.balance(dataset, target={SCRIPT_NAME: 45})
    use_counts = count_source_uses(result)
    objects = dataset.objects[dataset.objects.cls == 1]
    class_references = map("{}#{}".format, dataset.images.path[objects.image], objects.index)
    expected_counts = sorted(filter(None, map(use_counts.get, class_references)), reverse=True)
    assert expected_counts[0] > expected_counts[-1]

    page.goto(result.report.absolute().as_uri())
    page.get_by_role("link", name="review page").click()
    page.click("#view-sources")
    page.select_option("#class-filter", label=SCRIPT_NAME)
    assert_images_decode(page)
    captions = page.locator("#results button").all_inner_texts()
    assert [int(caption.split()[0]) for caption in captions] == expected_counts
    checkbox = page.get_by_label("Skip object").first
    checkbox.check()
    reference = checkbox.get_attribute("value")
    assert use_counts[reference] == expected_counts[0]
    assert shlex.split(page.text_content("#command")) == ["--skip-source", reference]
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as("skipped-sources.json")

    result = synth.balance(
        dataset, target={SCRIPT_NAME: 45}, skip_source="skipped-sources.json", overwrite=True
    )
    assert reference not in count_source_uses(result)
    assert result.classes[1].after == 45
    open_review_page(page, result)
    assert shlex.split(page.text_content("#command")) == ["--skip-source", reference]


def test_pagination_and_filters_reach_the_images_in_the_manifest(page, dataset):
    result = synth.balance(dataset, target={SCRIPT_NAME: 70}, method="image")
    entries = read_synthetic_entries(result.out)
    page.set_viewport_size({"width": 360, "height": 740})
    open_review_page(page, result)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    files = get_displayed_files(page)
    page.click("#next-page")
    assert page.is_disabled("#next-page")
    assert files + get_displayed_files(page) == [entry["file"] for entry in entries]

    path = dataset.images.path[1]
    page.select_option("#method-filter", label="image")
    page.fill("#source-filter", "고 1.PNG")
    expected_files = [entry["file"] for entry in entries if path in entry["sources"]]
    assert get_displayed_files(page) == expected_files != []
    assert_images_decode(page)

    page.locator("#results button").first.click()
    rows = np.loadtxt(result.out / expected_files[0].replace("images/", "labels/").replace(".jpg", ".txt"))
    boxes = page.locator("#detail-image .box")
    assert boxes.all_text_contents() == [dataset.names[int(class_id)] for class_id in rows[:, 0]]
    image, box = page.locator("#detail-image img").bounding_box(), boxes.first.bounding_box()
    centre = [
        (box[axis] + box[side] / 2 - image[axis]) / image[side]
        for axis, side in [("x", "width"), ("y", "height")]
    ]
    assert centre == pytest.approx(rows[0, 1:3], abs=0.005)
    page.locator("#detail-sources button").first.click()
    reference = page.input_value("#source-filter")
    assert len(get_displayed_files(page)) == count_source_uses(result)[reference]


def test_source_dropped_by_undersampling_is_cropped_from_a_copy(page, dataset):
    result = synth.balance(dataset, target={"common": 6, SCRIPT_NAME: 30}, undersample=True)
    open_review_page(page, result)
    page.click("#view-sources")
    assert {"synth_" in file for file in get_displayed_files(page)} == {True, False}
    assert_images_decode(page)


def test_output_without_synthetic_images_has_an_empty_page(page, dataset):
    open_review_page(page, synth.balance(dataset, target=1))
    assert page.text_content("#match-count") == "0 images"
