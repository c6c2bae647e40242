"""Tests the content of the HTML reports."""

import base64
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import synth
from synth.cli.main import main
from synth.core.dataset import Objects
from synth.report import charts
from synth.report.overlays import LabelledImage
from synth.report.pages import render_compare_page
from synth.report.thumbnails import render_thumbnail
from synth.results.advice import ClassAdvice
from tests.report.builders import (
    SPECIAL_CHARACTER_NAMES,
    build_compare_result,
    build_many_class_dataset,
    extract_section,
    extract_text,
    read_files,
    read_reproduction_code,
)
from tests.synthesis.shapes import make_shape_dataset

pytestmark = pytest.mark.usefixtures("in_temporary_directory")


def read_data_files(directory):
    """Return the bytes of the images, labels and manifest, without the files that record the settings."""
    return {
        name: content
        for name, content in read_files(directory).items()
        if "/" in name or name.endswith((".csv", ".jsonl"))
    }


def test_balance_report_shows_counts_and_links_to_images(balance_result):
    page = balance_result.report.read_text("utf-8")
    for row in balance_result.classes:
        assert f"{row.name} {row.before} {row.target} {row.after} {row.status}" in extract_text(
            extract_section(page, "counts")
        )
    assert "Every target is met" in page
    assert "<script>alert" not in page
    links = re.findall('class="thumbnail" href="([^"]+)"', page)
    assert len(links) == 8
    assert all((balance_result.out / link).is_file() for link in links)


def test_balance_report_heading_states_a_missed_target(special_character_dataset):
    result = synth.balance(
        special_character_dataset, target={SPECIAL_CHARACTER_NAMES[2]: 500}, max_reuse=1, method="tiles"
    )
    page = extract_text(result.report.read_text("utf-8"))
    assert "1 class fell short of the target" in page
    assert result.classes[2].cause
    assert result.classes[2].cause in page
    before, after = ([getattr(row, field) for row in result.classes] for field in ("before", "after"))
    assert f"{max(before) / min(before):.1f}× → {max(after) / min(after):.1f}×" in page


def test_gallery_shows_originals_when_no_image_is_added(special_character_dataset):
    page = synth.balance(special_character_dataset, target="min").report.read_text("utf-8")
    assert set(re.findall("<figcaption title[^>]*><b>(.*?)</b>", page)) == {"original"}


def test_reproduction_command_recreates_the_output_in_a_shell(special_character_dataset, monkeypatch):
    Path("mine.yaml").write_text("rotation: {range: [-40, 40]}\nclasses: {'a=b': {rotation: null}}")
    Path("targets.csv").write_text("a=b,45\n")
    first = synth.balance(
        os.path.relpath(special_character_dataset),
        target=["targets.csv", {SPECIAL_CHARACTER_NAMES[2]: "3x"}],
        recipe="mine.yaml",
        rename={"common": "a=b"},
        drop_class=SPECIAL_CHARACTER_NAMES[1],
        rare=[SPECIAL_CHARACTER_NAMES[2]],
        method="tiles",
        format=["coco", "csv"],
        max_reuse=9,
        max_size=200,
        no_mirror=True,
        seed=5,
        out="o ut",
    )
    out = first.out.absolute()
    expected_files, code, modification_time = (
        read_data_files(out),
        read_reproduction_code(out),
        (out / "summary.json").stat().st_mtime_ns,
    )
    Path("mine.yaml").write_text("{}")
    Path("targets.csv").unlink()
    Path("elsewhere").mkdir()
    script = f'synth() {{ {shlex.quote(sys.executable)} -m synth "$@"; }}; {code}'
    monkeypatch.setenv("PYTHONPATH", str(Path(synth.__file__).parents[1]))
    subprocess.run(["sh", "-c", script], cwd="elsewhere", check=True, capture_output=True)
    assert (out / "summary.json").stat().st_mtime_ns != modification_time
    assert read_data_files(out) == expected_files
    assert read_reproduction_code(out) == code


def test_reproduction_command_keeps_splits_from_an_earlier_output(tmp_path):
    synth.convert(make_shape_dataset(tmp_path / "drawn", images=20), out="flat", format="yolo")
    shutil.rmtree("flat/images/val")
    shutil.rmtree("flat/labels/val")
    Path("flat/manifest.jsonl").unlink()
    synth.balance("flat", target="max", seed=1)
    synth.balance("flat", target="max", seed=2, overwrite=True, recipe={"blur": {"range": [1, 2]}})
    expected_files = read_data_files(Path("balanced"))
    assert (
        expected_files["val.csv"]
        != read_data_files(synth.balance("flat", target="max", seed=2, out="fresh").out)["val.csv"]
    )
    assert CliRunner().invoke(main, shlex.split(read_reproduction_code(Path("balanced")))[1:]).exit_code == 0
    assert read_data_files(Path("balanced")) == expected_files
    # The saved recipe doesn't keep the output from being read as a dataset.
    assert synth.inspect("balanced").source_format == "yolo"


def test_reproduction_code_is_python_for_a_dataset_object(tmp_path):
    dataset = make_shape_dataset(tmp_path / "drawn", names=SPECIAL_CHARACTER_NAMES)
    out = synth.balance(dataset, target={SPECIAL_CHARACTER_NAMES[2]: 25}, seed=2, recipe="aerial").out
    expected_files, code = read_data_files(out), read_reproduction_code(out)
    shutil.rmtree(out)
    exec(code, {"synth": synth, "dataset": dataset})
    assert read_data_files(out) == expected_files


def test_demo_prints_the_report_path_last():
    result = synth.demo()
    assert result.report.is_file()
    assert str(result.report) in str(result).splitlines()[-1]


def test_report_size_is_bounded_with_1000_classes():
    dataset = build_many_class_dataset(1000)
    result = synth.balance(dataset, target=6, method="duplicate")
    synth.inspect(dataset, report="inspect.html")
    pages = [
        result.report.read_bytes(),
        Path("inspect.html").read_bytes(),
        render_compare_page(build_compare_result(Path(), dataset.names)),
    ]
    for page in pages:
        assert len(page) < 1_500_000
        assert page.count(b"<img") <= 80
        assert b"200 of 1,000 classes" in page


def test_inspect_writes_a_report_only_on_request(special_character_dataset):
    before = read_files(special_character_dataset)
    assert synth.inspect(special_character_dataset).report is None
    assert not list(Path().iterdir())
    run = CliRunner().invoke(
        main, ["inspect", str(special_character_dataset), "--report", "new/page.html", "--target", "44"]
    )
    assert run.stdout.endswith("page.html\n")
    page = Path("new/page.html").read_text("utf-8")
    assert f"{SPECIAL_CHARACTER_NAMES[1]} 10 2 12" in extract_text(extract_section(page, "classes"))
    assert f"{SPECIAL_CHARACTER_NAMES[1]} 10 44 44 met" in extract_text(extract_section(page, "forecast"))
    assert 'id="forecast"' not in synth.inspect(
        special_character_dataset, report="new/page.html"
    ).report.read_text("utf-8")
    assert read_files(special_character_dataset) == before


def test_inspect_does_not_overwrite_user_files(special_character_dataset):
    Path("index.html").write_text("mine")
    with pytest.raises(synth.OutputError, match="did not make it"):
        synth.inspect(special_character_dataset, report="index.html")
    with pytest.raises(synth.UsageError, match="html"):
        synth.inspect(special_character_dataset, report=special_character_dataset / "data.yaml")
    assert Path("index.html").read_text() == "mine"


def test_inspect_report_supports_a_dataset_without_labels():
    unlabelled_dataset = synth.from_arrays(np.zeros((1, 8, 8, 3), np.uint8), [[]], [[]], names=["cat"])
    assert "1 class, none of them rare" in synth.inspect(
        unlabelled_dataset, report="p.html"
    ).report.read_text("utf-8")


def test_compare_report_shows_verdict_and_tables():
    page = render_compare_page(build_compare_result(Path("runs"))).decode()
    assert (
        extract_text(re.search("<h1>.*</h1>", page, re.DOTALL)[0])
        == "synthetic is better than duplicate on the rare classes"
    )
    assert re.findall('<section id="(.*?)"', page) == [
        "differences",
        "arms",
        "classes",
        "confusion",
        "settings",
    ]
    assert "other classes −1.5 −2.5 to −0.5 worse" in extract_text(extract_section(page, "differences"))
    # From +1 to +4, on an axis from −4 to +4.
    assert 'style="left:62.5%;right:0.0%"' in extract_section(page, "differences")
    assert f"{SPECIAL_CHARACTER_NAMES[2]} rare 9 0 n/a n/a n/a" in extract_text(
        extract_section(page, "classes")
    )
    assert "common 42 17 2 2" in extract_text(extract_section(page, "confusion"))
    assert "out of <b>memory</b>" in unescape(page)
    assert "<b>memory" not in page


def test_compare_report_shows_advice_as_text():
    advice = [ClassAdvice(SPECIAL_CHARACTER_NAMES[1], "label more of it", "It has 9 sources.")]
    page = render_compare_page(replace(build_compare_result(Path("runs")), advice=advice)).decode()
    assert "label more of it. It has 9 sources." in extract_text(extract_section(page, "advice"))
    assert SPECIAL_CHARACTER_NAMES[1] in unescape(extract_section(page, "advice"))
    assert SPECIAL_CHARACTER_NAMES[1] not in page


def test_single_arm_report_has_no_verdict():
    full_result = build_compare_result(Path("runs"))
    page = render_compare_page(
        replace(full_result, headline=None, comparisons=[], arms=full_result.arms[:1])
    ).decode()
    assert "No verdict" in page
    assert 'id="differences"' not in page


def test_merged_confusion_matrix_preserves_counts():
    matrix = np.arange(16).reshape(4, 4).tolist()
    merged = charts.merge_confusion_matrix(matrix, ["a", "b", "c"], [1])
    assert merged.names == ["b", "other classes"]
    assert merged.counts == [[5, 4 + 6, 7], [1 + 9, 0 + 2 + 8 + 10, 3 + 11], [13, 12 + 14, 15]]


@pytest.mark.parametrize(("box", "is_detail"), [((800, 200, 1400, 700), False), ((1880, 40, 1896, 60), True)])
def test_thumbnail_overlay_is_aligned_with_its_object(box, is_detail):
    pixels = np.zeros((1080, 1920, 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    objects = Objects.from_columns([0], [0], [box])
    image = LabelledImage("a.jpg", np.array([1920, 1080]), objects, lambda factor: pixels[::factor, ::factor])
    thumbnail = render_thumbnail(image, "original", objects.box[0])
    bright_pixels = np.argwhere(
        np.asarray(Image.open(io.BytesIO(base64.b64decode(thumbnail.jpeg))).convert("L")) > 127
    )
    corners = np.array(thumbnail.overlays[0].outlines.strip("MZ").split(), float).reshape(4, 2)
    assert thumbnail.is_detail == is_detail
    assert (
        np.abs(corners[[0, 2]] - [bright_pixels.min(axis=0)[::-1], bright_pixels.max(axis=0)[::-1] + 1]).max()
        <= 1
    )
    assert np.ptp(corners, axis=0).min() >= 10
