import cv2
import numpy as np
import pytest

from sem_nerf_ros.evaluation.corruptions import corrupt_labels

CLASS_IDS = [1, 9, 300]
LABELS = np.ones((21, 120, 160), np.uint16)
LABELS[:, :, 84:] = 300
LABELS[:, 100:] = 0
LABELS[:, 5:7, 5:7] = 9


def apply_corruption(experiment, seed=0):
    return corrupt_labels(experiment, LABELS, np.array(CLASS_IDS), np.random.default_rng(seed))


def test_sparse_frames_keep_every_tenth_frame():
    has_labels = apply_corruption("frames10").any(axis=(1, 2))
    assert np.flatnonzero(has_labels).tolist() == [0, 10, 20]


def test_noise_samples_all_labels_including_void_and_truth():
    noisy = apply_corruption("noise90")
    assert np.unique(noisy).tolist() == [0, *CLASS_IDS]
    assert (noisy == LABELS).mean() == pytest.approx(0.1 + 0.9 / 4, abs=0.005)


def test_noise_depends_on_seed_and_frame():
    noisy = apply_corruption("noise90")
    assert (noisy == apply_corruption("noise90")).all()
    assert (noisy != apply_corruption("noise90", seed=1)).any()
    assert (noisy[0] != noisy[1]).any()


def test_dense_downsampling_fills_blocks_with_top_left_label():
    image = apply_corruption("dense16")[0]
    assert (image[:112, :96] == 1).all()
    assert (image[:112, 96:] == 300).all()
    assert not image[112:].any()


def test_sparse_downsampling_keeps_only_top_left_labels():
    image = apply_corruption("sparse16")[0]
    assert (image[::16, ::16] == LABELS[0, ::16, ::16]).all()
    assert np.count_nonzero(image) == 70


@pytest.mark.parametrize("percent", [1, 5, 10])
def test_patches_are_correct_connected_and_of_requested_area(percent):
    expected_area = percent / 100 * (LABELS[0] == 300).sum()
    for image in apply_corruption(f"area{percent}"):
        assert (image == LABELS[0])[image > 0].all()
        assert (image == 9).sum() == 1
        assert expected_area <= (image == 300).sum() <= (expected_area**0.5 + 4.5) ** 2
        component_count, _ = cv2.connectedComponents((image == 300).view(np.uint8))
        assert component_count == 2  # with the background


def test_single_click_keeps_one_pixel_per_class():
    for image in apply_corruption("click"):
        assert sorted(image[image > 0]) == CLASS_IDS
