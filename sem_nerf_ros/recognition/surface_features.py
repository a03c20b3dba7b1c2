"""The pooled features of a map, and the assignment of the surface graph's patches to them.

Pooling takes a pass over all keyframes, while patches are rebuilt every few training steps. So a
pooled result stays in use until the next one, and a rebuilt patch inherits its predecessor's part.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.recognition.descriptors import PartDescriptors, build_descriptors
from sem_nerf_ros.recognition.pooling import FeaturePool

MAX_SUCCESSOR_DISTANCE_M = 0.1


@dataclass(frozen=True, eq=False)
class SurfaceFeatures:
    parts: PartDescriptors
    object_of_part: np.ndarray  # (parts,) int32
    part_of_patch: np.ndarray  # (patches,) int32; 0 for a patch that no part is known for
    patch_keys: np.ndarray  # (patches, k): position and colour, in metres; NaN where unused

    @classmethod
    def from_pool(cls, pool: FeaturePool, patch_keys: np.ndarray) -> SurfaceFeatures:
        """`pool` has two partitions: parts, and the objects that contain them."""
        part_of_patch, object_of_patch = pool.partitions
        object_of_part = np.zeros(part_of_patch.max() + 1, np.int32)
        object_of_part[part_of_patch] = object_of_patch
        part_features, object_features = pool.get_features()
        parts = build_descriptors(part_features, object_features, object_of_part)
        return cls(parts, object_of_part, part_of_patch, patch_keys)

    @property
    def byte_count(self) -> int:
        arrays = self.parts.codes, self.part_of_patch, self.patch_keys
        return sum(array.nbytes for array in arrays)

    def reassign_patches(self, patch_keys: np.ndarray) -> SurfaceFeatures:
        """Return these features for a changed graph, whose patch array has not shrunk."""
        added_count = len(patch_keys) - len(self.patch_keys)
        old_keys = np.pad(self.patch_keys, ((0, added_count), (0, 0)), constant_values=np.nan)
        part_of_patch = np.pad(self.part_of_patch, (0, added_count))
        is_changed = (old_keys != patch_keys).any(axis=1)
        removed = np.flatnonzero(is_changed & (part_of_patch > 0))
        added = np.flatnonzero(is_changed & ~np.isnan(patch_keys[:, 0]))
        _, nearest = cKDTree(old_keys[removed]).query(
            patch_keys[added], distance_upper_bound=MAX_SUCCESSOR_DISTANCE_M
        )
        inherited_parts = np.append(part_of_patch[removed], 0)[nearest]
        part_of_patch[is_changed] = 0
        part_of_patch[added] = inherited_parts
        return replace(self, part_of_patch=part_of_patch, patch_keys=patch_keys)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "features.part_codes": self.parts.codes,
            "features.part_areas": self.parts.areas_m2,
            "features.part_coverage": self.parts.coverage,
            "features.object_of_part": self.object_of_part,
            "features.part_of_patch": self.part_of_patch,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], keys: np.ndarray) -> SurfaceFeatures:
        """`keys` are the `patch_keys` of the graph that was stored with `arrays`."""
        parts = PartDescriptors(
            arrays["features.part_codes"],
            arrays["features.part_areas"],
            arrays["features.part_coverage"],
        )
        return cls(parts, arrays["features.object_of_part"], arrays["features.part_of_patch"], keys)
