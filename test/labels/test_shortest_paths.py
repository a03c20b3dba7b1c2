"""Incremental shortest paths, against references that are computed from scratch."""

import numpy as np
import pytest
from box_maps import SURFACE_POINTS, TRAIN, assert_same_view, copy_map
from random_edits import apply_random_edit
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.field.blocks import GEOMETRY_LAYER, SURFACE
from sem_nerf_ros.labels.path_search import MAX_COST_MARGIN, MAX_PATH_COST
from sem_nerf_ros.labels.supersession import SUPERSEDE_RADIUS_UNITS
from sem_nerf_ros.segmentation.chunk_layout import BLOCKS_PER_CHUNK_SIDE
from sem_nerf_ros.segmentation.patch_layout import AREA


def compute_reference_seeds(mapper):
    """Return the patches of the points that no newer label supersedes, by class id."""
    labels = list(mapper.labels.values())
    points = [mapper._parts.grid_frame.to_grid_units(label.points) for label in labels]
    seeds = {}
    for index, label in enumerate(labels):
        is_current = np.ones(len(label.points), bool)
        for newer, newer_points in zip(labels[index + 1 :], points[index + 1 :]):
            if label.class_id not in mapper.classes.get_subtree_ids(newer.class_id):
                distances = cdist(points[index], newer_points).min(axis=1)
                is_current &= distances > SUPERSEDE_RADIUS_UNITS
        patches = mapper._backbone.predictor.find_patches(points[index][is_current])
        seeds.setdefault(mapper.classes[label.class_id].id, []).extend(patches[patches > 0])
    return seeds


def assert_reference_paths(mapper):
    propagator = mapper._backbone.propagator
    paths = propagator.arrays
    starts, targets, edge_costs, _ = propagator.graph.adjacency
    graph = csr_matrix((edge_costs.astype(float), targets, starts), (len(starts) - 1,) * 2)
    seeds = compute_reference_seeds(mapper)
    class_ids = np.array([0, 0, 0, *sorted(seeds)])
    costs = np.full((graph.shape[0], len(class_ids)), np.inf)
    for column, class_id in enumerate(class_ids):
        if seeds.get(class_id):
            costs[:, column] = dijkstra(graph, indices=seeds[class_id], min_only=True)
    limits = np.minimum(costs.min(axis=1, keepdims=True) + MAX_COST_MARGIN, MAX_PATH_COST)
    costs[costs >= limits] = np.inf
    order = np.argsort(costs, axis=1, kind="stable")[:, :3]
    np.testing.assert_array_equal(paths.costs, np.take_along_axis(costs, order, axis=1))
    np.testing.assert_array_equal(paths.class_ids, class_ids[order])
    areas = np.bincount(paths.class_ids[:, 0], propagator.graph.patches[:, AREA])
    np.testing.assert_array_equal(propagator.shortest_paths.class_areas[1 : len(areas)], areas[1:])


def assert_voxels_have_nearby_patches(mapper):
    graph = mapper._backbone.propagator.graph
    blocks = mapper._backbone.grid.blocks
    nodes = blocks.get_level_nodes(SURFACE)
    indices, patches = graph.voxel_patches.list_patches(blocks.get_slots(nodes, GEOMETRY_LAYER))
    voxel_chunks = blocks.tree.block_index[nodes[indices], :3] // BLOCKS_PER_CHUNK_SIDE
    patch_chunks = blocks.tree.block_index[graph.patch_chunks[patches], :3]
    assert np.abs(voxel_chunks - patch_chunks)[patches > 0].max() <= 1


@pytest.mark.parametrize("seed", range(2))
def test_random_edits_give_the_reference_paths(blank, seed):
    rng = np.random.default_rng(seed)
    for index in range(40):
        for _ in range(rng.integers(1, 4)):
            apply_random_edit(blank, rng)
        if index == 30:
            blank.merge_classes("pillar", "wall")
        if blank.labels:
            assert_reference_paths(blank)
    assert_same_view(blank.query(SURFACE_POINTS), copy_map(blank).query(SURFACE_POINTS))


def test_paths_follow_new_keyframes_and_training():
    dataset = TRAIN.select_streams("depth", "color")
    mapper = Mapper(device="cpu")
    rng = np.random.default_rng(3)
    for index in range(0, len(dataset), 2):
        images = dataset.read_images(index)
        mapper.add_frame(dataset.camera, dataset.poses[index], index, **vars(images))
        points = transform_points(dataset.poses[index], dataset.camera.unproject(images.depth))
        mapper.train(steps=2)
        for name in ("wall", "box", f"item {index}"):
            mapper.add_label(rng.choice(points[images.depth > 0]), name)
        mapper.snapshot()
        assert_reference_paths(mapper)
        assert_voxels_have_nearby_patches(mapper)


def test_removal_restores_the_previous_predictions(blank):
    rng = np.random.default_rng(2)
    for _ in range(15):
        apply_random_edit(blank, rng)
        before = blank.query(SURFACE_POINTS)
        label = blank.add_label(rng.choice(SURFACE_POINTS), "mistake")
        assert blank.query([label.point]).labels[0] == label.class_id
        blank.remove_label(label.id)
        assert_same_view(blank.query(SURFACE_POINTS), before)
