"""The fused kernels against plain torch, on values and on gradients.

The label and colour losses are those of the MLP backbones.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from box_maps import add_frames
from torch.nn.functional import huber_loss, pad
from torch_kernels import ReferenceField

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.backbones.mlp.losses import compute_color_loss, compute_label_loss
from sem_nerf_ros.backbones.mlp.rendering import composite_samples, compute_weights
from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.compute.voxel_formats import COLOR_WEIGHT_CHANNEL
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.boxes import create_boxes_dataset
from sem_nerf_ros.field.blocks import (
    GEOMETRY_LAYER,
    LEVEL_COUNT,
    LEVEL_SHIFTS,
    SEMANTIC_LAYER,
    VOXELS_PER_BLOCK,
)
from sem_nerf_ros.field.decoder import NO_CLASS_LOGIT
from sem_nerf_ros.field.ray_marching import DENSITY_LENGTH_UNITS, MAX_DENSITY_LOGIT
from sem_nerf_ros.field.rendering import GRADIENT, MAX_SAMPLES, OPTICAL_DEPTH, WEIGHT
from sem_nerf_ros.keyframes.pixels import TILE_PIXEL_COUNT, TILE_SIZE
from sem_nerf_ros.keyframes.store import DEPTH_STREAM
from sem_nerf_ros.training.batch import LABEL_ERROR, StepSizes

pytestmark = pytest.mark.usefixtures("one_torch_thread")

DATASET = create_boxes_dataset(5, 64).select_frames(np.array([1]))
CAMERA = DATASET.camera
POSE = DATASET.poses[0]
RAY_COUNT = 700
LEARNING_RATE = np.float32(0.1)
COLOR_ACCUMULATOR = 1e8
RGB = slice(3)
# With constant accumulators, a step of Adagrad is plain gradient descent.
PLAIN_DESCENT = StepSizes(
    features=(LEARNING_RATE,) * LEVEL_COUNT,
    geometry=(LEARNING_RATE,) * LEVEL_COUNT,
    color=(LEARNING_RATE * np.float32(COLOR_ACCUMULATOR**0.5),) * LEVEL_COUNT,
    feature_limits=(np.float32(1),) * 2,
    geometry_limits=(np.float32(1),) * 2,
    max_geometry=(np.float32(1e9),) * LEVEL_COUNT,
)


def build_random_map(*streams):
    """Every level holds random values, and one class of the label images is another's parent."""
    device = Device()
    device.has_fixed_point_voxels = False
    device.rays_per_step = RAY_COUNT
    device.steps_per_readback = 1000
    mapper = Mapper(Config(voxel_size=0.04, max_depth=3.5), device=device)
    add_frames(mapper, DATASET.select_streams(*streams))
    mapper.name_classes({3: "thing", 4: "thing/pillar"})
    grid = mapper._backbone.grid
    if "depth" not in streams:
        grid.get_block_view("geometry")[1:] = 2.5  # dense enough to be visible
    for level in range(1, LEVEL_COUNT):
        parents = grid.blocks.tree.block_index[grid.blocks.get_level_nodes(level - 1)]
        children = parents[:: 2 * level] << (LEVEL_SHIFTS[level - 1] - LEVEL_SHIFTS[level])
        children[:, 3] = level
        grid.allocate(children, GEOMETRY_LAYER, SEMANTIC_LAYER)
    rng = np.random.default_rng(0)
    for name, sigma in dict(geometry=0.2, color=0.1, features=1.0).items():
        values = grid.get_block_view(name)[1:]
        values += rng.normal(0, sigma, values.shape)
    grid.get_block_view("color")[1:, :, COLOR_WEIGHT_CHANNEL] = COLOR_ACCUMULATOR
    grid.get_block_view("geometry_weight")[:] = 0
    grid.get_block_view("feature_weight")[:] = 0
    return mapper


def run_plain_step(mapper):
    """Train one step without heuristics. Return the field before it, the rays and the changes."""
    backbone = mapper._backbone
    trainer = backbone.trainer
    trainer.parameters = trainer.parameters._replace(
        depth_steps=PLAIN_DESCENT,
        depthless_steps=PLAIN_DESCENT,
        distance_weight=np.float32(0),
        density_penalty=np.float32(0),
        min_feature_gradient=np.float32(0),
        full_rate_distance_units=np.float32(1e-6),
        always_shaded_weight=np.float32(1e-6),
    )
    before = ReferenceField(backbone.grid)
    backbone.train_step()
    after = ReferenceField(backbone.grid)

    batch = trainer.batch
    tiles, indices_in_tile = divmod(batch.pixel_indices, TILE_PIXEL_COUNT)
    tile_rows, tile_columns = divmod(tiles, CAMERA.width // TILE_SIZE)
    rows, columns = divmod(indices_in_tile, TILE_SIZE)
    pixels = tile_rows * TILE_SIZE + rows, tile_columns * TILE_SIZE + columns
    images = mapper.keyframe_images(0)
    max_sample_count = batch.samples.count.max()
    samples = batch.samples.values.reshape(RAY_COUNT, MAX_SAMPLES, -1)[:, :max_sample_count]
    changes = {name: (after.values[name] - old).detach() for name, old in before.values.items()}
    return SimpleNamespace(
        mapper=mapper,
        parameters=trainer.parameters,
        field=before,
        batch=batch,
        pixels=pixels,
        labels=images.labels[pixels],
        colors=torch.tensor(images.color[pixels] / 255),
        samples=torch.tensor(samples).double(),
        sample_mask=torch.tensor(np.arange(max_sample_count) < batch.samples.count[:, None]),
        changes=changes,
    )


def compute_logits(mapper, features):
    return features @ torch.tensor(mapper._backbone.decoder.arrays.class_embeddings).double().T


def append_no_class_logit(logits):
    return pad(logits, (0, 1), value=float(NO_CLASS_LOGIT))


def evaluate_labels(step, features, labels):
    """Return for each row its logits, loss, class weight and the probability of its label."""
    mapper = step.mapper
    decoder = mapper._backbone.decoder
    allocation = mapper._parts.keyframe_store.allocations[0]
    if allocation.stream_mask & DEPTH_STREAM:
        noise = allocation.label_noise / 2
    else:
        noise = min(allocation.label_noise, float(step.parameters.max_warmup_noise))
    subtrees = map(mapper.classes.get_subtree_ids, decoder.class_ids)
    subtree_masks = np.array([np.isin(decoder.class_ids, subtree) for subtree in subtrees])
    class_rows = decoder.arrays.class_rows[labels]
    target_mask = pad(torch.tensor(subtree_masks[class_rows]), (0, 1))
    class_weights = torch.tensor(decoder.arrays.class_weights[class_rows])
    logits = compute_logits(mapper, features)
    all_logits = append_no_class_logit(logits)
    floor = noise / len(decoder.class_ids) / (1 - noise)
    return SimpleNamespace(
        logits=logits,
        losses=class_weights * compute_label_loss(all_logits, target_mask, floor=floor),
        class_weights=class_weights,
        probabilities=(-compute_label_loss(all_logits, target_mask)).exp(),
    )


def compute_half_squared_error(colors, observed_colors):
    return 3 / 2 * compute_color_loss(colors, observed_colors, power=2).sum()  # a mean of 3


def assert_close(actual, expected, tolerance=2e-3):
    expected = expected.detach()
    scale = float(expected.abs().max())
    assert scale > 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale / 10)


def assert_follows_gradient(step, name, loss, channels=slice(None)):
    (gradient,) = torch.autograd.grad(loss, step.field.values[name], retain_graph=True)
    assert_close(step.changes[name][..., channels] / -float(LEARNING_RATE), gradient[..., channels])


@pytest.fixture(scope="module")
def depth_step():
    return run_plain_step(build_random_map("depth", "color", "labels"))


@pytest.fixture(scope="module")
def depthless_step():
    return run_plain_step(build_random_map("color", "labels"))


def test_rays_with_depth_follow_the_gradients_at_the_measured_point(depth_step):
    step = depth_step
    field, batch = step.field, step.batch
    grid_frame = step.mapper._parts.grid_frame
    camera_points = CAMERA.unproject(step.mapper.keyframe_images(0).depth)[step.pixels]
    expected_points = torch.tensor(grid_frame.to_grid_units(transform_points(POSE, camera_points)))
    assert_close(batch.rays[:, :3], expected_points, 1e-5)
    points = torch.tensor(batch.rays[:, :3])
    is_used = field.is_measured(expected_points)
    assert is_used.float().mean() > 0.9

    features = field.sample_array("features", points[is_used])
    result = evaluate_labels(step, features, step.labels[is_used])
    label_loss = result.losses.sum()
    (logit_gradients,) = torch.autograd.grad(label_loss, result.logits, retain_graph=True)
    assert_close(batch.features[is_used], features)
    assert_close(1 - batch.rays[is_used, LABEL_ERROR], result.probabilities)
    assert_close(batch.logit_gradients[is_used], logit_gradients)
    assert_follows_gradient(step, "features", label_loss)

    colors = field.sample_array("color", points[is_used])[:, RGB]
    color_loss = compute_half_squared_error(colors, step.colors[is_used])
    assert_follows_gradient(step, "color", color_loss, RGB)

    # Samples in front of the surface are pushed towards free, and those behind it towards
    # occupied. The magnitudes of their gradients are taken from the kernel.
    is_off_surface = step.sample_mask & (step.samples[..., WEIGHT] == 0)
    off_surface = step.samples[is_off_surface]
    origin = torch.tensor(grid_frame.to_grid_units(POSE[:3, 3]))
    sample_distances = (step.samples[..., :3] - origin).norm(dim=2)
    is_in_front = (sample_distances < (points - origin).norm(dim=1)[:, None])[is_off_surface]
    assert torch.equal(off_surface[:, GRADIENT] > 0, is_in_front)
    assert 0 < is_in_front.sum() < len(is_in_front)
    logits = field.sample_array("geometry", points[is_used])
    delta = float(step.parameters.huber_delta)
    surface_loss = huber_loss(logits, torch.zeros_like(logits), reduction="sum", delta=delta)
    off_surface_loss = off_surface[:, GRADIENT] @ field.sample_array("geometry", off_surface[:, :3])
    assert_follows_gradient(step, "geometry", surface_loss + off_surface_loss)


def test_rays_without_depth_follow_the_gradients_of_volume_rendering(depthless_step):
    step = depthless_step
    is_used = step.sample_mask[:, 0]
    samples = step.samples[is_used]
    sample_mask = step.sample_mask[is_used]
    assert is_used.float().mean() > 0.9
    assert sample_mask.sum(1).float().mean() > 3

    def sample_array(name):
        values = step.field.sample_array(name, samples[..., :3].flatten(0, 1))
        return values.unflatten(0, sample_mask.shape)

    logits = sample_array("geometry")
    features = sample_array("features")
    colors = sample_array("color")[..., RGB]
    # The kernel's optical depths, with the derivative of a density of exp(logit).
    optical_depths = samples[..., OPTICAL_DEPTH] * (logits - logits.detach()).exp()
    weights = compute_weights(torch.where(sample_mask, optical_depths, 0))
    weights = weights / weights.sum(1, keepdim=True)
    ray_features = composite_samples(weights, features)
    assert_close(torch.where(sample_mask, samples[..., WEIGHT], 0), weights)
    assert_close(step.batch.features[is_used], ray_features)

    labels = step.labels[is_used]
    ray_loss = evaluate_labels(step, ray_features, labels).losses.sum()
    result = evaluate_labels(step, features.flatten(0, 1), labels.repeat(sample_mask.shape[1]))
    sample_loss = weights.flatten() @ result.losses
    fraction = float(step.parameters.sample_loss_fraction)
    assert_follows_gradient(step, "features", fraction * sample_loss + (1 - fraction) * ray_loss)

    observed_colors = step.colors[is_used]
    color_loss = compute_half_squared_error(composite_samples(weights, colors), observed_colors)
    assert_follows_gradient(step, "color", color_loss, RGB)

    sample_reward = weights.flatten() @ (result.class_weights * result.probabilities)
    sample_color_loss = (weights * (colors - observed_colors[:, None]).abs().sum(2)).sum()
    geometry_loss = float(step.parameters.ray_loss_weight) * ray_loss - sample_reward
    geometry_loss += float(step.parameters.color_weight) * sample_color_loss
    assert_follows_gradient(step, "geometry", geometry_loss)


def test_rays_that_share_voxels_lose_no_update(depthless_step):
    step = depthless_step
    samples = step.samples[step.sample_mask]
    expected = torch.zeros_like(step.changes["geometry_weight"])
    for level in range(LEVEL_COUNT):
        voxels, weights = step.field.compute_corners(GEOMETRY_LAYER, level, samples[:, :3])
        gradients = weights * samples[:, GRADIENT, None]
        expected.index_add_(0, voxels.flatten(), gradients.flatten() ** 2)
        if level == 0:
            assert voxels[voxels >= VOXELS_PER_BLOCK].bincount().max() > RAY_COUNT / 2
    assert_close(step.changes["geometry_weight"], expected, 1e-4)


def test_rendered_view_matches_the_volume_rendering_integral():
    mapper = build_random_map("color", "labels")
    camera = CAMERA.resized(8)
    field = ReferenceField(mapper._backbone.grid)
    grid_frame = mapper._parts.grid_frame
    view = mapper.render(camera, POSE)

    edges = np.linspace(grid_frame.min_depth, grid_frame.max_depth, 81)
    depths = (edges[1:] + edges[:-1]) / 2
    rays = camera.unproject(np.ones(camera.shape)).reshape(-1, 1, 3)
    world_points = transform_points(POSE, rays * depths[:, None])
    points = torch.tensor(grid_frame.to_grid_units(world_points)).flatten(0, 1)
    logits = field.sample_array("geometry", points).detach().unflatten(0, (len(rays), -1))
    colors = field.sample_array("color", points).detach().unflatten(0, (len(rays), -1))
    lengths = torch.tensor(np.linalg.norm(rays, axis=2) * np.diff(edges) / grid_frame.unit_m)
    densities = logits.clamp(max=float(MAX_DENSITY_LOGIT)).exp() / float(DENSITY_LENGTH_UNITS)
    weights = compute_weights(densities * lengths)
    weights = weights / weights.sum(1, keepdim=True)
    expected_depths = weights.numpy() @ depths
    expected_colors = composite_samples(weights, colors[..., RGB]).clamp(0, 1).numpy()

    is_visible = view.depth.ravel() > 0
    assert is_visible.mean() > 0.8
    # The kernel takes one sample for each block that it crosses, so it is the coarser of the two.
    assert np.abs(view.depth.ravel() / expected_depths - 1)[is_visible].mean() < 0.06
    assert np.abs(view.color.reshape(-1, 3) / 255 - expected_colors)[is_visible].mean() < 0.01


def test_query_matches_the_softmax_of_the_interpolated_features(depth_step):
    mapper = depth_step.mapper
    backbone = mapper._backbone
    field = ReferenceField(backbone.grid)
    points = torch.tensor(depth_step.batch.rays[:, :3])
    points = points[field.is_measured(points)]
    logits = compute_logits(mapper, field.sample_array("features", points).detach())
    expected_probabilities, class_rows = append_no_class_logit(logits).softmax(1)[:, :-1].max(1)
    expected_ids = np.array(backbone.decoder.class_ids)[class_rows]

    world_points = mapper._parts.grid_frame.to_world(points.numpy())
    class_ids, probabilities = backbone.query_candidates(world_points)
    is_confident = (expected_probabilities > 0.6).numpy()
    assert is_confident.mean() > 0.5
    assert (class_ids[:, 0] == expected_ids)[is_confident].all()
    # The kernel normalises over the three most probable classes only.
    np.testing.assert_allclose(
        probabilities[is_confident, 0], expected_probabilities[is_confident], atol=0.05
    )
