"""Segmentation scores from one confusion matrix, pooled over all frames."""

from __future__ import annotations

import numpy as np

METRIC_TITLES = {
    "miou": "mIoU",
    "total_accuracy": "Total accuracy",
    "average_accuracy": "Average accuracy",
}
CLASS_ID_COUNT = 1 << 16  # the number of class ids


class ConfusionMatrix:
    """The diagonal and the marginal sums of a confusion matrix, as pixel counts by class id.

    Void (0) in the truth is not scored, and void in a prediction is an error.
    """

    def __init__(self) -> None:
        self.correct_counts = np.zeros(CLASS_ID_COUNT, np.int64)
        self.true_counts = np.zeros(CLASS_ID_COUNT, np.int64)
        self.predicted_counts = np.zeros(CLASS_ID_COUNT, np.int64)

    @property
    def union_counts(self) -> np.ndarray:
        return self.true_counts + self.predicted_counts - self.correct_counts

    def add(self, truth: np.ndarray, prediction: np.ndarray) -> ConfusionMatrix:
        """Count two arrays of class ids of one shape, and return `self`."""
        is_scored = truth > 0
        truth = truth[is_scored]
        prediction = prediction[is_scored]
        self.true_counts += np.bincount(truth, minlength=CLASS_ID_COUNT)
        self.predicted_counts += np.bincount(prediction, minlength=CLASS_ID_COUNT)
        self.correct_counts += np.bincount(truth[truth == prediction], minlength=CLASS_ID_COUNT)
        return self

    def compute_ious(self) -> dict[int, float]:
        """Return the intersection over union of each class id in the truth."""
        class_ids = np.flatnonzero(self.true_counts)
        ious = self.correct_counts[class_ids] / self.union_counts[class_ids]
        return dict(zip(class_ids.tolist(), ious.tolist()))

    def compute_scores(self) -> dict[str, float]:
        is_present = self.true_counts > 0
        recalls = self.correct_counts[is_present] / self.true_counts[is_present]
        return {
            "miou": float(np.mean(list(self.compute_ious().values()))),
            "total_accuracy": float(self.correct_counts.sum() / self.true_counts.sum()),
            "average_accuracy": float(recalls.mean()),
        }
