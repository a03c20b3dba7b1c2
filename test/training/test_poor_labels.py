"""Training on label images that are noisy or mostly blank."""

from dataclasses import replace

import numpy as np
import pytest
from box_maps import TEST, TRAIN, build_map, copy_map, score_views

from sem_nerf_ros import Mapper
from sem_nerf_ros.evaluation.corruptions import add_label_noise, keep_label_patches
from sem_nerf_ros.keyframes.noise import estimate_label_noise, mask_label_outliers
from sem_nerf_ros.keyframes.pixels import LABEL_OUTLIER


def randomize_labels(labels, fraction, seed=0):
    rng = np.random.default_rng(seed)
    return add_label_noise(labels, fraction, np.arange(1, 21), rng).astype(np.int32)


def transform_labels(dataset, transform):
    """Return `dataset` with the label images `transform(labels, frame)`."""

    def read_labels(frame):
        return transform(dataset.read_images(frame).labels, frame)

    return replace(dataset, readers={**dataset.readers, "labels": read_labels})


def create_noisy_dataset(dataset, fraction):
    return transform_labels(dataset, lambda labels, seed: randomize_labels(labels, fraction, seed))


@pytest.mark.parametrize("noise", [0.2, 0.5, 0.8])
def test_outlier_mask_keeps_true_labels_and_rejects_noise_over_void(noise):
    is_labelled_column = np.arange(TRAIN.camera.width) > 40
    true_labels = np.where(is_labelled_column, TRAIN.read_images(0).labels, 0)
    noisy_labels = randomize_labels(true_labels, noise)
    estimate = estimate_label_noise(noisy_labels[:, is_labelled_column])
    assert estimate == pytest.approx(noise, abs=0.06)

    masked_labels = mask_label_outliers(noisy_labels, noise)
    is_inlier = masked_labels > 0
    is_correct = (noisy_labels == true_labels) & (true_labels > 0)
    assert np.array_equal(np.abs(masked_labels), noisy_labels)
    assert is_correct[is_inlier].mean() > 0.93
    assert is_inlier[is_correct].mean() > 0.9
    assert is_inlier[:, :35].mean() < 0.02


def test_clean_labels_are_not_masked():
    labels = TRAIN.read_images(0).labels.astype(np.int32)
    labels[5, 5] = 99
    assert mask_label_outliers(labels, estimate_label_noise(labels)).min() >= 0


def test_noisy_labels_train_an_accurate_map_and_are_stored_unchanged():
    dataset = create_noisy_dataset(TRAIN, 0.7)
    mapper = build_map(dataset, 60)
    assert score_views(mapper, TEST)["miou"] > 0.9
    assert np.array_equal(copy_map(mapper).keyframe_images(0).labels, dataset.read_images(0).labels)


def test_missing_outlier_flags_are_computed_on_restore():
    snapshot = build_map(create_noisy_dataset(TRAIN.subsample_frames(6), 0.5), 0).snapshot()
    expected = np.asarray(snapshot.arrays["pixels.0"])
    snapshot.arrays["pixels.0"] = expected & ~LABEL_OUTLIER
    assert (expected & LABEL_OUTLIER).any()
    assert np.array_equal(Mapper.restore(snapshot, "cpu").snapshot().arrays["pixels.0"], expected)


def test_sparse_label_patches_train_whole_objects():
    def keep_patches(labels, frame):
        return keep_label_patches(labels, 0.03, np.random.default_rng(frame))

    mapper = build_map(transform_labels(TRAIN, keep_patches), 250)
    assert score_views(mapper, TEST)["miou"] > 0.85
