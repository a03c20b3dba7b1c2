"""The keyframes: poses and cameras on the host, and pixels on the device within a memory budget."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

import numpy as np

from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import compute_pose_distance
from sem_nerf_ros.core.results import Images, Keyframe, Snapshot
from sem_nerf_ros.keyframes.copy_on_write import CopyOnWriteArray
from sem_nerf_ros.keyframes.eviction import EvictionQueue
from sem_nerf_ros.keyframes.noise import (
    TOLERATED_LABEL_NOISE,
    estimate_depth_noise,
    estimate_label_noise,
    mask_label_outliers,
)
from sem_nerf_ros.keyframes.pixels import (
    DEPTH_STEPS,
    TILE_BYTES,
    TILE_PIXEL_COUNT,
    KeyframeArrays,
    clear_removed_depth,
    count_tiles,
    pack_tile,
    unpack_tiles,
)
from sem_nerf_ros.keyframes.serialization import decode_keyframe, encode_keyframe
from sem_nerf_ros.keyframes.table import KeyframeTable

TYPICAL_DEPTH_M = 2.0  # a translation of this length changes the view as much as one radian
UP_REGULARIZATION = 0.01  # for each keyframe

# The bits of a stream mask, which says what images a keyframe has. Maps store these values.
DEPTH_STREAM = 1
COLOR_STREAM = 2
LABEL_STREAM = 4


@dataclass
class KeyframeAllocation:
    """The location of a keyframe's pixels, and their statistics."""

    row: int  # in `KeyframeTable` and `KeyframeArrays`
    first_tile: int
    tile_count: int
    stream_mask: int = 0
    depth_noise: float = 0.0  # the standard deviation of inverse depth, in 1/m
    label_noise: float = 0.0  # the fraction of labels that are random
    is_revisit: bool = False  # an earlier visit mapped what it shows; not stored
    snapshot_views: WeakSet[CopyOnWriteArray] = field(default_factory=WeakSet)

    @property
    def tile_slice(self) -> slice:
        return slice(self.first_tile, self.first_tile + self.tile_count)


def get_stream_mask(images: Images) -> int:
    streams = {DEPTH_STREAM: images.depth, COLOR_STREAM: images.color, LABEL_STREAM: images.labels}
    return sum(bit for bit, image in streams.items() if image is not None)


def compute_view_distance(pose_a: np.ndarray, pose_b: np.ndarray) -> np.ndarray:
    """Return translation / TYPICAL_DEPTH_M + rotation, in radians, for (..., 4, 4) poses."""
    translation_m, rotation_rad = compute_pose_distance(pose_a, pose_b)
    return translation_m / TYPICAL_DEPTH_M + rotation_rad


class KeyframeStore:
    def __init__(self, device: Device, grid_frame: GridFrame, budget_bytes: int) -> None:
        self.device = device
        self.grid_frame = grid_frame
        self.keyframes: dict[int, Keyframe] = {}
        self.evicted_keyframes: dict[int, Keyframe] = {}  # without pixels; they anchor surface
        self.all_keyframes = ChainMap(self.keyframes, self.evicted_keyframes)
        self.allocations: dict[int, KeyframeAllocation] = {}
        # Maps a (3,) world point to the id of the keyframe that anchors the surface there, or -1.
        self.find_surface_anchor: Callable[[np.ndarray], int] = lambda point: -1
        self.next_id = 0
        self.evicted_count = 0
        self.used_tile_count = 0  # up to the last tile that was ever allocated

        self._max_tile_count = budget_bytes // TILE_BYTES
        self._pixels = device.reserve_zeros(self._max_tile_count, (TILE_PIXEL_COUNT,), np.int64)
        self._tile_rows = device.reserve_zeros(self._max_tile_count, (), np.int32)
        self._priority = device.reserve_zeros(self._max_tile_count, ())
        self._table = KeyframeTable()
        # Without any depth keyframe, the field would treat its measured surface as inferred.
        self._eviction_queue = EvictionQueue(self._table, TYPICAL_DEPTH_M, DEPTH_STREAM)
        self._ids_by_stamp: dict[tuple[str, float], int] = {}
        self._cached_arrays: KeyframeArrays | None = None

    @property
    def arrays(self) -> KeyframeArrays:
        if self._cached_arrays is None:
            self._cached_arrays = KeyframeArrays(
                self._pixels,
                self._tile_rows,
                self._priority,
                self.device.put(self._table.packed_cameras),
                self.device.put(self._table.layout),
                self.device.put(self._table.noise),
            )
        return self._cached_arrays

    @property
    def byte_count(self) -> int:
        return sum(allocation.tile_count for allocation in self.allocations.values()) * TILE_BYTES

    # Queries

    def compute_blank_fraction(self) -> float:
        """Return the fraction of used tiles that have no depth, colour or label."""
        blank_count = float((self._priority[: self.used_tile_count] == 0).sum())
        return blank_count / max(self.used_tile_count, 1)

    def has_stream(self, streams: int) -> bool:
        """Return whether any keyframe has any of `streams`."""
        return bool((self._table.stream_masks & streams).any())

    def find_by_stamp(self, source: str, stamp: float) -> Keyframe | None:
        return self.keyframes.get(self._ids_by_stamp.get((source, stamp), -1))

    def find_nearest(self, pose: np.ndarray, streams: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return ids and view distances of the keyframes with all `streams`, nearest first."""
        has_streams = (self._table.stream_masks & streams) == streams
        rows = np.flatnonzero(self._table.is_used & has_streams)
        distances_rad = compute_view_distance(self._table.poses[rows], pose)
        order = np.argsort(distances_rad, kind="stable")
        return self._table.ids[rows[order]], distances_rad[order]

    def get_positions(self) -> np.ndarray:
        return self._table.poses[self._table.is_used, :3, 3]

    def estimate_up_direction(self) -> np.ndarray:
        """Return a (3,) unit vector that points up, in a world that need not be z-up.

        Cameras pitch but hardly roll, so it is nearly orthogonal to their x axes X, and opposes
        their y axes: it solves (X^T X + lambda I) up = -sum(y).
        """
        rotations = self._table.poses[self._table.is_used, :3, :3]
        x_axes = rotations[:, :, 0]
        y_axes = rotations[:, :, 1]
        regularizer = UP_REGULARIZATION * (len(x_axes) + 1) * np.eye(3)
        up = np.linalg.solve(x_axes.T @ x_axes + regularizer, -y_axes.sum(axis=0))
        return up / (np.linalg.norm(up) + 1e-12)

    def get_images(self, keyframe_id: int, step: int = 1) -> Images:
        """Return a copy of every `step`th row and column of a keyframe's images."""
        allocation = self.allocations[keyframe_id]
        tiles = self.device.get(self._pixels[allocation.tile_slice])
        pixels = unpack_tiles(tiles, self.keyframes[keyframe_id].camera.shape)[::step, ::step]
        depth = color = labels = None
        if allocation.stream_mask & DEPTH_STREAM:
            clear_removed_depth(pixels)
            depth = pixels["depth"] * np.float32(self.grid_frame.max_depth / DEPTH_STEPS)
        if allocation.stream_mask & COLOR_STREAM:
            color = np.ascontiguousarray(pixels["color"][..., :3])
        if allocation.stream_mask & LABEL_STREAM:
            labels = pixels["label"].astype(np.int32)
        return Images(depth, color, labels)

    # Memory budget

    def set_budget(self, budget_bytes: int) -> None:
        """Change the budget. One below the present use stops growth, and evicts nothing."""
        self._max_tile_count = max(budget_bytes // TILE_BYTES, self.used_tile_count)

    def validate_frame_size(self, camera: Camera) -> None:
        if 2 * count_tiles(camera.width, camera.height) > self._max_tile_count:
            raise InputError(
                f"keyframe_memory is too small for two frames of {camera.width}x{camera.height}"
            )

    def reserve_tiles(self, camera: Camera, before_eviction: Callable[[int], None]) -> None:
        """Evict keyframes until one from `camera` fits. `before_eviction` gets each one's id."""
        while self._find_free_tiles(count_tiles(camera.width, camera.height)) is None:
            keyframe_id = self._eviction_queue.pop_keyframe_id(self.keyframes)
            before_eviction(keyframe_id)
            self.evicted_keyframes[keyframe_id] = self.remove(keyframe_id)
            self.evicted_count += 1

    def get_spare_rows(self, keyframe_id: int) -> list[Array]:
        """Return the tiles that the next keyframe will use, if it has the size of this one."""
        tile_count = self.allocations[keyframe_id].tile_count
        return [self._pixels[self.used_tile_count : self.used_tile_count + tile_count]]

    # Changes

    def add(
        self, camera: Camera, pose: np.ndarray, stamp: float, source: str, images: Images
    ) -> Keyframe:
        """Store a new keyframe. Call `reserve_tiles` first."""
        tile_count = count_tiles(camera.width, camera.height)
        first_tile = self._find_free_tiles(tile_count) or 0
        keyframe = Keyframe(self.next_id, stamp, source, camera, pose)
        allocation = KeyframeAllocation(self._table.find_free_row(), first_tile, tile_count)
        self._register_keyframe(keyframe, allocation)
        self.next_id += 1
        self.attach_images(keyframe.id, images)
        return keyframe

    def remove(self, keyframe_id: int) -> Keyframe:
        """Delete a keyframe that has pixels, and return it."""
        allocation = self.prepare_write(keyframe_id)
        keyframe = self.keyframes.pop(keyframe_id)
        del self.allocations[keyframe_id]
        self._ids_by_stamp.pop((keyframe.source, keyframe.stamp), None)
        self._pixels[allocation.tile_slice] = 0
        self._priority[allocation.tile_slice] = 0
        self._table.release_row(allocation.row)
        return keyframe

    def prepare_write(self, keyframe_id: int) -> KeyframeAllocation:
        """Detach snapshots from a keyframe's pixels. Call it before writing to them."""
        allocation = self.allocations[keyframe_id]
        for view in allocation.snapshot_views:
            view.materialize()
        return allocation

    def attach_images(self, keyframe_id: int, images: Images) -> None:
        """Write the valid pixels of `images` over those of a keyframe."""
        allocation = self.prepare_write(keyframe_id)
        allocation.stream_mask |= get_stream_mask(images)
        if images.depth is not None:
            allocation.depth_noise = estimate_depth_noise(images.depth, self.grid_frame.min_depth)
        labels = images.labels
        if labels is not None:
            allocation.label_noise = estimate_label_noise(labels)
            labels = mask_label_outliers(labels, allocation.label_noise)
        self._update_table_row(keyframe_id)
        self.device.run(
            pack_tile,
            allocation.tile_count,
            self.arrays,
            allocation.row,
            self._upload_image(images.depth, np.float32, ndim=2),
            self._upload_image(images.color, np.uint8, ndim=3),
            self._upload_image(labels, np.int32, ndim=2),
            np.float32(self.grid_frame.min_depth),
            np.float32(self.grid_frame.max_depth),
        )

    def set_pose(self, keyframe_id: int, pose: np.ndarray) -> None:
        keyframe = replace(self.all_keyframes[keyframe_id], pose=pose)
        if keyframe_id in self.evicted_keyframes:
            self.evicted_keyframes[keyframe_id] = keyframe
        else:
            self.keyframes[keyframe_id] = keyframe
            self._update_table_row(keyframe_id)

    # Snapshots

    def create_snapshot(self) -> Snapshot:
        entries = []
        arrays: dict[str, Any] = {}
        for keyframe_id, allocation in self.allocations.items():
            entry = encode_keyframe(self.keyframes[keyframe_id])
            entry["streams"] = allocation.stream_mask
            entry["depth_noise"] = allocation.depth_noise
            entry["label_noise"] = allocation.label_noise
            entries.append(entry)
            view = CopyOnWriteArray(self.device, self._pixels[allocation.tile_slice])
            allocation.snapshot_views.add(view)
            arrays[f"pixels.{keyframe_id}"] = view
        meta = {
            "keyframes": entries,
            "next_keyframe": self.next_id,
            "evicted_keyframes": list(map(encode_keyframe, self.evicted_keyframes.values())),
            "eviction_count": self.evicted_count,
        }
        return Snapshot(meta, arrays)

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        entries = snapshot.meta["keyframes"]
        self.next_id = snapshot.meta["next_keyframe"]
        # Format 1 has neither of these two keys.
        self.evicted_count = snapshot.meta.get("eviction_count", self.next_id - len(entries))
        for keyframe in map(decode_keyframe, snapshot.meta.get("evicted_keyframes", ())):
            self.evicted_keyframes[keyframe.id] = keyframe

        keyframes = list(map(decode_keyframe, entries))
        tile_counts = [
            count_tiles(keyframe.camera.width, keyframe.camera.height) for keyframe in keyframes
        ]
        # As in `set_budget`, a budget below the map's present use evicts nothing.
        self._max_tile_count = max(self._max_tile_count, sum(tile_counts))
        for keyframe, entry, tile_count in zip(keyframes, entries, tile_counts):
            allocation = KeyframeAllocation(
                row=self._table.find_free_row(),
                first_tile=self.used_tile_count,
                tile_count=tile_count,
                stream_mask=entry["streams"],
                depth_noise=entry["depth_noise"],
                label_noise=entry["label_noise"],
            )
            self._register_keyframe(keyframe, allocation)
            self._update_table_row(keyframe.id)
            self._restore_pixels(keyframe.id, np.asarray(snapshot.arrays[f"pixels.{keyframe.id}"]))

    def _restore_pixels(self, keyframe_id: int, tiles: np.ndarray) -> None:
        allocation = self.allocations[keyframe_id]
        priorities = tiles.any(axis=1).astype(np.float32)
        self._pixels[allocation.tile_slice] = self.device.put(tiles)
        self._tile_rows[allocation.tile_slice] = allocation.row
        self._priority[allocation.tile_slice] = self.device.put(priorities)
        # A format 1 map may lack the LABEL_OUTLIER flags, which attaching the labels sets.
        if allocation.label_noise > TOLERATED_LABEL_NOISE:
            self.attach_images(keyframe_id, Images(labels=self.get_images(keyframe_id).labels))

    def _upload_image(self, image: np.ndarray | None, dtype: type, ndim: int) -> Array:
        """An absent image becomes an empty array, so that the kernel has one signature."""
        return self.device.put(np.zeros((0,) * ndim, dtype) if image is None else image)

    def _register_keyframe(self, keyframe: Keyframe, allocation: KeyframeAllocation) -> None:
        end_tile = allocation.tile_slice.stop
        self._pixels, self._tile_rows, self._priority = (
            self.device.ensure_capacity(array, end_tile, self.used_tile_count, self._max_tile_count)
            for array in (self._pixels, self._tile_rows, self._priority)
        )
        self.used_tile_count = max(self.used_tile_count, end_tile)
        self.keyframes[keyframe.id] = keyframe
        self.allocations[keyframe.id] = allocation
        self._ids_by_stamp[keyframe.source, keyframe.stamp] = keyframe.id

    def _update_table_row(self, keyframe_id: int) -> None:
        keyframe = self.keyframes[keyframe_id]
        allocation = self.allocations[keyframe_id]
        camera = keyframe.camera
        has_depth = bool(allocation.stream_mask & DEPTH_STREAM)
        table = self._table
        row = allocation.row
        table.ids[row] = keyframe_id
        table.poses[row] = keyframe.pose
        table.stream_masks[row] = allocation.stream_mask
        table.packed_cameras[row] = self.grid_frame.pack_camera(camera, keyframe.pose)
        table.layout[row] = camera.width, camera.height, allocation.first_tile, has_depth
        table.noise[row] = allocation.depth_noise * self.grid_frame.unit_m, allocation.label_noise
        self._cached_arrays = None

    def _find_free_tiles(self, tile_count: int) -> int | None:
        """Return the start of `tile_count` free tiles: at the end, or else in the first gap."""
        if self.used_tile_count + tile_count <= self._max_tile_count:
            return self.used_tile_count
        start = 0
        for allocation in sorted(self.allocations.values(), key=lambda item: item.first_tile):
            if allocation.first_tile - start >= tile_count:
                break
            start = allocation.tile_slice.stop
        return start if start + tile_count <= self._max_tile_count else None
