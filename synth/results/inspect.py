"""Defines the result of `inspect`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth.core.dataset import format_location
from synth.core.findings import Finding, summarise_findings
from synth.results.balance import ClassBalance
from synth.results.base import Result, Table
from synth.results.findings import format_count

_MAX_DISPLAYED_PAIRS = 10


@dataclass(frozen=True)
class SplitProfile:
    """Holds the image and object counts of one split."""

    name: str  # train, val, test, or "unsplit"
    images: int
    objects: int
    backgrounds: int  # images with no label
    generated: int  # images that synth made
    families: int  # groups of duplicates, augmented copies or adjacent frames, without generated images


@dataclass(frozen=True)
class ClassProfile:
    """Holds one class's counts and object size distribution.

    A size is the square root of a box's area, in pixels, with the image's long side scaled to 640.
    """

    name: str
    objects: dict[str, int]  # by split
    images: dict[str, int]
    rare: bool
    images_alone: int  # images that contain no other class
    size_percentiles: list[float] | None  # 5th, 50th and 95th
    size_histogram: list[int]  # objects in each bin of `InspectResult.size_edges`


@dataclass(frozen=True)
class ClassPair:
    """Counts the images in which two classes co-occur. `first` is the class that is in fewer images."""

    first: str
    second: str
    images: int
    share: float  # fraction of the images of `first` that also contain `second`


@dataclass(frozen=True)
class Forecast:
    """Holds the counts and output size that `balance` would produce with the same settings."""

    classes: list[ClassBalance]
    synthetic_images: int
    estimated_bytes: int
    advice: list[str]


@dataclass(frozen=True)
class InspectResult(Result):
    """Holds a dataset's statistics and findings, and an optional balancing forecast."""

    dataset: Path | list[Path]  # a list for merged datasets
    source_format: str
    task: str
    median_image_size: list[int]
    splits: list[SplitProfile]
    classes: list[ClassProfile]
    imbalance: float | None  # ratio of the largest to the smallest non-zero train object count
    size_edges: list[float]  # histogram bin edges; the first and last bins include out-of-range sizes
    pairs: list[ClassPair]  # over all splits, highest share first
    forecast: Forecast | None
    findings: list[Finding]
    scarce: list[str]  # classes that `balance` oversamples by default
    report: Path | None = None

    def build_sections(self) -> list[Table | str]:
        """Return the statistics, then the report's path if one was written."""
        return [*self._build_statistics_sections(), *([f"Wrote {self.report}"] if self.report else [])]

    def _build_statistics_sections(self) -> list[Table | str]:
        """Return the split, class, size and co-occurrence tables, the findings and the forecast."""
        width, height = self.median_image_size
        location = format_location(self.dataset)
        title = f"{location} ({self.source_format}, {self.task}; median image {width}×{height})"
        sections: list[Table | str] = [
            self._build_split_table(title),
            self._build_class_table(),
            self._build_size_table(),
        ]
        if self.pairs:
            sections.append(self._build_cooccurrence_table())
        lines = summarise_findings(self.findings)
        if self.imbalance:
            lines.append(f"The largest class has {self.imbalance:,.1f}× the train objects of the smallest.")
        if self.forecast is None:
            scarce_line = f"Scarce, so `balance` raises them by default: {', '.join(self.scarce)}."
            lines.append(
                scarce_line if self.scarce else "No class is scarce, so balancing is unlikely to help."
            )
            return [*sections, "\n".join([*lines, "Add --target to see what balancing would take."])]
        return [*sections, *(["\n".join(lines)] if lines else []), *_build_forecast_sections(self.forecast)]

    def _build_split_table(self, title: str) -> Table:
        """Return a table of counts by split, without the "generated" column when it is all zero."""
        columns = ["split", "images", "objects", "backgrounds", "unrelated images", "generated"]
        rows: list[list[Any]] = [
            [split.name, split.images, split.objects, split.backgrounds, split.families, split.generated]
            for split in self.splits
        ]
        column_count = len(columns) - (not any(split.generated for split in self.splits))
        return Table(title, columns[:column_count], [row[:column_count] for row in rows])

    def _build_class_table(self) -> Table:
        """Return a table of each class's object and image counts by split."""
        split_names = [split.name for split in self.splits]
        rows: list[list[Any]] = [
            [
                profile.name,
                *(count[name] for name in split_names for count in (profile.objects, profile.images)),
                "rare" * profile.rare,
            ]
            for profile in self.classes
        ]
        return Table(
            "Objects", ["class", *(text for name in split_names for text in (name, "in images")), ""], rows
        )

    def _build_size_table(self) -> Table:
        """Return a table of each class's 5th, 50th and 95th percentile object size."""
        rows: list[list[Any]] = [
            [profile.name, *map(round, profile.size_percentiles)]
            for profile in self.classes
            if profile.size_percentiles
        ]
        return Table("Object size in pixels, at an image size of 640", ["class", "5%", "median", "95%"], rows)

    def _build_cooccurrence_table(self) -> Table:
        """Return a table of the class pairs with the highest co-occurrence fractions."""
        rows: list[list[Any]] = [
            [pair.first, pair.second, pair.images, round(100 * pair.share)]
            for pair in self.pairs[:_MAX_DISPLAYED_PAIRS]
        ]
        return Table("Classes that appear together", ["class", "beside", "images", "% of its images"], rows)


def _build_forecast_sections(forecast: Forecast) -> list[Table | str]:
    """Return the forecast's count table and a paragraph with its causes, output size and advice."""
    rows: list[list[Any]] = [
        [row.name, row.before, row.target, row.after, row.status] for row in forecast.classes
    ]
    cost = (
        f"Balancing would add {format_count(forecast.synthetic_images, 'image')}, "
        f"and the output would take about {forecast.estimated_bytes / 1e6:,.0f} MB."
    )
    causes = [f"{row.name}: {row.status}. {row.cause}" for row in forecast.classes if row.cause]
    return [
        Table("Train objects, if balanced", ["class", "before", "target", "after", "status"], rows),
        "\n".join([*causes, cost, *forecast.advice]),
    ]
