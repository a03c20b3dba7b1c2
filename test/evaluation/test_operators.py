from itertools import islice

import numpy as np
from input_scenes import render_room

from sem_nerf_ros.evaluation import operators
from sem_nerf_ros.evaluation.metrics import ConfusionMatrix
from sem_nerf_ros.evaluation.scene import Scene

CLICK_COUNT = 80


def train_learner(operator, frames):
    learner = operators.NearestClickLearner()
    clicks = list(islice(operator(learner, frames, np.random.default_rng(0)), CLICK_COUNT))
    assert len(clicks) == CLICK_COUNT
    return learner


def compute_miou(learner, frames):
    return (
        ConfusionMatrix()
        .add(frames.labels, learner.predict_labels(frames.points))
        .compute_scores()["miou"]
    )


def test_corrective_clicks_cover_all_classes_first_and_beat_random_clicks():
    frames = Scene.from_dataset("room", render_room()).train
    class_ids = np.unique(frames.labels).tolist()
    random_learner = train_learner(operators.click_random_pixels, frames)
    corrected_learner = train_learner(operators.click_errors, frames)
    assert sorted(corrected_learner.class_ids[: len(class_ids)]) == class_ids
    assert compute_miou(corrected_learner, frames) > compute_miou(random_learner, frames) + 0.05
