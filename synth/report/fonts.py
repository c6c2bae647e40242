"""Selects fonts for the class and file names on a contact sheet, so that no missing glyph is drawn."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from PIL import ImageFont, features
from PIL.ImageFont import FreeTypeFont

_DEFAULT_FONT = ""  # the font that is bundled with Pillow
# Fonts with wide Unicode coverage on Linux, macOS and Windows. Pillow searches the system's font directories.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "NanumGothic.ttf",
    "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf", "FreeSerif.ttf",
    "Arial Unicode.ttf", "AppleSDGothicNeo.ttc",
    "segoeui.ttf", "msyh.ttc", "malgun.ttf", "YuGothR.ttc", "Nirmala.ttf", "Nirmala.ttc", "LeelawUI.ttf",
)  # fmt: skip
_UNASSIGNED_CHARACTER = "\U0010ffff"


def select_font(text: str, size: int, fallback_text: str = "") -> tuple[str, FreeTypeFont]:
    """Return `text`, normalized to one line, and a font of `size` pixels that has all of its glyphs.

    If no installed font can render it, return `fallback_text`, which must be ASCII, and the default font.
    """
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not _needs_shaping(text) or features.check("raqm"):
        for font_name in _iterate_font_names(text):
            if all(_has_glyph(font_name, character) for character in set(text) - {" "}):
                return text, _load_font(font_name, size)
    return fallback_text, _load_font(_DEFAULT_FONT, size)


def _needs_shaping(text: str) -> bool:
    """Return whether `text` has right-to-left or combining characters, which need the Raqm layout engine."""
    return any(
        unicodedata.bidirectional(character) in ("R", "AL") or unicodedata.category(character)[0] == "M"
        for character in text
    )


def _iterate_font_names(text: str) -> Iterator[str]:
    """Yield the file names of the fonts to try for `text`, in order of preference."""
    yield _DEFAULT_FONT
    yield from _SYSTEM_FONTS
    # Noto has a file for each script.
    yield f"NotoSans{unicodedata.name(max(text), '').partition(' ')[0].title()}-Regular.ttf"


@cache
def _load_font(font_name: str, size: int) -> FreeTypeFont:
    """Load a font by file name at `size` pixels. Raise OSError if it is not installed."""
    font = ImageFont.truetype(font_name, size) if font_name else ImageFont.load_default(size)
    assert isinstance(font, FreeTypeFont)
    return font


@cache
def _load_unshaped_font(font_name: str) -> FreeTypeFont | None:
    """Load a font without shaping, so that each character is one glyph. Return None if not installed."""
    with suppress(OSError):
        if font_name == _DEFAULT_FONT:
            return _load_font(_DEFAULT_FONT, 16)
        return ImageFont.truetype(font_name, 16, layout_engine=ImageFont.Layout.BASIC)
    return None


@cache
def _has_glyph(font_name: str, character: str) -> bool:
    """Return whether the font is installed and renders `character` differently from a missing glyph."""
    font = _load_unshaped_font(font_name)
    return font is not None and bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED_CHARACTER))
