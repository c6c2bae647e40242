"""The classification loss under the strategies that change it."""

from typing import Any

import torch

from synth.core.table import Array
from synth.learning.strategies import (
    FOCAL_ALPHA,
    FOCAL_GAMMA,
    Strategies,
    compute_inverse_frequencies,
    compute_positive_weights,
)


class ClassLoss(torch.nn.Module):
    """Binary cross-entropy for each anchor and class, in place of a criterion's own `bce`."""

    def __init__(
        self, strategies: Strategies, object_counts: Array, class_weights: list[float] | None
    ) -> None:
        super().__init__()
        self.gamma = (strategies["focal"] or FOCAL_GAMMA) if "focal" in strategies else None
        weights = {
            "class-weights": compute_inverse_frequencies(object_counts)
            if class_weights is None
            else class_weights,
            "pos-weights": compute_positive_weights(object_counts),
        }
        for name, values in weights.items():
            tensor = torch.tensor(values, dtype=torch.float32) if name in strategies else None
            self.register_buffer(name.replace("-", "_"), tensor)

    def forward(self, logits: Any, targets: Any) -> Any:
        """Return the loss for `logits` and `targets`, all of shape (batch, anchors, classes)."""
        logits, targets = logits.float(), targets.float()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets, self.class_weights, pos_weight=self.pos_weights, reduction="none"
        )
        if self.gamma is None:
            return loss
        # Lin et al., "Focal Loss for Dense Object Detection" (2017). The floor keeps gradients finite.
        error_probability = torch.lerp(logits.sigmoid(), (-logits).sigmoid(), targets).clamp(min=1e-12)
        return (
            loss * error_probability**self.gamma * (FOCAL_ALPHA * targets + (1 - FOCAL_ALPHA) * (1 - targets))
        )


def build_criterion(
    model: Any, strategies: Strategies, object_counts: Array, weights: list[float] | None
) -> Any:
    """Return the model's loss, with its classification term changed as `strategies` ask."""
    criterion = model.init_criterion()
    if strategies.keys() & {"class-weights", "pos-weights", "focal"}:
        loss = ClassLoss(strategies, object_counts, weights).to(next(model.parameters()).device)
        # Models that need no NMS have two criteria inside one.
        for inner_criterion in (
            (criterion.one2many, criterion.one2one) if hasattr(criterion, "one2one") else [criterion]
        ):
            inner_criterion.bce = loss
    return criterion
