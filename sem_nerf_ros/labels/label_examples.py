"""The example descriptors of each label: those of the parts that it lies on.

They outlive the label's surface, so a thing that has moved is recognised at its new position.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.recognition.descriptors import Examples, PartDescriptors, concatenate_examples
from sem_nerf_ros.recognition.surface_features import SurfaceFeatures

MAX_EXAMPLES_PER_LABEL = 8  # a stroke keeps the parts that have most of its points


class LabelExamples:
    def __init__(
        self, label_store: LabelStore, find_patches: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """`find_patches` maps (n, 3) world points to their patches."""
        self._label_store = label_store
        self._find_patches = find_patches
        self.by_label_id: dict[str, Examples] = {}
        self._sampled_parts: PartDescriptors | None = None
        self._sampled_ids: set[str] = set()

    def update_examples(self, features: SurfaceFeatures) -> None:
        """Sample each label once for each pooled result, and drop those of removed labels."""
        store = self._label_store
        if features.parts is not self._sampled_parts:
            self._sampled_parts = features.parts
            self._sampled_ids = set()
        for label_id in self.by_label_id.keys() - store.labels.keys():
            del self.by_label_id[label_id]
        self._sampled_ids &= store.labels.keys()  # a removed label may be restored
        label_ids = sorted(store.labels.keys() - store.orphaned - self._sampled_ids)
        if not label_ids:
            return
        points = [store.labels[label_id].points for label_id in label_ids]
        parts = features.part_of_patch[self._find_patches(np.vstack(points))]
        ends = np.cumsum([len(label_points) for label_points in points])
        for label_id, label_parts in zip(label_ids, np.split(parts, ends[:-1])):
            label_parts = label_parts[features.parts.coverage[label_parts] > 0]
            if len(label_parts):
                unique_parts, counts = np.unique(label_parts, return_counts=True)
                order = np.argsort(-counts, kind="stable")[:MAX_EXAMPLES_PER_LABEL]
                self.by_label_id[label_id] = features.parts.select_rows(unique_parts[order])
        self._sampled_ids.update(label_ids)

    def create_snapshot(self) -> Snapshot:
        examples = concatenate_examples(list(self.by_label_id.values()))
        counts = [[label_id, len(group)] for label_id, group in self.by_label_id.items()]
        arrays = {
            "features.example_codes": examples.codes,
            "features.example_areas": examples.areas_m2,
        }
        return Snapshot({"example_counts": counts}, arrays if counts else {})

    def restore_snapshot(self, snapshot: Snapshot, features: SurfaceFeatures | None) -> None:
        start = 0
        for label_id, count in snapshot.meta.get("example_counts", ()):
            rows = slice(start, start + count)
            codes = snapshot.arrays["features.example_codes"][rows]
            areas_m2 = snapshot.arrays["features.example_areas"][rows]
            self.by_label_id[label_id] = Examples(codes, areas_m2)
            start += count
        self._sampled_parts = features.parts if features else None
        self._sampled_ids = set(self.by_label_id)
