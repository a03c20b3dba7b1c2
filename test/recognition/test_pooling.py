"""Partitions, pooling and the reassignment of patches, on a wall of two halves."""

import numpy as np

from sem_nerf_ros import Camera
from sem_nerf_ros.features.tokens import (
    APPEARANCE_WIDTH,
    LANGUAGE_WIDTH,
    ImageTokens,
    normalize_rows,
)
from sem_nerf_ros.recognition.pooling import FeaturePool, SurfacePatches, project_patches
from sem_nerf_ros.recognition.surface_features import SurfaceFeatures
from sem_nerf_ros.segmentation.partition import partition_patches

CAMERA = Camera(40, 40, 20, 20, 19.5, 19.5)
DEPTH = np.full((40, 40), 1.0, np.float32)
# An unused patch, the left half, the right half, and a patch behind the wall.
POINTS = np.array([[0, 0, 1], [-0.5, 0, 1], [0.5, 0, 1], [0.5, 0, 2.0]])
PATCHES = SurfacePatches(POINTS, np.tile([0, 0, -1.0], (4, 1)), np.array([0, 2, 2, 1.0]))
KEYS = np.where(PATCHES.areas_m2[:, None] > 0, POINTS, np.nan)


def create_tokens():
    """Channel 0 is set in the left half of the image, and channel 1 in the right half."""
    grids = [np.zeros((4, 4, width), np.int8) for width in (LANGUAGE_WIDTH, APPEARANCE_WIDTH)]
    for grid in grids:
        grid[:, :2, 0] = 127
        grid[:, 2:, 1] = 50
    return ImageTokens(*grids)


def create_pool(pose):
    pool = FeaturePool(PATCHES, [np.arange(4, dtype=np.int32), np.array([0, 1, 1, 2])])
    pool.add_keyframe(CAMERA, pose, DEPTH, create_tokens(), np.arange(4))
    return pool


def test_projection_skips_occluded_patches_and_measures_coverage():
    projection = project_patches(PATCHES, CAMERA, np.eye(4), DEPTH)
    assert projection.patch_indices.tolist() == [1, 2]
    assert np.allclose(projection.positions.T, [[0.25, 0.5], [0.75, 0.5]])
    assert np.allclose(projection.image_fractions, 0.5)


def test_regions_get_the_sum_of_their_unit_tokens():
    parts, objects = create_pool(np.eye(4)).get_features()
    assert normalize_rows(parts.appearance)[:, :2].tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]
    assert np.allclose(normalize_rows(objects.language)[1, :2], 0.5**0.5)


def test_features_follow_the_keyframe_pose():
    parts, _ = create_pool(np.diag([-1.0, -1, 1, 1])).get_features()
    assert normalize_rows(parts.appearance)[1:3, :2].tolist() == [[0, 1], [1, 0]]


def test_rebuilt_patches_inherit_parts_and_new_surface_has_none():
    features = SurfaceFeatures.from_pool(create_pool(np.eye(4)), KEYS)
    keys = np.array([KEYS[0], KEYS[2] + 0.01, KEYS[0], KEYS[3], KEYS[1] - 0.01, [5, 5, 5]])
    assert features.reassign_patches(keys).part_of_patch.tolist() == [0, 2, 0, 3, 1, 0]


def test_stored_features_are_restored_exactly():
    features = SurfaceFeatures.from_pool(create_pool(np.eye(4)), KEYS)
    restored = SurfaceFeatures.from_arrays(features.to_arrays(), KEYS)
    assert np.array_equal(restored.parts.codes, features.parts.codes)
    assert (restored.parts.coverage > 0).tolist() == [False, True, True, False]


def test_fragment_joins_the_neighbour_behind_its_lowest_link():
    areas_m2 = np.array([0, 1, 1e-4, 1, 0, 1])
    links = np.array([[1, 2], [2, 3], [3, 5]], np.int32)
    parts, objects = partition_patches(areas_m2, links, np.array([0.9, 0.8, 0.3]), 0.2, 0.4)
    assert parts.tolist() == [0, 1, 2, 2, 0, 3]
    assert objects.tolist() == [0, 1, 2, 2, 0, 2]
