"""What the two reference backbones share: one MLP for the scene, trained through volume rendering.

A click is one more labelled ray in the loss, so it shows only after training, and removing it does
not unlearn it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import clip_grad_norm_

from sem_nerf_ros.backbones.backbone import Surface
from sem_nerf_ros.backbones.mlp.checkpoint import encode_parameters, restore_parameters
from sem_nerf_ros.backbones.mlp.heads import FlatHead, TreeHead
from sem_nerf_ros.backbones.mlp.label_rays import LabelRays
from sem_nerf_ros.backbones.mlp.rays import (
    Rays,
    concatenate_rays,
    create_view_rays,
    find_nearest_rays,
    read_keyframe_rays,
    select_rays,
)
from sem_nerf_ros.backbones.mlp.rendering import (
    composite_samples,
    compute_weights,
    sample_by_importance,
    sample_stratified,
)
from sem_nerf_ros.backbones.rendered_surface import render_surface
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images, QueryResult, Snapshot, View
from sem_nerf_ros.keyframes.store import COLOR_STREAM, KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.propagation import MAX_CLICK_DISTANCE_M

INPUT_SCALE_M = 10.0  # one unit of a network's input
MIN_VISIBLE_OPACITY = 0.2
MIN_SOLID_DENSITY_PER_M = 0.05
KEYFRAME_RAYS_PER_LABEL_RAY = 4  # at least
LOSS_SMOOTHING = 0.1  # the weight of the newest value in an exponential moving average
POINTS_PER_BATCH = {"cpu": 1 << 13, "cuda": 1 << 19}


@dataclass(frozen=True)
class Recipe:
    width: int  # of a hidden layer
    keyframe_count: int  # keyframes in one step
    rays_per_keyframe: int  # from each of them
    coarse_sample_count: int  # stratified samples on a ray
    fine_sample_count: int  # further samples, drawn by the coarse weights
    learning_rate: float  # Adam's learning rate


class Samples(NamedTuple):
    """Each is (rays, samples, channels)."""

    depth: Tensor
    density: Tensor  # before its activation
    color: Tensor
    logits: Tensor


class RenderedRays(NamedTuple):
    weights: Tensor  # (rays, samples)
    depth: Tensor  # (rays,)
    depth_variance: Tensor  # (rays,)
    color: Tensor  # (rays, 3)
    logits: Tensor  # (rays, outputs)


class MlpBackbone(ABC):
    """A `generator` argument is None outside training, which makes sampling deterministic."""

    recipe: ClassVar[Recipe]
    surface_editor = None
    surface_sampler = None
    gain_source = None
    recognizer = None

    def __init__(
        self, config: Config, seed: int, keyframe_store: KeyframeStore, label_store: LabelStore
    ) -> None:
        self.step_count = 0
        self.loss = 0.0
        self._config = config
        self._seed = seed
        self._keyframe_store = keyframe_store
        self._label_store = label_store
        self._grid_frame = keyframe_store.grid_frame
        self._device = torch.device(keyframe_store.device.name)

        with torch.random.fork_rng(devices=[]):  # preserves the caller's random state
            torch.default_generator.manual_seed(seed)
            networks = self._create_networks()
        head_type = TreeHead if config.label_head == "tree" else FlatHead
        feature_count = networks[0].feature_count
        self._head = head_type(len(networks), feature_count, self._device)  # type: ignore[arg-type]
        self._networks = nn.ModuleList(networks).to(self._device)
        self._model = nn.ModuleDict({"networks": self._networks, "head": self._head})
        parameters = self._networks.parameters()
        self._optimizer = torch.optim.Adam(parameters, self.recipe.learning_rate, foreach=True)

        self._max_measured_depth_m = 0.0
        self._keyframe_losses: dict[int, float] = {}
        # Every class id that ever had a label, in order, and whether a label image holds it.
        self._is_in_images: dict[int, bool] = {}
        self._label_rays = LabelRays(keyframe_store, label_store)
        self._synced_revision: int | None = None

    # What a method defines

    @property
    @abstractmethod
    def _streams(self) -> int:
        """The mask of the streams that it learns from."""

    @abstractmethod
    def _create_networks(self) -> list[nn.Module]: ...

    @abstractmethod
    def _activate_density(self, raw: Tensor, generator: torch.Generator | None) -> Tensor: ...

    @abstractmethod
    def _sample_keyframes(self, keyframe_ids: list[int], rng: np.random.Generator) -> list[int]: ...

    @abstractmethod
    def _trace_rays(self, rays: Rays, generator: torch.Generator | None) -> list[RenderedRays]:
        """Return what each network renders. Views show the last."""

    @abstractmethod
    def _compute_losses(self, rays: Rays, rendered: RenderedRays, label_losses: Tensor) -> Tensor:
        """Return the (rays,) total losses."""

    # Training

    def add_keyframe(self, keyframe_id: int, images: Images, pixel_counts: dict[int, int]) -> None:
        self._is_in_images |= dict.fromkeys(pixel_counts, True)
        self._synced_revision = None
        if images.depth is not None:
            is_in_range = images.depth <= self._grid_frame.max_depth
            max_depth_m = images.depth.max(initial=self._max_measured_depth_m, where=is_in_range)
            self._max_measured_depth_m = float(max_depth_m)

    def train_step(self) -> None:
        self._sync_labels()
        recipe = self.recipe
        rng = np.random.default_rng([self._seed, self.step_count])
        usable_ids = self._find_usable_keyframes()
        keyframe_ids = self._sample_keyframes(usable_ids, rng) if usable_ids else []
        batches = [self._sample_rays(keyframe_id, rng) for keyframe_id in keyframe_ids]
        max_label_ray_count = (
            recipe.keyframe_count * recipe.rays_per_keyframe // KEYFRAME_RAYS_PER_LABEL_RAY
        )
        rays = concatenate_rays([*batches, self._label_rays.sample(max_label_ray_count, rng)])
        if len(rays.labels):
            generator = torch.Generator(self._device).manual_seed(int(rng.integers(1 << 62)))
            losses = self._optimize(self._to_device(rays), generator)
            keyframe_losses = (
                losses[: len(batches) * recipe.rays_per_keyframe]
                .reshape(-1, recipe.rays_per_keyframe)
                .mean(1)
            )
            self._keyframe_losses.update(zip(keyframe_ids, keyframe_losses.tolist()))
        self.step_count += 1

    def flush_pending_work(self) -> None:  # noqa: B027
        """There is none: labels take effect only through training."""

    @property
    def converged(self) -> bool:
        return not self._find_usable_keyframes() and not self._label_store.labels

    def _find_usable_keyframes(self) -> list[int]:
        return [
            keyframe_id
            for keyframe_id, allocation in self._keyframe_store.allocations.items()
            if allocation.stream_mask & self._streams
        ]

    def _sample_rays(self, keyframe_id: int, rng: np.random.Generator) -> Rays:
        camera = self._keyframe_store.keyframes[keyframe_id].camera
        pixels = rng.integers(
            (camera.width, camera.height), size=(self.recipe.rays_per_keyframe, 2)
        )
        return read_keyframe_rays(self._keyframe_store, keyframe_id, pixels)

    def _optimize(self, rays: Rays, generator: torch.Generator) -> Tensor:
        """Take one step of Adam, and return the (rays,) losses."""
        losses = torch.zeros_like(rays.depth)
        is_labelled = rays.labels > 0
        for rendered in self._trace_rays(rays, generator):
            label_losses = torch.zeros_like(losses)
            logits = rendered.logits[is_labelled]
            label_losses[is_labelled] = self._head.compute_loss(logits, rays.labels[is_labelled])
            losses = losses + self._compute_losses(rays, rendered, label_losses)
        mean_loss = losses.mean()
        self._optimizer.zero_grad()
        mean_loss.backward()
        # With an infinite limit, this measures the norm and clips nothing.
        gradient_norm = clip_grad_norm_(self._model.parameters(), torch.inf, foreach=True)
        if not (mean_loss + gradient_norm).isfinite():
            raise FloatingPointError("the loss was not a number; the step was left out")
        self._optimizer.step()
        self.loss += LOSS_SMOOTHING * (mean_loss.item() - self.loss)
        return losses.detach()

    def _sync_labels(self) -> None:
        """Update the head's outputs and the label rays, if the labels or keyframes have changed."""
        store = self._label_store
        if self._synced_revision == store.revision:
            return
        clicked_ids = dict.fromkeys(label.class_id for label in store.labels.values())
        for class_id in clicked_ids:
            self._is_in_images.setdefault(class_id, False)
        labelled_ids = [
            class_id
            for class_id, is_in_images in self._is_in_images.items()
            if is_in_images or class_id in clicked_ids
        ]
        self._head.set_classes(store.classes, labelled_ids)
        self._register_new_outputs()
        self._label_rays.update(self._render_depth)
        self._synced_revision = store.revision

    def _register_new_outputs(self) -> None:
        """The optimizer has one parameter group for the networks, then one for each output."""
        registered_count = len(self._optimizer.param_groups) - 1
        for parameter in list(self._head.outputs.values())[registered_count:]:
            self._optimizer.add_param_group({"params": [parameter]})

    # The steps of volume rendering, for `_trace_rays`

    def _sample_coarse_depths(
        self, rays: Rays, far_m: float, generator: torch.Generator | None
    ) -> Tensor:
        near_m = self._grid_frame.min_depth
        fractions = sample_stratified(
            len(rays.depth), self.recipe.coarse_sample_count, rays.depth, generator
        )
        return near_m + (far_m - near_m) * fractions

    def _sample_fine_depths(
        self, edges: Tensor, weights: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        quantiles = sample_stratified(len(edges), self.recipe.fine_sample_count, edges, generator)
        return sample_by_importance(edges, weights.detach(), quantiles)

    def _evaluate_network(self, network_index: int, rays: Rays, depths: Tensor) -> Samples:
        points = rays.origins[:, None] + depths[..., None] * rays.directions[:, None]
        directions = normalize(rays.directions)[:, None] if self._learns_color() else None
        density, color, features = self._networks[network_index](points / INPUT_SCALE_M, directions)
        logits = self._head.compute_logits(network_index, features)
        return Samples(depths[..., None], density[..., None], color, logits)

    def _composite(
        self, rays: Rays, samples: Samples, far_m: float, generator: torch.Generator | None
    ) -> RenderedRays:
        """Each sample covers the interval up to the next, and the last that up to `far_m`."""
        depths = samples.depth[..., 0]
        intervals = depths.diff(append=torch.full_like(depths[:, :1], far_m))
        lengths = intervals * rays.directions.norm(dim=1, keepdim=True)
        density = self._activate_density(samples.density[..., 0], generator)
        weights = compute_weights(density * lengths)
        depth = composite_samples(weights, samples.depth)
        variance = composite_samples(weights, (samples.depth - depth[:, None]) ** 2)
        return RenderedRays(
            weights,
            depth[:, 0],
            variance[:, 0],
            composite_samples(weights, samples.color),
            composite_samples(weights, samples.logits),
        )

    def _learns_color(self) -> bool:
        return self._keyframe_store.has_stream(self._streams & COLOR_STREAM)

    # Reading

    def render(self, camera: Camera, pose: np.ndarray, level: int | None = None) -> View:
        if not self._keyframe_store.keyframes:
            return _create_empty_view(camera)
        self._sync_labels()
        pixels = np.indices(camera.shape)[::-1].reshape(2, -1).T
        rays = create_view_rays(camera, pose, pixels, self._grid_frame.origin)
        labels, confidence, depth, color = (
            values.reshape(camera.shape + values.shape[1:])
            for values in self._render_rays(rays, level)
        )
        color = (color * 255 + 0.5).astype(np.uint8)
        return View(labels.astype(np.uint16), confidence, depth, color)

    def render_probe(self, camera: Camera, pose: np.ndarray) -> View:
        """Empty, so that every frame from a new pose is kept. Storing costs less than rendering."""
        return _create_empty_view(camera)

    def query(self, points: np.ndarray, level: int | None = None) -> QueryResult:
        has_keyframes = bool(self._keyframe_store.keyframes)

        def classify(density: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
            is_solid = (density > MIN_SOLID_DENSITY_PER_M) & has_keyframes
            labels, confidence = self._head.classify(logits, level)
            return torch.where(is_solid, labels, 0), torch.where(is_solid, confidence, 0)

        labels, confidence = self._evaluate_points(points, classify)
        return QueryResult(labels.astype(np.uint16), confidence)

    def query_candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        class_ids, probabilities = self._evaluate_points(
            points, lambda _, logits: self._head.rank_candidates(logits)
        )
        return class_ids, probabilities

    def is_near_surface(self, points: np.ndarray) -> np.ndarray:
        _, distances_m = find_nearest_rays(self._keyframe_store, points, self._render_depth)
        return distances_m <= MAX_CLICK_DISTANCE_M

    def extract_surface(self, spacing_m: float, max_points: int) -> Surface:
        keyframes = list(self._keyframe_store.keyframes.values())
        return render_surface(self.render, keyframes, spacing_m, max_points)

    def compute_labelled_fraction(self, min_confidence: float) -> float:
        """Always 0, since an estimate would need a rendering for each status report."""
        return 0.0

    def _render_depth(self, rays: Rays) -> np.ndarray:
        _, _, depth, _ = self._render_rays(rays, level=1)
        return depth

    def _render_rays(self, rays: Rays, level: int | None) -> list[np.ndarray]:
        """Return the rays' labels, confidence, depth and colour; all are 0 for no surface."""

        def render_batch(batch: slice) -> tuple[Tensor, ...]:
            rendered = self._trace_rays(self._to_device(select_rays(rays, batch)), None)[-1]
            labels, confidence = self._head.classify(rendered.logits, level)
            opacity = rendered.weights.sum(1)
            depth = rendered.depth / opacity.clamp(min=MIN_VISIBLE_OPACITY)
            outputs = labels, confidence, depth, rendered.color.clamp(0, 1)
            for values in outputs:
                values[opacity <= MIN_VISIBLE_OPACITY] = 0
            return outputs

        sample_count = self.recipe.coarse_sample_count + self.recipe.fine_sample_count
        return self._run_batches(render_batch, len(rays.depth), sample_count)

    def _evaluate_points(
        self, points: np.ndarray, decode: Callable[[Tensor, Tensor], tuple[Tensor, ...]]
    ) -> list[np.ndarray]:
        """Return `decode(density, logits)` of the last network at (n, 3) `points`."""

        def evaluate_batch(batch: slice) -> tuple[Tensor, ...]:
            scaled_points = (points[batch] - self._grid_frame.origin) / INPUT_SCALE_M
            inputs = torch.tensor(scaled_points, dtype=torch.float32, device=self._device)
            density, _, features = self._networks[-1](inputs, None)
            logits = self._head.compute_logits(len(self._networks) - 1, features)
            return decode(self._activate_density(density, None), logits)

        self._sync_labels()
        return self._run_batches(evaluate_batch, len(points), points_per_item=1)

    @torch.no_grad()
    def _run_batches(
        self, evaluate: Callable[[slice], tuple[Tensor, ...]], item_count: int, points_per_item: int
    ) -> list[np.ndarray]:
        batch_size = POINTS_PER_BATCH[self._device.type] // points_per_item
        starts = range(0, max(item_count, 1), batch_size)  # an empty batch gives the shapes
        results = [evaluate(slice(start, start + batch_size)) for start in starts]
        return [torch.cat(column).cpu().numpy() for column in zip(*results)]

    def _to_device(self, rays: Rays) -> Rays:
        *floats, labels = (torch.tensor(column, device=self._device) for column in rays)
        return Rays._make([*(column.float() for column in floats), labels])

    # State

    @property
    def byte_count(self) -> int:
        parameter_bytes = sum(parameter.nbytes for parameter in self._model.parameters())
        return 3 * parameter_bytes  # with Adam's two moments

    def configure(self, config: Config) -> None:
        self._config = config

    def get_warnings(self) -> list[str]:
        return []

    def create_snapshot(self) -> Snapshot:
        keyframes = self._keyframe_store.keyframes
        losses = [[key, loss] for key, loss in self._keyframe_losses.items() if key in keyframes]
        meta = {
            "met": [list(pair) for pair in self._is_in_images.items()],
            "outputs": list(self._head.outputs),
            "farthest": self._max_measured_depth_m,
            "keyframe_losses": losses,
        }
        return Snapshot(meta, encode_parameters(self._model, self._optimizer))

    def restore_snapshot(self, snapshot: Snapshot, step_count: int) -> None:
        meta = snapshot.meta
        self.step_count = step_count
        self._is_in_images = dict(meta["met"])
        self._max_measured_depth_m = meta["farthest"]
        self._keyframe_losses = dict(meta["keyframe_losses"])
        for key in meta["outputs"]:
            self._head.add_output(key)
        self._register_new_outputs()
        restore_parameters(self._model, self._optimizer, snapshot.arrays)


def _create_empty_view(camera: Camera) -> View:
    shape = camera.shape
    color = np.zeros((*shape, 3), np.uint8)
    return View(np.zeros(shape, np.uint16), np.zeros(shape), np.zeros(shape), color)
