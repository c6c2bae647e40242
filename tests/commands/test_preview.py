"""Tests `synth preview` end to end."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from click.testing import CliRunner
from PIL import Image

import synth
from synth.cli.main import main
from synth.core.dataset import Objects
from synth.report import fonts
from synth.report.overlays import LabelledImage, get_class_colour
from synth.report.sheet import Cell, Panel, draw_sheet
from tests.report.builders import SPECIAL_CHARACTER_NAMES, build_many_class_dataset, read_files
from tests.synthesis.shapes import make_shape_dataset

pytestmark = pytest.mark.usefixtures("in_temporary_directory")


def compute_differing_pixel_fraction(*paths):
    first, second = (np.asarray(Image.open(path), np.int16) for path in paths)
    return (np.abs(first - second).max(axis=2) > 60).mean()


@pytest.mark.parametrize("method", ["auto", "image", "tiles", "paste", "duplicate"])
def test_planned_preview_matches_the_written_output(special_character_dataset, method):
    keywords = {"target": 40, "method": method, "seed": 3, "recipe": {"rotation": {"range": [-30, 30]}}}
    planned = synth.preview(special_character_dataset, out="planned.png", **keywords)
    result = synth.balance(special_character_dataset, out="out", **keywords)
    written = synth.preview("out", out="written.png")

    assert (planned.planned, written.planned) == (True, False)
    assert planned.examples == written.examples
    assert all(example.source and Path("out", example.file).is_file() for example in planned.examples)
    expected_counts = {
        row.name: (row.before, row.after - row.before) for row in result.classes if row.after > row.before
    }
    assert {row.name: (row.original, row.synthetic) for row in planned.classes} == expected_counts
    # The two sheets differ only by JPEG compression and the rounding of written labels.
    assert compute_differing_pixel_fraction("planned.png", "written.png") < 0.002
    if method != "duplicate":
        synth.preview(special_character_dataset, out="other.png", **{**keywords, "seed": 4})
        assert compute_differing_pixel_fraction("planned.png", "other.png") > 0.002


def test_preview_reuses_the_splits_of_a_previous_output(tmp_path):
    dataset = make_shape_dataset(tmp_path / "drawn", images=20)
    unsplit = replace(dataset, images=replace(dataset.images, split=np.full(20, -1, np.int8)))
    synth.balance(unsplit, target="max", seed=1)
    planned_examples = synth.preview(unsplit, target="max", seed=2).examples
    synth.balance(unsplit, target="max", seed=2, overwrite=True)
    written_examples = synth.preview("balanced").examples
    assert [(example.file, Path(example.source).name) for example in planned_examples] == [
        (example.file, Path(example.source).name) for example in written_examples
    ]
    assert synth.preview(unsplit, target="max", seed=2, splits_from="nowhere").examples != planned_examples


def test_planning_arguments_on_an_output_directory_trigger_a_new_plan(balance_result):
    result = synth.preview(balance_result.out, target=50)
    assert result.planned
    assert [row.original + row.synthetic for row in result.classes] == [50] * 3


def test_cli_previews_a_single_class(special_character_dataset):
    cli_result = CliRunner().invoke(
        main,
        [
            "preview",
            str(special_character_dataset),
            "--class",
            SPECIAL_CHARACTER_NAMES[2],
            "--count",
            "3",
            "--json",
        ],
    )
    result = json.loads(cli_result.stdout)
    assert [example["name"] for example in result["examples"]] == [SPECIAL_CHARACTER_NAMES[2]] * 3
    assert len({example["file"] for example in result["examples"]}) == 3
    assert "_sheet" not in result
    assert [path.name for path in Path().iterdir()] == [result["out"]] == ["preview.jpg"]


def test_class_without_synthetic_objects_shows_original_images(special_character_dataset):
    result = synth.preview(special_character_dataset, classes="common", target="min")
    assert {(example.method, example.source) for example in result.examples} == {("original", None)}
    assert "no synthetic objects" in str(result)


def test_undersampled_sources_are_omitted(special_character_dataset):
    result = synth.balance(
        special_character_dataset,
        target={"common": 12, SPECIAL_CHARACTER_NAMES[2]: 20},
        undersample=True,
        method="tiles",
    )
    assert result.left_out_images
    examples = synth.preview("balanced").examples
    assert examples
    assert all(example.source is None or Path("balanced", example.source).is_file() for example in examples)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"classes": "comon"}, "Did you mean 'common'"), ({"count": 0}, "at least 1"), ({"out": "dir"}, ".jpg")],
)
def test_invalid_arguments_raise_usage_error(special_character_dataset, arguments, message):
    with pytest.raises(synth.UsageError, match=message):
        synth.preview(special_character_dataset, **arguments)


def test_sheet_never_overwrites_a_user_file_or_enters_the_dataset(
    special_character_dataset, tmp_path, monkeypatch
):
    original_files = read_files(special_character_dataset)
    Image.new("RGB", (8, 8)).save("preview.jpg")
    with pytest.raises(synth.OutputError, match="did not make it"):
        synth.preview(special_character_dataset)
    assert Image.open("preview.jpg").size == (8, 8)
    with pytest.raises(synth.OutputError, match="one of the dataset's images"):
        synth.preview(special_character_dataset, out=special_character_dataset / "images/train/new.jpg")
    monkeypatch.chdir(special_character_dataset)
    assert synth.preview().out == synth.preview(seed=1).out == tmp_path / "cache/synth/preview.jpg"
    assert read_files(special_character_dataset) == original_files


def test_notebook_representation_is_the_sheet(special_character_dataset):
    result = synth.preview(special_character_dataset, count=1)
    assert result._repr_jpeg_() == result.out.read_bytes()
    assert result._repr_html_().startswith("<img")
    assert "<script>" not in result._repr_html_()


def test_example_count_is_capped():
    result = synth.preview(build_many_class_dataset(100), target=8)
    assert len(result.examples) == 40
    assert "60 larger classes" in str(result)


def render_single_image_sheet(objects, name="thing"):
    """Return the sheet of one black image, cropped to it. The image has its cell's width, so is unscaled."""
    image = LabelledImage("a.jpg", np.array([804, 400]), objects, lambda _: np.zeros((400, 804, 3), np.uint8))
    sheet = np.asarray(draw_sheet([Cell(0, "", [Panel(image, "original")])], [name], True, 1), int)
    top, left = np.argwhere(sheet.sum(axis=2) == 0).min(axis=0)
    return sheet[top : top + 400, left : left + 804]


def test_boxes_polygons_holes_and_keypoints_are_drawn_at_their_coordinates():
    rotated = shapely.Polygon([(400, 100), (500, 200), (400, 300), (300, 200)])
    polygon_with_hole = shapely.box(600, 100, 780, 300) - shapely.box(650, 150, 700, 250)
    keypoints = np.zeros((3, 3, 3))
    keypoints[0] = [(120, 200, 2), (160, 200, 1), (140, 250, 0)]
    boxes = [(100, 100, 200, 300), rotated.bounds, polygon_with_hole.bounds]
    pixels = render_single_image_sheet(
        Objects.from_columns(
            [0] * 3, [0] * 3, boxes, polygon=[None, rotated, polygon_with_hole], keypoints=keypoints
        )
    )
    has_class_color = np.abs(pixels - get_class_colour(0)).max(axis=2) < 90
    for x, y in [(100, 200), (150, 299), (450, 150), (350, 250), (650, 200), (779, 200), (120, 200)]:
        assert has_class_color[y, x], (x, y)
    for x, y in [(104, 200), (300, 299), (499, 120), (160, 200), (140, 250)]:
        assert not has_class_color[y, x], (x, y)
    assert pixels[195:205, 155:165].any()  # a hidden keypoint is a ring


def test_name_without_a_font_is_replaced_by_the_class_id(tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "_iterate_font_names", lambda text: [""])
    result = synth.preview(make_shape_dataset(tmp_path / "drawn", names=("a", "고양이", "b")))
    assert result.numbered == {"고양이": 1}
    assert "고양이 is class 1" in str(result)
    box = Objects.from_columns([0], [0], [(100, 100, 200, 300)])
    assert (render_single_image_sheet(box, "고양이") == render_single_image_sheet(box, "class 0")).all()


def test_system_font_renders_glyphs_missing_from_the_builtin_font():
    if fonts._load_unshaped_font("DejaVuSans.ttf") is None:
        pytest.skip("DejaVu Sans is not installed")
    box = Objects.from_columns([0], [0], [(100, 100, 200, 300)])
    assert fonts.select_font("кошка", 12, "class 0")[0] == "кошка"
    # Two rows of missing-glyph boxes would be the same.
    assert (render_single_image_sheet(box, "кошка") != render_single_image_sheet(box, "мышка")).any()


@pytest.mark.parametrize("format", ["coco", "csv", "voc"])
def test_output_in_any_format_shows_its_sources(special_character_dataset, format):
    planned = synth.preview(special_character_dataset, target="max", count=1)
    assert (
        synth.preview(
            synth.balance(special_character_dataset, target="max", format=format).out, count=1
        ).examples
        == planned.examples
    )


@pytest.mark.parametrize("task", ["obb", "pose"])
def test_oriented_boxes_and_keypoints_appear_in_the_sheet_and_the_report(tmp_path, task):
    dataset = make_shape_dataset(tmp_path / "drawn", task)
    if task == "pose":
        boxes = dataset.objects.box
        centres = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, np.full(len(boxes), 2)])
        dataset = replace(dataset, objects=replace(dataset.objects, keypoints=centres[:, None]))
    synth.preview(dataset, target="max", out="planned.png", count=1)
    page = synth.balance(dataset, target="max", format="yolo").report.read_text("utf-8")
    assert synth.preview("balanced", out="written.png", count=1, task=task).examples
    assert compute_differing_pixel_fraction("planned.png", "written.png") < 0.002
    assert ('class="keypoints" d="M' in page) == (task == "pose")
