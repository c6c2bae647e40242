"""Draws the contact sheet: source images next to synthetic images, with their labels."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw, PngImagePlugin

from synth.core.dataset import Objects
from synth.core.table import Array
from synth.geometry.boxes import compute_box_areas, compute_box_sizes, compute_intersection_areas
from synth.output.files import SIGNATURE
from synth.report.fonts import select_font
from synth.report.overlays import Colour, LabelledImage, Viewport, get_class_colour

# Lengths are in sheet pixels.
_SHEET_WIDTH = 1680
_MARGIN = 24
_GAP = 8
_HEADING_HEIGHT = 34
_CAPTION_HEIGHT = 26
_SMALL_OBJECT_THRESHOLD = 24  # a thick outline would hide an object with a shorter side

_BACKGROUND_COLOUR = (22, 24, 29)
_TEXT_COLOUR = (236, 238, 242)
_SECONDARY_TEXT_COLOUR = (150, 157, 170)
_REGION_COLOUR = (255, 255, 255)

_SUBPIXEL_BITS = 4
_LEGEND = "A white frame marks the part of a source that went into the result. It is not a label."


@dataclass(frozen=True, eq=False)
class Panel:
    """Describes one captioned image on the sheet."""

    image: LabelledImage
    role: str  # "source", "original", or the synthesis method
    region: Array | None = None  # corners (4, 2) of the region that source and result share; None for all


@dataclass(frozen=True, eq=False)
class Cell:
    """Describes one example of a class: a source image and its result, or a single image."""

    cls: int
    note: str
    panels: Sequence[Panel]


def draw_sheet(cells: Sequence[Cell], names: Sequence[str], large: bool, workers: int) -> Image.Image:
    """Return an RGB contact sheet of `cells`, with four images per row, or two if `large` is true."""
    panels_per_cell = max(len(cell.panels) for cell in cells)
    column_count = min((2 if large else 4) // panels_per_cell, len(cells))
    row_count = -(-len(cells) // column_count)
    column_width = (_SHEET_WIDTH - _MARGIN) // max(column_count, 2 // panels_per_cell)
    panel_width = (column_width - _MARGIN - _GAP * (panels_per_cell - 1)) // panels_per_cell
    panels = [panel for cell in cells for panel in cell.panels]
    aspect_ratio = np.median([panel.image.size[1] / panel.image.size[0] for panel in panels])
    panel_height = round(panel_width * np.clip(aspect_ratio, 0.3, 1.5))
    row_height = _HEADING_HEIGHT + panel_height + _CAPTION_HEIGHT + _GAP

    with ThreadPoolExecutor(workers) as pool:
        rendered = iter(
            list(pool.map(lambda panel: _render_panel(panel, (panel_width, panel_height)), panels))
        )
    sheet_size = _MARGIN + column_count * column_width, 2 * _MARGIN + row_count * row_height
    sheet = Image.new("RGB", sheet_size, _BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(sheet)
    for cell_index, cell in enumerate(cells):
        row, column = divmod(cell_index, column_count)
        left = _MARGIN + column * column_width
        top = _MARGIN // 2 + row * row_height
        _draw_heading(draw, cell, names, (left, top + _HEADING_HEIGHT // 2), column_width - _MARGIN)
        for panel_index, panel in enumerate(cell.panels):
            x = left + panel_index * (panel_width + _GAP)
            y = top + _HEADING_HEIGHT
            image = _draw_class_tags(*next(rendered), names, cell.cls)
            sheet.paste(image, (x, y))
            _draw_caption(draw, panel, (x, y + image.height + _CAPTION_HEIGHT // 2), panel_width)
    if any(panel.region is not None for panel in panels):
        position = _MARGIN, sheet.height - _MARGIN
        _draw_text(draw, _LEGEND, position, max_width=sheet.width, colour=_SECONDARY_TEXT_COLOUR)
    return sheet


def encode_sheet(sheet: Image.Image, png: bool = False) -> bytes:
    """Encode the sheet as JPEG, or as PNG if `png` is true, with synth's signature as its comment."""
    stream = io.BytesIO()
    if png:
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text("Comment", SIGNATURE)
        sheet.save(stream, "PNG", pnginfo=metadata, compress_level=1)
    else:
        # Chroma subsampling would blur the thin coloured outlines.
        sheet.save(stream, "JPEG", quality=88, subsampling=0, comment=SIGNATURE)
    return stream.getvalue()


def find_unrenderable_classes(cells: Sequence[Cell], names: Sequence[str]) -> dict[str, int]:
    """Return the ID, by name, of each class in `cells` whose name no installed font can render."""
    classes = {cls for cell in cells for panel in cell.panels for cls in panel.image.objects.cls.tolist()}
    return {names[cls]: cls for cls in sorted(classes) if not select_font(names[cls], 12)[0]}


def _format_fallback_name(cls: int) -> str:
    """Return the ASCII text to draw for a class whose name no installed font can render."""
    return f"class {cls}"


def _draw_heading(
    draw: ImageDraw.ImageDraw, cell: Cell, names: Sequence[str], position: tuple[int, int], width: int
) -> None:
    """Draw a cell's colour swatch, class name and note within `width` pixels of `position` (left, middle)."""
    left, y = position
    draw.rounded_rectangle((left, y - 7, left + 14, y + 7), 3, get_class_colour(cell.cls))
    fallback_text = _format_fallback_name(cell.cls)
    name_end = _draw_text(
        draw, names[cell.cls], (left + 22, y), max_width=width / 2, font_size=19, fallback_text=fallback_text
    )
    note_width = left + width - name_end - 12
    _draw_text(
        draw, cell.note, (name_end + 12, y), max_width=note_width, font_size=15, colour=_SECONDARY_TEXT_COLOUR
    )


def _draw_caption(draw: ImageDraw.ImageDraw, panel: Panel, position: tuple[int, int], width: int) -> None:
    """Draw a panel's role and file name within `width` pixels of `position` (left, middle)."""
    left, y = position
    x = _draw_text(draw, panel.role, position, max_width=width) + 8
    file_name = panel.image.path.rpartition("/")[2]
    _draw_text(draw, file_name, (x, y), max_width=left + width - x, colour=_SECONDARY_TEXT_COLOUR)


def _render_panel(panel: Panel, max_size: tuple[int, int]) -> tuple[Viewport, Array]:
    """Scale a panel's image to fit `max_size` and draw its outlines and keypoints.

    Return the viewport and the RGB pixels, of shape (height, width, 3).
    """
    viewport = Viewport(panel.image, max_size)
    objects = panel.image.objects
    pixels = cv2.cvtColor(viewport.render_pixels(), cv2.COLOR_BGR2RGB)
    thickness = 2 if max_size[0] > _SHEET_WIDTH / 4 and len(objects) < 100 else 1
    if panel.region is not None:
        region = viewport.transform_points(panel.region)
        _draw_outlines(pixels, [region], _BACKGROUND_COLOUR, thickness + 2)
        _draw_outlines(pixels, [region], _REGION_COLOUR, thickness)
    radius = (thickness + 2) << _SUBPIXEL_BITS
    for cls in np.unique(objects.cls).tolist():
        class_objects = objects[objects.cls == cls]
        colour = get_class_colour(cls)
        is_small = (
            compute_box_sizes(class_objects.box).min(axis=1) * viewport.scale.min() < _SMALL_OBJECT_THRESHOLD
        )
        _draw_outlines(pixels, viewport.get_outlines(class_objects[is_small]), colour, 1)
        _draw_outlines(pixels, viewport.get_outlines(class_objects[~is_small]), colour, thickness)
        for point, is_visible in zip(*viewport.get_keypoints(class_objects), strict=True):
            centre = _to_fixed_point(point).tolist()
            circle_thickness = cv2.FILLED if is_visible else 1
            cv2.circle(pixels, centre, radius, colour, circle_thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    return viewport, pixels


def _draw_outlines(pixels: Array, rings: list[Array], colour: Colour, thickness: int) -> None:
    """Draw anti-aliased closed rings, each of shape (vertices, 2), on `pixels` in place."""
    # Inset by half a pixel, because half of a line on the image border would be clipped.
    max_point = np.subtract(pixels.shape[1::-1], 0.5)
    clipped_rings = [_to_fixed_point(ring.clip(0.5, max_point)) for ring in rings]
    cv2.polylines(pixels, clipped_rings, True, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _to_fixed_point(points: Array) -> Array:
    """Convert continuous coordinates to OpenCV's fixed-point ones, whose origin is a pixel centre."""
    return np.rint((points - 0.5) * (1 << _SUBPIXEL_BITS)).astype(np.int32)


def _draw_class_tags(
    viewport: Viewport, pixels: Array, names: Sequence[str], first_class: int
) -> Image.Image:
    """Return `pixels` as an image with one name tag per class, starting with `first_class`.

    Each tag is drawn on the class's largest object where it overlaps no earlier tag.
    """
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    objects = viewport.image.objects
    drawn_tags = np.empty((0, 4))
    font_size = 15 if image.width > _SHEET_WIDTH / 4 else 12
    for cls in sorted(set(objects.cls.tolist()), key=lambda cls: cls != first_class):
        text, font = select_font(names[cls], font_size, _format_fallback_name(cls))
        text = text[:30]
        tag_size = np.array([font.getlength(text) + 6, font_size + 4])
        class_objects = objects[objects.cls == cls]
        largest_first = class_objects[
            np.argsort(-compute_box_areas(class_objects.box).round(), kind="stable")
        ]
        corners = viewport.transform_points(_compute_tag_positions(largest_first)) - (0, tag_size[1])
        corners = corners.clip(0, np.maximum(viewport.size - tag_size, 0))
        tags = np.hstack([corners, corners + tag_size])
        for tag in tags[~compute_intersection_areas(tags[:, None], drawn_tags).any(axis=1)][:1]:
            draw.rectangle(tag.tolist(), get_class_colour(cls))
            draw.text((tag[0] + 3, tag[1] + tag_size[1] / 2), text, fill="black", font=font, anchor="lm")
            drawn_tags = np.vstack([drawn_tags, tag])
    return image


def _compute_tag_positions(objects: Objects) -> Array:
    """Return each box's top left corner, or the nearest point of its polygon, with shape (objects, 2)."""
    points = objects.box[:, :2].copy()
    has_polygon = ~shapely.is_missing(objects.polygon)
    lines = shapely.shortest_line(objects.polygon[has_polygon], shapely.points(points[has_polygon]))
    points[has_polygon] = shapely.get_coordinates(lines)[::2]
    return points


def _draw_text(
    draw: ImageDraw.ImageDraw,
    text: str,
    position: tuple[float, float],
    *,
    max_width: float,
    font_size: int = 14,
    colour: Colour = _TEXT_COLOUR,
    fallback_text: str = "",
) -> float:
    """Draw `text` at `position` (left, middle), truncated to `max_width` pixels. Return its right edge.

    `fallback_text` is drawn instead when no installed font can render `text`.
    """
    text, font = select_font(text[:200], font_size, fallback_text)
    if (width := font.getlength(text)) > max_width:
        text = text[: max(int(len(text) * max_width / width) - 4, 0)] + "..."
    draw.text(position, text, fill=colour, font=font, anchor="lm")
    return position[0] + font.getlength(text)
