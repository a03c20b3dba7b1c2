"""The blend of shortest paths and feature scores, computed for a patch only when it is read.

A click changes its class's score on every part, so an eager blend would cost as much as the map.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.labels.classification import (
    MASS_DECAY_PER_COST,
    UNIT_MASS_COST,
    PropagationArrays,
)
from sem_nerf_ros.labels.path_search import create_unreached_paths
from sem_nerf_ros.labels.shortest_paths import ShortestPathForest
from sem_nerf_ros.recognition.blending import MassScale, RankedClasses, blend_classes
from sem_nerf_ros.recognition.parameters import BlendParameters
from sem_nerf_ros.recognition.score_cache import ScoreCache

MASS_SCALE = MassScale(float(UNIT_MASS_COST), float(MASS_DECAY_PER_COST))

# Returns the int32 patches that a read needs, or None for all. It may repeat a patch.
PatchSelector = Callable[[], "np.ndarray | None"]


class PatchBlender:
    def __init__(self, device: Device, shortest_paths: ShortestPathForest) -> None:
        self._device = device
        self._shortest_paths = shortest_paths
        self._result = RankedClasses(*create_unreached_paths(0))
        self._is_valid = np.zeros(0, bool)
        self._is_complete = False
        self._arrays: PropagationArrays | None = None
        self.is_changed = np.zeros(0, bool)  # set here, and cleared by its reader

    def set_inputs(
        self, part_of_patch: np.ndarray, scores: ScoreCache, parameters: BlendParameters
    ) -> None:
        """It must be called whenever an argument or the shortest paths have changed."""
        self._part_of_patch = np.require(part_of_patch, np.int32, ["C", "W"])
        self._scores = scores
        self._parameters = parameters
        if added_count := len(part_of_patch) - len(self._is_valid):
            added_rows = create_unreached_paths(added_count)
            self._result = RankedClasses(*map(np.concatenate, zip(self._result, added_rows)))
            self.is_changed = np.pad(self.is_changed, (0, added_count))
        self._is_valid = np.zeros(len(part_of_patch), bool)
        self._is_complete = False
        self._arrays = None

    def get_arrays(self, select_patches: PatchSelector) -> PropagationArrays:
        """Return arrays that are valid for the selected patches, and new only if any changed."""
        if not self._is_complete:
            patches = select_patches()
            if patches is None:
                self._blend_patches(np.flatnonzero(~self._is_valid).astype(np.int32))
                self._is_complete = True
            else:
                self._blend_patches(patches[~self._is_valid[patches]])
        if self._arrays is None:
            class_ids, costs = map(self._device.put, self._result)
            paths = self._shortest_paths.arrays
            self._arrays = paths._replace(class_ids=class_ids, costs=costs, has_classes=True)
        return self._arrays

    def _blend_patches(self, patches: np.ndarray) -> None:
        if not len(patches):
            return
        self._scores.update_parts(self._part_of_patch[patches])
        is_changed = blend_classes(
            patches,
            RankedClasses(self._shortest_paths.class_ids, self._shortest_paths.costs),
            self._part_of_patch,
            self._scores.table,
            self._parameters,
            MASS_SCALE,
            self._result,
        )
        self._is_valid[patches] = True
        if is_changed.any():
            self.is_changed[patches[is_changed]] = True
            self._arrays = None
