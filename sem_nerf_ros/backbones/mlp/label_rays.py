"""The operator's labels as training rays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sem_nerf_ros.backbones.mlp.rays import (
    Rays,
    concatenate_rays,
    create_empty_rays,
    find_nearest_rays,
    select_rays,
)
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.supersession import mask_unsuperseded_points


class LabelRays:
    def __init__(self, keyframe_store: KeyframeStore, label_store: LabelStore) -> None:
        self._keyframe_store = keyframe_store
        self._label_store = label_store
        self._rays = create_empty_rays()
        self._cache: dict[bytes, Rays] = {}  # by a label's points

    def update(self, render_depth: Callable[[Rays], np.ndarray]) -> None:
        """Find a ray for each labelled point that a keyframe shows and no newer label overrides."""
        labels = list(self._label_store.labels.values())
        if not labels:
            self._rays = create_empty_rays()
            return
        keys = [label.points.tobytes() for label in labels]
        self._cache = {
            key: self._cache.get(key) or self._find_rays(label.points, render_depth)
            for key, label in zip(keys, labels)
        }
        rays = concatenate_rays([self._cache[key] for key in keys])

        classes = self._label_store.classes
        label_indices = np.repeat(np.arange(len(labels)), [len(label.points) for label in labels])
        class_ids = np.array([classes[label.class_id].id for label in labels])[label_indices]
        grid_frame = self._keyframe_store.grid_frame
        is_current = mask_unsuperseded_points(
            grid_frame.to_grid_units(np.vstack([label.points for label in labels])),
            class_ids,
            label_indices,
            classes.compute_ancestor_paths(),
        )
        is_visible = rays.directions.any(axis=1)
        self._rays = select_rays(rays._replace(labels=class_ids), is_current & is_visible)

    def sample(self, max_count: int, rng: np.random.Generator) -> Rays:
        return select_rays(self._rays, rng.permutation(len(self._rays.labels))[:max_count])

    def _find_rays(self, points: np.ndarray, render_depth: Callable[[Rays], np.ndarray]) -> Rays:
        rays, _ = find_nearest_rays(self._keyframe_store, points, render_depth)
        return rays
