"""The part of a scene that labels change: the class of each point, and the zones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

CLASS_ID_COUNT = 1 << 16


@dataclass(frozen=True)
class PointClasses:
    labels: np.ndarray  # (n,) the best class of each point, however low its confidence
    confidence: np.ndarray  # (n,)
    min_confidence: float

    def find_changed_points(self, previous: PointClasses | None) -> np.ndarray:
        """Return the indices of the points that differ from those of `previous`, or else all."""
        if previous is None or previous.min_confidence != self.min_confidence:
            return np.arange(len(self.labels))
        has_changed = self.confidence != previous.confidence
        has_changed |= self.labels != previous.labels
        return np.flatnonzero(has_changed)


def select_classes(labels: np.ndarray, class_ids: Iterable[int]) -> np.ndarray:
    """Return the mask of the `labels` that are one of `class_ids`."""
    is_selected = np.zeros(CLASS_ID_COUNT, bool)
    is_selected[list(class_ids)] = True
    return is_selected[labels]


@dataclass(frozen=True)
class ZoneClasses:
    keepout_ids: frozenset[int] = frozenset()
    has_unresolved_keepout: bool = False
    speed_limits: Mapping[int, float] = field(default_factory=dict)  # m/s by class id
