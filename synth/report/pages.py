"""Renders the HTML pages. All but the review page are self-contained, and bounded in size for any dataset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import orjson

from synth.output.files import SIGNATURE
from synth.report import charts
from synth.report.overlays import get_class_colour
from synth.report.thumbnails import Thumbnail
from synth.results.balance import BalanceResult
from synth.results.findings import format_count, group_findings
from synth.results.scores import GROUP_TITLES, format_duration

if TYPE_CHECKING:
    from jinja2 import Environment

    from synth.results.compare import CompareResult
    from synth.results.inspect import InspectResult

_MAX_TABLE_ROWS = 200
MAX_SIZE_CHARTS = 36
_MAX_CONFUSION_CLASSES = 30

Gallery = Mapping[int, Sequence[Thumbnail]]  # by class


@dataclass(frozen=True)
class SizeChart:
    """Holds one class's object size histograms and medians, in pixels at an image size of 640."""

    cls: int
    medians: Sequence[float]
    histograms: Sequence[Sequence[int]]  # one histogram, or one before and one after balancing


@dataclass(frozen=True)
class ReproductionCommand:
    """Holds the shell command or Python code that reproduces an output."""

    code: str
    is_python: bool  # False for a shell command


def render_balance_page(
    result: BalanceResult,
    gallery: Gallery,
    outliers: Gallery,
    size_charts: Sequence[SizeChart],
    reproduction: ReproductionCommand,
) -> bytes:
    """Return the HTML report of a `balance` run, encoded as UTF-8."""
    classes = result.classes
    is_oversampled = [row.variety.sources_used > 0 for row in classes]
    displayed_classes = _select_classes(
        len(classes),
        _MAX_TABLE_ROWS,
        lambda cls: (classes[cls].status != "missed", not is_oversampled[cls], classes[cls].before),
    )
    # A class that was skipped for having too few objects would dominate both imbalance ratios.
    ratio_classes = [
        row
        for row in classes
        if row.before and not (row.status == "left alone" and row.cause and row.after == row.before)
    ]
    return _render_template(
        "balance",
        result,
        displayed_classes=displayed_classes,
        ratios=[
            _compute_imbalance_ratio([row.before for row in ratio_classes]),
            _compute_imbalance_ratio([row.after for row in ratio_classes]),
        ],
        excluded_class_count=sum(row.before > 0 for row in classes) - len(ratio_classes),
        gallery=gallery,
        outliers=outliers,
        size_charts=size_charts,
        reproduction=reproduction,
    )


def render_review_page(result: BalanceResult, tables: Mapping[str, Any]) -> bytes:
    """Return the review page of a `balance` run, with `tables` embedded as JSON, encoded as UTF-8."""
    names = [row.name for row in result.classes]
    colours = [_format_class_colour(cls) for cls in range(len(names))]
    encoded = orjson.dumps({"names": names, "colours": colours, **tables}, option=orjson.OPT_SERIALIZE_NUMPY)
    # Without a literal "<", no class or file name can end the script element.
    return _render_template("review", result, tables_json=encoded.decode().replace("<", "\\u003c"))


def render_inspect_page(result: "InspectResult", gallery: Gallery, outliers: Gallery) -> bytes:
    """Return the HTML report of an `inspect` run, encoded as UTF-8."""
    totals = [sum(row.objects.values()) for row in result.classes]
    size_charts = [
        SizeChart(cls, row.size_percentiles[1:2], [row.size_histogram])
        for cls in _select_classes(len(totals), MAX_SIZE_CHARTS, lambda cls: (not totals[cls], totals[cls]))
        if (row := result.classes[cls]).size_percentiles
    ]
    displayed_classes = _select_classes(len(totals), _MAX_TABLE_ROWS, totals.__getitem__)
    return _render_template(
        "inspect",
        result,
        displayed_classes=displayed_classes,
        totals=totals,
        outliers=outliers,
        gallery=gallery,
        size_charts=size_charts,
    )


def render_compare_page(result: "CompareResult") -> bytes:
    """Return the HTML report of a `compare` experiment, encoded as UTF-8."""
    classes = result.classes

    def select_rarest_classes(max_count: int) -> list[int]:
        """Return up to `max_count` class IDs, preferring scored classes, then rare ones, then small ones."""
        return _select_classes(
            len(classes),
            max_count,
            lambda cls: (not classes[cls].scored, not classes[cls].rare, classes[cls].train),
        )

    names = [row.name for row in classes]
    displayed_classes = select_rarest_classes(_MAX_TABLE_ROWS)
    confusion_classes = select_rarest_classes(_MAX_CONFUSION_CLASSES)
    return _render_template(
        "compare",
        result,
        displayed_classes=displayed_classes,
        groups=GROUP_TITLES,
        axis=charts.Axis.from_differences(
            difference for row in result.comparisons for difference in row.groups.values()
        ),
        class_axis=charts.Axis.from_differences(
            row.classes[cls] for row in result.comparisons for cls in displayed_classes
        ),
        matrices=[
            charts.merge_confusion_matrix(arm.confusion, names, confusion_classes) for arm in result.arms
        ],
    )


def _select_classes(class_count: int, max_count: int, sort_key: Callable[[int], Any]) -> list[int]:
    """Return the `max_count` class IDs with the lowest `sort_key`, in ascending ID order."""
    return sorted(sorted(range(class_count), key=sort_key)[:max_count])


def _compute_imbalance_ratio(counts: list[int]) -> float | None:
    """Return the largest count divided by the smallest non-zero count, or None if all are zero."""
    return max(counts) / min(filter(None, counts)) if any(counts) else None


def _render_template(
    name: str, result: "BalanceResult | InspectResult | CompareResult", **context: Any
) -> bytes:
    """Render the template `<name>.html` with `result` and `context`, and return it as UTF-8."""
    names = [row.name for row in result.classes]
    template = _get_template_environment().get_template(f"{name}.html")
    page = template.render(result=result, names=names, **context)
    # File names that aren't UTF-8 reach Python as lone surrogates.
    return page.encode("utf-8", "backslashreplace")


@cache
def _get_template_environment() -> "Environment":
    """Return the cached Jinja environment with the templates' globals and filters."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("synth.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # each template is rendered once, so folding constants costs more than it saves
    )
    template_directory = files("synth.report") / "templates"
    environment.globals.update(
        style=(template_directory / "page.css").read_text("utf-8"),
        script=(template_directory / "page.js").read_text("utf-8"),
        generator=SIGNATURE,
        build_histogram_paths=charts.build_histogram_paths,
        group_findings=group_findings,
    )
    environment.filters.update(
        number=_format_number,
        format_count=format_count,
        format_duration=format_duration,
        colour=_format_class_colour,
        percent_of=lambda value, total: round(100 * value / (total or 1), 2),
    )
    return environment


def _format_class_colour(cls: int) -> str:
    """Return the colour of class ID `cls` in CSS hexadecimal notation."""
    return f"#{bytes(get_class_colour(cls)).hex()}"


def _format_number(value: float | None, sign: str = "") -> str:
    """Format a number with thousands separators and a Unicode minus, or None as "n/a".

    Floats get one decimal. `sign` is the sign option of a format specification, such as "+".
    """
    if value is None:
        return "n/a"
    return format(value, f"{sign},.1f" if isinstance(value, float) else f"{sign},").replace("-", "−")
