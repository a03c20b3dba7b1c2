import numpy as np
import pytest

from sem_nerf_ros.evaluation.metrics import ConfusionMatrix


def test_scores_match_worked_example():
    confusion = ConfusionMatrix()
    confusion.add(np.array([1, 1, 1, 0]), np.array([1, 1, 2, 1]))
    confusion.add(np.array([1, 2, 2]), np.array([1, 2, 0]))
    expected = {
        "miou": (3 / 4 + 1 / 3) / 2,
        "total_accuracy": 4 / 6,
        "average_accuracy": (3 / 4 + 1 / 2) / 2,
    }
    assert confusion.compute_scores() == pytest.approx(expected)
