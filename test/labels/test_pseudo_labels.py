"""Pseudo-labels on a generated wall of square patches, with a white socket on it."""

import numpy as np
import pytest

from sem_nerf_ros.labels import random_walker
from sem_nerf_ros.labels.parameters import PseudoLabelParameters
from sem_nerf_ros.labels.pseudo_labels import compute_pseudo_labels
from sem_nerf_ros.labels.vote_histogram import (
    UNLABELLED_PIXEL_STRIDE,
    VOTE_KEY_STRIDE,
    KeyframeVotes,
    VoteHistogram,
)
from sem_nerf_ros.segmentation.graph import SurfaceGraph
from sem_nerf_ros.segmentation.patch_layout import (
    AREA,
    CENTER,
    MERGE_HEIGHT,
    NORMAL,
    OPPONENT_COLOR,
    PATCH_COLUMN_COUNT,
)

WALL, SOCKET = 3, 8
SIDE = 24  # patches
PATCH_IDS = np.arange(1, SIDE**2 + 1).reshape(SIDE, SIDE)
SOCKET_PATCHES = PATCH_IDS[3:5, 3:5].ravel()
SEEN_PIXEL_COUNT = 28  # of each patch in each keyframe
SPARSE_VOTES = {PATCH_IDS[3, 3]: (SOCKET, 1)} | dict.fromkeys(PATCH_IDS[12::3, 12], (WALL, 1))


def create_wall():
    graph = SurfaceGraph(grid=None)
    graph.patches = np.zeros((SIDE**2 + 1, PATCH_COLUMN_COUNT), np.float32)
    graph.patches[1:, CENTER + 1 : CENTER + 3] = 9 * np.indices((SIDE, SIDE)).reshape(2, -1).T
    graph.patches[1:, NORMAL] = 1
    graph.patches[1:, AREA] = 20
    graph.patches[SOCKET_PATCHES, OPPONENT_COLOR] = 0.5
    first = np.r_[PATCH_IDS[:-1].ravel(), PATCH_IDS[:, :-1].ravel()]
    second = np.r_[PATCH_IDS[1:].ravel(), PATCH_IDS[:, 1:].ravel()]
    graph.links = np.c_[first, second, np.full(len(first), 10)].astype(np.int32)
    is_outline = np.isin(first, SOCKET_PATCHES) != np.isin(second, SOCKET_PATCHES)
    graph.merges = np.zeros((len(first), 3), np.float32)
    graph.merges[:, MERGE_HEIGHT] = np.where(is_outline, 0.3, 0.05)
    return graph


def count_votes(labels):
    """`labels` maps a patch to its class id and its number of labelled pixels."""
    keys = []
    for patch in PATCH_IDS.ravel():
        class_id, pixel_count = labels.get(patch, (0, 0))
        unlabelled_count = (SEEN_PIXEL_COUNT - pixel_count) // UNLABELLED_PIXEL_STRIDE
        keys += [patch * VOTE_KEY_STRIDE + class_id] * pixel_count
        keys += [patch * VOTE_KEY_STRIDE] * unlabelled_count
    return KeyframeVotes(*np.unique(keys, return_counts=True))


def solve_pseudo_labels(keyframe_labels, invalid_patches=()):
    is_valid = ~np.isin(np.arange(SIDE**2 + 1), [0, *invalid_patches])
    histogram = VoteHistogram(list(map(count_votes, keyframe_labels)), is_valid)
    solver = compute_pseudo_labels(create_wall(), histogram, PseudoLabelParameters())
    with pytest.raises(StopIteration) as result:
        while True:
            next(solver)
    return result.value.value[1:]


def get_true_labels():
    return np.where(np.isin(PATCH_IDS, SOCKET_PATCHES), SOCKET, WALL).ravel()


@pytest.mark.parametrize("tile_patch_count", [1000, 150])
def test_one_vote_fills_a_socket_but_not_its_wall(monkeypatch, tile_patch_count):
    monkeypatch.setattr(random_walker, "MAX_TILE_PATCH_COUNT", tile_patch_count)
    assert np.array_equal(solve_pseudo_labels([SPARSE_VOTES]), get_true_labels())


def test_class_does_not_spread_through_patches_that_were_not_counted():
    pseudo_labels = solve_pseudo_labels([SPARSE_VOTES], PATCH_IDS[10:].ravel())
    assert np.array_equal(np.flatnonzero(pseudo_labels) + 1, SOCKET_PATCHES)


def test_partial_labels_on_both_sides_of_an_outline_are_not_disputed():
    keyframe_labels = [dict.fromkeys(SOCKET_PATCHES, (c, 7)) for c in [SOCKET, WALL] * 2]
    assert solve_pseudo_labels(keyframe_labels + [{}] * 6).min() >= 0


def test_dense_labels_that_disagree_are_overridden_by_the_majority():
    wall = dict.fromkeys(PATCH_IDS.ravel(), (WALL, SEEN_PIXEL_COUNT))
    socket = wall | dict.fromkeys(SOCKET_PATCHES, (SOCKET, SEEN_PIXEL_COUNT))
    expected = np.where(get_true_labels() == SOCKET, -SOCKET, WALL)
    assert np.array_equal(solve_pseudo_labels([socket] * 6 + [wall] * 4), expected)


def test_no_votes_give_no_pseudo_labels():
    assert not solve_pseudo_labels([{}]).any()
