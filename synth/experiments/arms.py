"""The arms of an experiment: how each one's train split is built, and what it changes in the trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from synth.augmentation.recipe import read_builtin_recipes
from synth.balancing.balancer import find_rare_classes, plan_balancing
from synth.balancing.config import BalanceConfig
from synth.balancing.targets import (
    MIN_CLASS_OBJECTS,
    Target,
    build_default_rules,
    format_rules,
    parse_target,
    resolve_targets,
)
from synth.balancing.writer import Renderer, estimate_output_bytes, write_balanced_dataset
from synth.core.dataset import TRAIN, Dataset
from synth.core.errors import UsageError, format_unknown_name
from synth.core.progress import ignore_progress
from synth.core.table import Array
from synth.datasets.loading import load_and_split
from synth.learning.strategies import STRATEGIES, parse_positive_number, parse_strategies
from synth.output import staging
from synth.output import writer as output
from synth.reduction.methods import get_reduction_method
from synth.reduction.reducer import reduce_train_split
from synth.synthesis.planning.selection import METHODS

ArmLike = str | Mapping[str, Any]
BASELINE = "baseline"
DUPLICATE = "duplicate"
SYNTHETIC = "synthetic"

# The experiment sets `rare`, `seed` and `no_mirror` for all arms.
_CONFIG_KEYS = BalanceConfig.get_defaults().keys() - {"rare", "seed", "no_mirror"}
_BALANCE_KEYS = _CONFIG_KEYS | {"executor", "ray_address"}
_LABEL_FORMATS = ("yolo",)


@dataclass(frozen=True)
class Arm:
    """One treatment in an experiment. Its fields are part of each stored run's identity."""

    name: str
    balance: dict[str, Any] = field(default_factory=dict)  # Keywords of `synth.balance`.
    reduce: dict[str, Any] = field(default_factory=dict)  # Keywords of `synth.reduce`.
    strategies: dict[str, float | None] = field(default_factory=dict)  # Training strategy to its parameter.

    def to_definition(self) -> dict[str, Any]:
        """Return the non-empty fields other than `name`, as a dictionary."""
        return {key: value for key, value in asdict(self).items() if key != "name" and value}

    def write_dataset(
        self,
        source: Dataset,
        out: Path,
        *,
        seed: int,
        rare: Sequence[str],
        no_mirror: bool,
        workers: int,
        renderer: Renderer,
    ) -> None:
        """Write `source` to `out` in YOLO format, balanced or reduced. The arm must do one of the two."""
        dataset = load_and_split(source, {}, seed=seed)
        if self.balance:
            config = _build_config(self.balance, seed=seed, rare=rare, no_mirror=no_mirror)
            balance_plan = plan_balancing(dataset, config, workers=workers)
            with staging.stage_output(out, dataset, False, estimate_output_bytes(balance_plan)) as directory:
                write_balanced_dataset(
                    balance_plan, directory, _LABEL_FORMATS, renderer, workers, ignore_progress
                )
        else:
            is_rare = find_rare_classes(dataset, rare)
            reduced = reduce_train_split(dataset, is_rare, **self.reduce, seed=seed, workers=workers).dataset
            with staging.stage_output(out, dataset, False, output.estimate_image_bytes(reduced)) as directory:
                output.write_dataset(reduced, directory, _LABEL_FORMATS, workers, ignore_progress)


def parse_arms(specs: str | Sequence[ArmLike], target: Target, source: Dataset, is_rare: Array) -> list[Arm]:
    """Return the arms in `specs`, validated against `source`, plus any missing random-reduction control.

    `target` applies to the balancing arms that have none. `is_rare` has shape (classes,).
    """
    entries = [name.strip() for name in specs.split(",")] if isinstance(specs, str) else specs
    arms = [_parse_arm(entry, target, source, is_rare) for entry in entries]
    if not arms:
        raise UsageError("arms is empty: a study needs at least one arm")
    for arm in list(arms):
        if arm.reduce and not find_random_control(arm, arms):
            keep = arm.reduce["keep"]
            arms.append(Arm(f"reduce:srs:{keep:g}", reduce={"method": "srs", "keep": keep}))
    names = [arm.name for arm in arms]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"two arms are named {name!r}")
    return arms


def build_default_target(source: Dataset, rare_names: Sequence[str]) -> dict[str, str]:
    """Return `balance`'s default target as explicit counts, which later changes to `rare` can't alter."""
    rules = build_default_rules(source.names, source.count_objects(TRAIN), rare_names)
    return {name: amount for name, amount in rules if name is not None}


def find_random_control(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    """Return the arm that keeps a random sample of the same size as the reduction `arm`, if there is one."""
    expected_definition = {"reduce": {"method": "srs", "keep": arm.reduce.get("keep")}}
    return next((candidate for candidate in arms if candidate.to_definition() == expected_definition), None)


def _parse_arm(entry: ArmLike, target: Target, source: Dataset, is_rare: Array) -> Arm:
    """Return the arm for a name such as "tiles+focal", or for a mapping from an experiment file."""
    keywords = {"name": entry, "use": entry} if isinstance(entry, str) else dict(entry)
    expression = keywords.pop("use", None)
    cut_to = keywords.pop("cut_to", None)
    strategies = keywords.pop("strategies", None)
    name = str(keywords.pop("name", expression) or "")
    if not name:
        raise UsageError(f"an arm needs a name: {entry!r}")
    for key in keywords.keys() - _BALANCE_KEYS:
        choices = [*sorted(_BALANCE_KEYS), "name", "use", "cut_to", "strategies"]
        raise UsageError(f"arm {name}: {format_unknown_name('keyword', str(key), choices)}")
    if not (expression or cut_to or strategies or keywords):
        expression = name
    tokens = str(expression).split("+") if expression else []
    tokens += [strategies] if isinstance(strategies, str) else strategies or ()
    arm = _parse_tokens(name, tokens)

    balance = {**arm.balance, **keywords}
    if balance == {"undersample": True} and not cut_to:
        rules = parse_target(target)
        is_single_count = len(rules) == 1 and rules[0][0] is None and rules[0][1].isdecimal()
        cut_to = int(rules[0][1]) if is_single_count else "smallest"
    if cut_to is not None:
        if "target" in balance:
            raise UsageError(f"arm {name}: give cut_to or target, not both")
        balance |= {"undersample": True, "target": _build_undersampling_target(cut_to, source, is_rare)}
    if not balance:
        return arm
    if arm.reduce:
        raise UsageError(f"arm {name}: an arm can balance or reduce, but not both")
    return replace(arm, balance=_resolve_balance_keywords({"target": target, **balance}, source, is_rare))


def _parse_tokens(name: str, tokens: Sequence[str]) -> Arm:
    """Return the arm that combines tokens such as "tiles", "focal:2" and "reduce:mms:0.25"."""
    balance: dict[str, Any] = {}
    reduce: dict[str, Any] = {}
    strategies = []

    def set_balance_keyword(key: str, value: Any) -> None:
        """Set `balance[key]`, and raise `UsageError` if an earlier token set it to another value."""
        if balance.setdefault(key, value) != value:
            raise UsageError(f"arm {name}: two choices of {key}, {balance[key]} and {value}")

    for token in tokens:
        prefix, _, argument = token.partition(":")
        if prefix in STRATEGIES:
            strategies.append(token)
        elif token == SYNTHETIC or token in METHODS:
            set_balance_keyword("method", "auto" if token == SYNTHETIC else token)
        elif token == "undersample":
            set_balance_keyword("undersample", True)
        elif prefix == "recipe" or token in read_builtin_recipes():
            set_balance_keyword("recipe", argument or token)
        elif prefix == "reduce":
            method, _, keep = argument.partition(":")
            get_reduction_method(method)  # Raises for an unknown method.
            reduce = {"method": method, "keep": parse_positive_number(keep, "KEEP in reduce:METHOD:KEEP", 1)}
        elif token != BASELINE:
            choices = [BASELINE, SYNTHETIC, *METHODS, "undersample", *STRATEGIES, *read_builtin_recipes()]
            raise UsageError(
                format_unknown_name("arm", token, [*choices, "recipe:FILE", "reduce:METHOD:KEEP"])
            )
    return Arm(name, balance, reduce, parse_strategies(strategies))


def _build_undersampling_target(cut_to: Any, source: Dataset, is_rare: Array) -> Mapping[str, int | str]:
    """Return a target that lowers the classes above the count that `cut_to` denotes, and raises none.

    `cut_to` is a positive integer, "smallest" or "rare-sum". Raise `UsageError` for any other value.
    """
    counts = source.count_objects(TRAIN)
    if cut_to == "smallest":
        max_count = min(counts[counts >= MIN_CLASS_OBJECTS], default=0)
    elif cut_to == "rare-sum":
        max_count = counts[is_rare].sum()
        if not max_count:
            raise UsageError(
                "cut_to: rare-sum needs rare classes, and there are none. Name them with --rare."
            )
    elif isinstance(cut_to, int) and cut_to > 0:
        max_count = cut_to
    else:
        raise UsageError(
            format_unknown_name("cut_to", str(cut_to), ["smallest", "rare-sum", "a whole number"])
        )
    large_classes = [name for name, count in zip(source.names, counts, strict=True) if count > max_count]
    if not large_classes:
        return dict.fromkeys(source.names, "keep")
    return dict.fromkeys(large_classes, int(max_count))


def _resolve_balance_keywords(keywords: dict[str, Any], source: Dataset, is_rare: Array) -> dict[str, Any]:
    """Validate `keywords` before any run starts, and return them with files replaced by their content."""
    config = _build_config(keywords)
    if not config.rules:
        raise UsageError(
            "no class is scarce, so the default target adds nothing. Pass one, such as --target max."
        )
    resolve_targets(config.rules, source.names, source.count_objects(TRAIN), is_rare)
    return {
        "method": config.method,
        **keywords,
        "target": format_rules(config.rules),
        "recipe": config.loaded_recipe.content,
        **({"skip_source": config.source_references} if config.source_references else {}),
    }


def _build_config(keywords: Mapping[str, Any], **experiment_settings: Any) -> BalanceConfig:
    """Return the config for an arm's balance keywords, omitting those that select the executor."""
    config_keywords = {key: value for key, value in keywords.items() if key in _CONFIG_KEYS}
    return BalanceConfig(**config_keywords, **experiment_settings)
