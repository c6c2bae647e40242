"""Parse and format the numeric rows of many YOLO label files at once."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import orjson

from synth.core.table import Array, expand_ranges
from synth.formats.reading import parse_floats

_FILES_PER_BATCH = 2_000  # bounds the memory that tokens take
_SEPARATORS_TO_SPACES = bytes.maketrans(b"\t\x0b\x0c,;", b"     ")
_WHITESPACE_TO_COMMAS = bytes.maketrans(b" \n", b",,")
_DECIMAL_COMMA_LINE = re.compile(r"(?m)^(?=.*\d[ \t;]+-?\d)[^.\n]*$")


@dataclass(frozen=True)
class Rows:
    """Holds rows of varying length. Row `i` is `values[start[i] : start[i] + width[i]]`."""

    file: Array  # (row_count,) index of the source text
    line: Array  # (row_count,) 1-based line number
    width: Array  # (row_count,) number of columns
    start: Array  # (row_count,) offset into `values`
    values: Array  # (value_count,) with NaN for a non-numeric token

    def get_columns(self, rows: Array, first_column: int, column_count: int) -> Array:
        """Return the (len(rows), column_count) values from `first_column` on, of the rows at `rows`."""
        return self.values[self.start[rows, None] + np.arange(first_column, first_column + column_count)]

    def get_coordinates(self, rows: Array) -> Array:
        """Return the values after the class id of the rows at `rows`, concatenated into a flat array."""
        return self.values[expand_ranges(self.start[rows] + 1, self.start[rows] + self.width[rows])[1]]


def normalize_text(text: str) -> str:
    """Normalize line endings, decimal commas and non-breaking spaces, and remove byte order marks."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "," in text:
        text = _DECIMAL_COMMA_LINE.sub(lambda match: match[0].replace(",", "."), text)
    return text if text.isascii() else text.replace("\xa0", " ").replace("\ufeff", "")


def tokenize_line(text: str, line: int) -> list[str]:
    """Return the tokens on the 1-based `line` of `text`."""
    content = text.split("\n")[line - 1].encode().translate(_SEPARATORS_TO_SPACES)
    return [token.decode() for token in content.split()]


def parse_rows(texts: Sequence[str]) -> Rows:
    """Parse the non-blank lines of normalized `texts` into rows of floats.

    >>> rows = parse_rows(["0 .5\\n\\n1,2.5,x", "", "3"])
    >>> rows.file.tolist(), rows.line.tolist(), rows.width.tolist()
    ([0, 0, 2], [1, 3, 1], [2, 3, 1])
    """
    starts = range(0, len(texts) or 1, _FILES_PER_BATCH)
    batches = [_parse_batch(texts[start : start + _FILES_PER_BATCH], start) for start in starts]
    file, line, width, values = map(np.concatenate, zip(*batches, strict=True))
    return Rows(file, line, width, np.cumsum(width) - width, values)


def _parse_batch(texts: Sequence[str], first_file: int) -> tuple[Array, Array, Array, Array]:
    """Return the `file`, `line`, `width` and `values` of `Rows` for texts numbered from `first_file`."""
    content = "\n".join(["", *texts, ""]).encode().translate(_SEPARATORS_TO_SPACES)
    codes = np.frombuffer(content, np.uint8)
    is_newline = codes == ord("\n")
    is_whitespace = is_newline | (codes == ord(" "))
    token_starts = np.flatnonzero(is_whitespace[:-1] & ~is_whitespace[1:])
    widths = np.diff(np.searchsorted(token_starts, np.flatnonzero(is_newline)))
    first_lines = np.cumsum([0, *(text.count("\n") + 1 for text in texts)])
    lines = np.flatnonzero(widths)
    file = np.searchsorted(first_lines, lines, side="right") - 1
    values = _parse_tokens(content, is_whitespace)
    return file + first_file, lines - first_lines[file] + 1, widths[lines], values


def _parse_tokens(content: bytes, is_whitespace: Array) -> Array:
    """Return each whitespace-separated token as a float, or NaN. `is_whitespace` has one flag per byte."""
    # Parsing plain numbers as one JSON list takes half the time of calling `float` on each token.
    if not content.translate(None, b"0123456789.-+eE \n"):
        is_token_or_terminator = ~(is_whitespace[1:] & is_whitespace[:-1])
        codes = np.frombuffer(content.translate(_WHITESPACE_TO_COMMAS), np.uint8)[1:][is_token_or_terminator]
        with suppress(orjson.JSONDecodeError):  # `.5` and `01` are not valid JSON
            return parse_floats(orjson.loads(b"[%b]" % codes[:-1].tobytes()))
    return parse_floats(content.split())


def format_rows(classes: Array, values: Array, counts: Array, decimals: int) -> tuple[bytes, Array]:
    """Format line i as `classes[i]` followed by the next `counts[i]` of the flat array `values`.

    Return the text, and the (n + 1,) byte offsets of the start of each line and of the end of the text.

    >>> format_rows(np.array([12, 0]), np.array([0.5, 1, 0.25]), np.array([2, 1]), 2)
    (b'12 0.50 1.00\\n0 0.25\\n', array([ 0, 13, 20]))
    """
    # `np.round` decides ties, which `%f` alone would round differently. Adding 0.0 removes negative zeros.
    rounded = np.round(values, decimals) + 0.0
    field = b" %%.%df" % decimals
    rows = zip(classes.tolist(), counts.tolist(), strict=True)
    template = b"".join([b"%d%b\n" % (cls, field * count) for cls, count in rows])
    content = template % tuple(rounded.tolist())
    line_ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1
    return content, np.concatenate([[0], line_ends])
