"""The click curves. Each pairs a simulated operator with a learner."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

OperatorKind = Literal["correct", "answer", "random"]


@dataclass(frozen=True)
class Curve:
    title: str
    operator: OperatorKind
    # None selects the nearest-click baseline instead of a mapper.
    config_overrides: dict[str, Any] | None = field(default_factory=dict)


def _create_answering_curve(strategy: str) -> Curve:
    title = f"Answering, {strategy.replace('_', ' ')}"
    return Curve(title, "answer", {"request_strategy": strategy})


CURVES = {
    "correct": Curve("Correcting", "correct"),
    "no_features": Curve("Correcting, no learned features", "correct", {"feature_weight": 0.0}),
    "ilabel": Curve("Correcting, iLabel's MLP", "correct", {"backbone": "ilabel"}),
    "nearest": Curve("Correcting, nearest click", "correct", None),
    "gain": _create_answering_curve("gain"),
    "entropy": _create_answering_curve("entropy"),
    "least_confidence": _create_answering_curve("least_confidence"),
    "margin": _create_answering_curve("margin"),
    "random": Curve("Random clicks", "random"),
}
