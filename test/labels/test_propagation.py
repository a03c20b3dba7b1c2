"""Propagation of clicks and of sparse label images over the surface graph."""

from dataclasses import replace

import numpy as np
import pytest
from box_maps import SURFACE_CLASS_IDS, SURFACE_POINTS, TRAIN, build_map, create_x_translation

from sem_nerf_ros import Camera, Mapper

CAMERA = Camera(240, 180, 200, 200, 119.5, 89.5)
POSE = np.eye(4)
WALL_DEPTH_M = 1.503


def map_wall(square_colors, depth_noise_m=0.0, half_side_px=12, offset_m=0.0):
    """Map a grey wall with squares `offset_m` in front of it, given by their centre pixels."""
    rng = np.random.default_rng(0)
    color = np.full((*CAMERA.shape, 3), 200.0)
    depth = WALL_DEPTH_M + rng.normal(0, depth_noise_m, CAMERA.shape)
    for (u, v), square_color in square_colors.items():
        square = np.s_[v - half_side_px : v + half_side_px, u - half_side_px : u + half_side_px]
        color[square] = square_color
        depth[square] -= offset_m
    color += rng.normal(0, 1, color.shape)
    mapper = Mapper(device="cpu")
    mapper.add_frame(CAMERA, POSE, depth=depth, color=color.astype(np.uint8))
    return mapper


def render_class_mask(mapper, name):
    return mapper.render(CAMERA, POSE).labels == mapper.classes[name].id


@pytest.mark.parametrize(("color", "noise_m"), [((230, 230, 230), 0.0), ((120, 60, 60), 0.003)])
def test_click_on_coplanar_object_does_not_leak(color, noise_m):
    mapper = map_wall({(60, 60): color}, noise_m)
    mapper.add_pixel_label(CAMERA, POSE, (200, 150), "wall")
    mapper.add_pixel_label(CAMERA, POSE, (60, 60), "switch")
    is_switch = render_class_mask(mapper, "switch")
    assert is_switch[48:72, 48:72].mean() > 0.85
    assert is_switch.sum() < 1.3 * 24 * 24


def test_click_propagates_only_to_similar_disconnected_objects():
    blue = (20, 30, 160)
    red = (160, 30, 20)
    squares = {(50, 60): blue, (120, 60): red, (190, 60): blue}
    mapper = map_wall(squares, half_side_px=25, offset_m=0.3)
    mapper.add_pixel_label(CAMERA, POSE, (120, 150), "wall")
    mapper.add_pixel_label(CAMERA, POSE, (120, 60), "alarm")
    mapper.add_pixel_label(CAMERA, POSE, (50, 60), "sign")
    assert render_class_mask(mapper, "sign")[60, [50, 120, 190]].tolist() == [True, False, True]


def test_pixel_label_lands_on_the_surface_that_the_view_shows():
    rng = np.random.default_rng(0)
    depth = WALL_DEPTH_M + rng.normal(0, 0.01, CAMERA.shape)
    depth[np.kron(rng.random((45, 60)) < 0.3, np.ones((4, 4), bool))] = 0
    mapper = Mapper(device="cpu")
    mapper.add_frame(CAMERA, POSE, depth=depth)
    pose = create_x_translation(0.3)
    shown_depth = mapper.render(CAMERA, pose).depth
    rows, columns = np.nonzero(shown_depth[:50, :80])
    label = mapper.add_pixel_label(CAMERA, pose, np.c_[columns, rows], "wall")
    np.testing.assert_allclose(label.points[:, 2], shown_depth[rows, columns], atol=1e-3)


def keep_one_pixel_per_class(labels, _rng):
    sparse_labels = np.zeros_like(labels)
    for class_id in np.unique(labels):
        rows, columns = np.nonzero(labels == class_id)
        sparse_labels[rows[len(rows) // 2], columns[len(rows) // 2]] = class_id
    return sparse_labels


def randomize_most_pixels(labels, rng):
    is_randomized = rng.random(labels.shape) < 0.8
    return np.where(
        is_randomized, rng.integers(1, SURFACE_CLASS_IDS.max() + 1, labels.shape), labels
    )


@pytest.mark.parametrize("corrupt", [keep_one_pixel_per_class, randomize_most_pixels])
def test_corrupted_label_images_train_whole_objects(corrupt):
    def read_labels(frame_index):
        return corrupt(TRAIN.read_images(frame_index).labels, np.random.default_rng(frame_index))

    dataset = replace(TRAIN, readers={**TRAIN.readers, "labels": read_labels})
    predictions = build_map(dataset, steps=250).query(SURFACE_POINTS).labels
    for class_id in np.unique(SURFACE_CLASS_IDS):
        assert np.mean(predictions[class_id == SURFACE_CLASS_IDS] == class_id) > 0.8
