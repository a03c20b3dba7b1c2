"""What a `Mapper` needs from a field. Points and poses are in the world frame, in metres.

A backbone reads keyframes from a `KeyframeStore` and labels from a `LabelStore`, whose `revision`
tells it when they have changed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.cell_index import CellIndex
from sem_nerf_ros.core.results import Images, Keyframe, QueryResult, Snapshot, View
from sem_nerf_ros.core.slices import Slices
from sem_nerf_ros.keyframes.free_space import CellRegion, FreeSpaceRegion
from sem_nerf_ros.labels.class_changes import ClassChanges
from sem_nerf_ros.labels.recognizer import ClassRecognizer
from sem_nerf_ros.labels.requests import GainSource


@dataclass(frozen=True)
class Surface:
    points: np.ndarray  # (n, 3)
    normals: np.ndarray  # (n, 3) float32
    color: np.ndarray  # (n, 3) uint8
    is_measured: bool  # by a depth camera, and not inferred
    spacing_m: float
    chunk_index: CellIndex | None = None  # the rows of each chunk, from a `SurfaceSampler`


class Renderer(Protocol):
    """Reads a field. `level` is a depth in the class tree, or None for its leaves."""

    def render(self, camera: Camera, pose: np.ndarray, level: int | None = None) -> View: ...

    def render_probe(self, camera: Camera, pose: np.ndarray) -> View:
        """Return the view that a new frame is compared with, to decide whether to keep it."""

    def query(self, points: np.ndarray, level: int | None = None) -> QueryResult: ...

    def query_candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, k) class ids, which may repeat or be 0, and their (n, k) probabilities.

        What a row lacks to sum to 1 is the probability of "none of these".
        """

    def is_near_surface(self, points: np.ndarray) -> np.ndarray:
        """Return (n,) flags: which of (n, 3) `points` can take a label."""

    def extract_surface(self, spacing_m: float, max_points: int) -> Surface:
        """Return the surface that the keyframes' views show."""

    def compute_labelled_fraction(self, min_confidence: float) -> float:
        """Estimate the fraction of the surface that has a class at `min_confidence`."""


class SurfaceSampler(Protocol):
    """Reads measured surface. The field may change wherever a generator yields."""

    snapshot_count: int  # a snapshot rounds the field's values

    def extract_surface_in_slices(self, spacing_m: float, max_points: int) -> Slices[Surface]:
        """The arrays of the result are read-only."""

    def extract_mesh(self) -> tuple[Surface, np.ndarray]:
        """Return vertices and (m, 3) triangles."""

    def find_class_changes(self, since_revision: int | None) -> ClassChanges:
        """Return the chunks whose points may have another class because of labels or features."""

    def complete_regions(self) -> None:
        """Segment all new surface at once, which is faster than `find_regions_in_slices` does."""

    def find_regions_in_slices(self, points: np.ndarray) -> Slices[np.ndarray]:
        """Return (n,) indices that are equal for `points` with no crease or colour edge between."""


class Trainable(Protocol):
    @property
    def step_count(self) -> int: ...

    @property
    def loss(self) -> float: ...

    @property
    def converged(self) -> bool: ...

    def add_keyframe(self, keyframe_id: int, images: Images, pixel_counts: dict[int, int]) -> None:
        """Take the `images` that a keyframe has gained. `pixel_counts` is by class id."""

    def train_step(self) -> None:
        """Raises FloatingPointError if the loss is not finite."""

    def flush_pending_work(self) -> None:
        """Finish the work that must not wait for training."""


class SurfaceEditor(Protocol):
    """Edits part of a field in place when keyframes move or leave, or the world changes."""

    @property
    def is_rebuilding(self) -> bool: ...

    @property
    def is_extracting(self) -> bool:
        """Whether the rebuild has yet to read surface from the field, which must not be carved."""

    def schedule_rebuild(self, old_keyframes: list[Keyframe]) -> None:
        """The store now has other poses for `old_keyframes`."""

    def advance_rebuild(self) -> None:
        """Run one short slice of the rebuild. No training step runs until all are done."""

    def prepare_eviction(self, keyframe_id: int) -> None:
        """Retain what only this keyframe observed. Called while the store still has its pixels."""

    def prepare_removal(self, keyframe_ids: list[int]) -> None:
        """Schedule the deletion of what only these keyframes observed. The store still has them."""

    def carve_free_space(
        self, region: CellRegion, free_space: FreeSpaceRegion, viewer_id: int
    ) -> list[np.ndarray]:
        """Remove what a keyframe sees through. Return the floating fragments, in grid units."""

    def sample_surface(self, region: CellRegion) -> np.ndarray:
        """Return (n, 3) points of the surface in `region`, in grid units."""


class Backbone(Renderer, Trainable, Protocol):
    @property
    def surface_editor(self) -> SurfaceEditor | None:
        """None if the field has no local parts, so that only training changes it."""

    @property
    def surface_sampler(self) -> SurfaceSampler | None:
        """None if the geometry was not measured by a depth camera, or is not in a grid."""

    @property
    def gain_source(self) -> GainSource | None:
        """None if the field has no surface graph to rank questions on."""

    @property
    def recognizer(self) -> ClassRecognizer | None:
        """None if the field has no surface graph to pool pretrained features on."""

    @property
    def byte_count(self) -> int: ...

    def configure(self, config: Config) -> None: ...

    def get_warnings(self) -> list[str]: ...

    def create_snapshot(self) -> Snapshot: ...

    def restore_snapshot(self, snapshot: Snapshot, step_count: int) -> None: ...
