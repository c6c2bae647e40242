"""The study's arms."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Arm:
    balance: dict | None = None  # keywords of `synth.balance`
    strategies: dict = field(default_factory=dict)
    uses_old_release: bool = False


ARMS = {
    "none": Arm(),
    "duplicate": Arm({"method": "duplicate"}),
    "repeat-factor": Arm(None, {"repeat-factor": None}),
    "0.7.0": Arm({}, uses_old_release=True),
    "default": Arm({}),
    "target-2500": Arm({"target": 2500}),
}
