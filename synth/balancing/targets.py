"""Parses `target` values into rules, and resolves the rules to one object count per class."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np
import yaml

from synth.core.errors import UsageError, format_unknown_name
from synth.core.table import Array
from synth.core.yaml_files import load_yaml

MIN_CLASS_OBJECTS = 5  # A smaller class is usually a labelling error.
# Oversampling classes with more objects cost the other classes accuracy, for no measurable gain.
SCARCE_OBJECT_THRESHOLD = 150
_MAX_SCARCE_RATIO = 0.1  # Relative to the largest class.
_DEFAULT_GROWTH_FACTOR = 5
MAX_ADDED_OBJECTS = 10_000_000  # Planning this many takes 15 minutes and gigabytes of memory.

_CSV_HEADER_PATTERN = re.compile("class|name|label|categor|target|count", re.IGNORECASE)
_CSV_AMOUNT_PATTERN = re.compile(r"-?\d[\d.,'\s]*[x×]?|max|min|keep", re.IGNORECASE)

SingleTarget = float | str | PurePath | Mapping[str, float | str]
Target = SingleTarget | Sequence[SingleTarget] | None
TargetRule = tuple[str | None, str]
"""A selector (a class name, "rare", or None for all classes) and an unparsed amount such as "5x"."""


@dataclass(frozen=True, eq=False)
class ClassTargets:
    """The resolved targets. Every array has shape (classes,)."""

    counts: Array  # Target number of train objects; the current number where `has_target` is false.
    has_target: Array
    is_protected: Array  # Undersampling must not remove objects of these classes.
    is_too_small: Array  # A general or "rare" rule skipped these: they are below MIN_CLASS_OBJECTS.


def parse_target(target: Target) -> list[TargetRule]:
    """Return the rules in a number, a string, a mapping, a YAML or CSV file, or a list of these.

    >>> parse_target([2500, "a=b=5x", {"cat": "keep"}])
    [(None, '2500'), ('a=b', '5x'), ('cat', 'keep')]
    """
    if target is None:
        return []
    if isinstance(target, Mapping):
        return [(str(name), str(amount)) for name, amount in target.items()]
    if isinstance(target, Sequence) and not isinstance(target, str):
        return [rule for part in target for rule in parse_target(part)]
    text = str(target)
    path = Path(text)
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml", ".csv") and path.is_file():
        rules = _read_csv_rules(path) if suffix == ".csv" else _read_yaml_rules(path)
        if not rules:
            raise UsageError(f"{path} names no class with its target")
        return rules
    name, separator, amount = text.rpartition("=")
    return [(name if separator else None, amount)]


def format_rules(rules: Sequence[TargetRule]) -> list[str]:
    """Return each rule as the string that `--target` accepts.

    >>> format_rules([(None, "2500"), ("cat", "keep")])
    ['2500', 'cat=keep']
    """
    return [amount if name is None else f"{name}={amount}" for name, amount in rules]


def validate_amounts(rules: Sequence[TargetRule]) -> None:
    """Raise `UsageError` if a rule's amount can't be parsed. This needs no dataset."""
    for _, amount in rules:
        _resolve_amount(amount, current_count=0, train_counts=np.empty(0, np.int64))


def find_scarce_classes(names: Sequence[str], train_counts: Array, rare_names: Sequence[str]) -> Array:
    """Return a (classes,) mask of the classes that balancing can be expected to help.

    A scarce class has few objects, and either is in `rare_names` or, if that is empty, has at most a tenth
    of the largest class's objects.
    """
    max_count = train_counts.max(initial=0)
    is_minority = np.isin(names, rare_names) if rare_names else train_counts <= _MAX_SCARCE_RATIO * max_count
    is_small = train_counts < min(SCARCE_OBJECT_THRESHOLD, max_count)
    return is_minority & (train_counts >= MIN_CLASS_OBJECTS) & is_small


def build_default_rules(
    names: Sequence[str], train_counts: Array, rare_names: Sequence[str]
) -> list[TargetRule]:
    """Return rules that grow each scarce class fivefold, up to the scarcity threshold, and keep the rest."""
    max_target = min(SCARCE_OBJECT_THRESHOLD, train_counts.max(initial=0))
    counts = np.minimum(_DEFAULT_GROWTH_FACTOR * train_counts, max_target)
    scarce_ids = np.flatnonzero(find_scarce_classes(names, train_counts, rare_names)).tolist()
    return [(None, "keep"), *((names[class_id], str(counts[class_id])) for class_id in scarce_ids)]


def resolve_targets(
    rules: Sequence[TargetRule], names: Sequence[str], train_counts: Array, is_rare: Array
) -> ClassTargets:
    """Return each class's target, given its current count and rarity, both of shape (classes,).

    A rule that names the class overrides the "rare" rule, which overrides the rule for all classes. A class
    under `MIN_CLASS_OBJECTS` gets a target only by name. Raise `UsageError` for an unknown class, conflicting
    rules, or more than `MAX_ADDED_OBJECTS` to add.
    """
    amounts: dict[str | None, str] = {}
    for selector, rule_amount in rules:
        if selector is not None and selector != "rare" and selector not in names:
            raise UsageError(f"target: {format_unknown_name('class', selector, names)}")
        if amounts.setdefault(selector, rule_amount) != rule_amount:
            raise UsageError(
                f"two targets for {selector or 'all classes'}: {amounts[selector]} and {rule_amount}"
            )

    counts = train_counts.copy()
    has_target, is_protected, is_too_small = np.zeros((3, len(names)), bool)
    for class_id, name in enumerate(names):
        current_count = int(train_counts[class_id])
        rare_amount = amounts.get("rare") if is_rare[class_id] and "rare" not in names else None
        amount = amounts.get(name) or rare_amount or amounts.get(None)
        if name not in amounts and current_count < MIN_CLASS_OBJECTS:
            is_protected[class_id] = True
            is_too_small[class_id] = bool(amount)
        elif amount and amount.strip().lower() == "keep":
            is_protected[class_id] = True
        elif amount:
            has_target[class_id] = True
            # Clamped to just above the limit, so that a huge amount fits in int64.
            max_count = current_count + MAX_ADDED_OBJECTS + 1
            counts[class_id] = min(_resolve_amount(amount, current_count, train_counts), max_count)
    if np.maximum(counts - train_counts, 0).sum() > MAX_ADDED_OBJECTS:
        raise UsageError(f"the target would add more than {MAX_ADDED_OBJECTS:,} objects, which is the limit")
    return ClassTargets(counts, has_target, is_protected, is_too_small)


def _resolve_amount(amount: str, current_count: int, train_counts: Array) -> int:
    """Return the object count that `amount` denotes for a class with `current_count` objects.

    `min` ignores classes under `MIN_CLASS_OBJECTS`, and a factor rounds up. Raise `UsageError` for any other
    text than `keep`, `max`, `min`, a factor or a positive integer.
    """
    text = amount.strip().lower()
    if text == "keep":
        return current_count
    if text == "max":
        return int(train_counts.max(initial=0))
    if text == "min":
        return int(min(train_counts[train_counts >= MIN_CLASS_OBJECTS], default=0))
    if (factor := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?[x×]", text)) and float(factor[1]) > 0:
        return math.ceil(round(float(factor[1]) * current_count, 6))
    # "2.500" is rejected: it is 2,500 in some locales and 2.5 in others.
    if integer := re.fullmatch(r"([1-9]\d{0,30}|[1-9]\d{0,2}(?:[,_'\s]\d{3}){1,9})(?:[.,]00?)?", text):
        return int(re.sub(r"\D", "", integer[1]))
    raise UsageError(
        f"target {amount!r} is none of: a whole number above 0 (2500), a factor (5x), max, min, keep, "
        "NAME=one of those, or a YAML or CSV file that exists"
    )


def _read_yaml_rules(path: Path) -> list[TargetRule]:
    """Return the rules in a YAML mapping of class names to amounts; none if it is not a mapping."""
    try:
        # BaseLoader keeps every scalar as a string, so class names such as `no` and `007` are preserved.
        content = load_yaml(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from error
    return parse_target(content) if isinstance(content, dict) else []


def _read_csv_rules(path: Path) -> list[TargetRule]:
    """Return the rules in a CSV file of class names and amounts, in either column order.

    The delimiter is detected, and title lines and a header row are skipped.
    """
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        tables = [_parse_csv_rows(lines, delimiter) for delimiter in ";\t,"]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"{path} is not CSV in UTF-8; save it as that ({error})") from error
    rows = max(tables, key=lambda table: sum(len(row) == 2 for row in table))
    while rows and len(rows[0]) == 1:
        del rows[0]
    if rows and _is_header_row(rows[0]):
        del rows[0]
    for row in rows:
        if len(row) != 2:
            raise UsageError(f"{path}: expected a class and its target, not {', '.join(row)!r}")
    if not any(_CSV_AMOUNT_PATTERN.fullmatch(amount) for _, amount in rows):
        rows = [row[::-1] for row in rows]
    return [(name, amount) for name, amount in rows]


def _parse_csv_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    """Split `lines` into rows of stripped cells, dropping empty cells and empty rows."""
    rows = ([cell.strip() for cell in row if cell.strip()] for row in csv.reader(lines, delimiter=delimiter))
    return [row for row in rows if row]


def _is_header_row(row: list[str]) -> bool:
    """Return whether `row` contains a column heading and no amount."""
    return any(map(_CSV_HEADER_PATTERN.search, row)) and not any(map(_CSV_AMOUNT_PATTERN.fullmatch, row))
