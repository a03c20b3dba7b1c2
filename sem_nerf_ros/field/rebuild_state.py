"""The work that a rebuild has left to do, and its stored form. `rebuilding.py` has the stages."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.field.coarse_blocks import BlockSet
from sem_nerf_ros.field.retention import RetainedSurfels, concatenate_surfels

# The stored names of the columns of `RetainedSurfels`.
_RETAINED_KEYS = (
    "retained.points",
    "retained.normals",
    "retained.colors",
    "retained.labels",
    "retained.anchors",
)


@dataclass
class RebuildState:
    # For the next pass.
    stale_blocks: BlockSet = field(default_factory=list)
    moved_ids: list[int] = field(default_factory=list)

    # The queues of the running pass.
    blocks_to_extract: BlockSet = field(default_factory=list)
    blocks_to_clear: BlockSet = field(default_factory=list)
    ids_to_fuse: list[int] = field(default_factory=list)  # unmapped keyframes are last
    blocks_to_resample: BlockSet = field(default_factory=list)
    blocks_to_finish: BlockSet = field(default_factory=list)

    bytes_before_pass: int = 0
    # The (4, 4) poses that this pass uses for keyframes of `ids_to_fuse` that have moved again.
    pass_poses: dict[int, np.ndarray] = field(default_factory=dict)
    # By anchor id, the (4, 4) transform in grid units that extraction applies to its surface.
    motions: dict[int, np.ndarray] = field(default_factory=dict)
    retained: list[RetainedSurfels] = field(default_factory=list)  # one element after extraction

    @property
    def is_running(self) -> bool:
        return bool(self.moved_ids or self.ids_to_fuse or self.blocks_to_finish)

    def create_snapshot(self) -> Snapshot:
        arrays = {}
        if self.retained:
            arrays = dict(zip(_RETAINED_KEYS, concatenate_surfels(self.retained)))
        if not self.is_running:
            return Snapshot({}, arrays)
        stored = {
            "stale": list(self.stale_blocks),
            "moved": list(self.moved_ids),
            "to_extract": list(self.blocks_to_extract),
            "to_clear": list(self.blocks_to_clear),
            "to_fuse": list(self.ids_to_fuse),
            "to_resample": list(self.blocks_to_resample),
            "to_finish": list(self.blocks_to_finish),
            "bytes_before_pass": self.bytes_before_pass,
            "pass_poses": _encode_matrices(self.pass_poses),
            "motions": _encode_matrices(self.motions),
        }
        return Snapshot({"rebuild": stored}, arrays)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> RebuildState:
        stored = snapshot.meta.get("rebuild", {})
        retained = []
        if _RETAINED_KEYS[0] in snapshot.arrays:
            retained = [RetainedSurfels(*(snapshot.arrays[key] for key in _RETAINED_KEYS))]
        return cls(
            stale_blocks=list(map(tuple, stored.get("stale", ()))),
            moved_ids=list(stored.get("moved", ())),
            blocks_to_extract=list(map(tuple, stored.get("to_extract", ()))),
            blocks_to_clear=list(map(tuple, stored.get("to_clear", ()))),
            ids_to_fuse=list(stored.get("to_fuse", ())),
            blocks_to_resample=list(map(tuple, stored.get("to_resample", ()))),
            blocks_to_finish=list(map(tuple, stored.get("to_finish", ()))),
            bytes_before_pass=stored.get("bytes_before_pass", 0),
            pass_poses=_decode_matrices(stored.get("pass_poses", [])),
            motions=_decode_matrices(stored.get("motions", [])),
            retained=retained,
        )


def _encode_matrices(matrices: dict[int, np.ndarray]) -> list[list]:
    return [[keyframe_id, matrix.tolist()] for keyframe_id, matrix in matrices.items()]


def _decode_matrices(pairs: list[list]) -> dict[int, np.ndarray]:
    return {keyframe_id: np.array(matrix) for keyframe_id, matrix in pairs}
