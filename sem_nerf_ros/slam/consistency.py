"""Measures how well a posed frame agrees with the map.

Each depth sample counts along its surface normal. A wrong pose leaves a direction in which nearly
all surfaces conflict, such as a shift along a wall, where floor and ceiling still agree. A moved
object or a person leaves other surfaces of the same orientation in agreement.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.core.classes import MAX_IMAGE_ID
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Images, View
from sem_nerf_ros.keyframes.noise import TOLERATED_LABEL_NOISE, estimate_label_noise
from sem_nerf_ros.keyframes.selection import PROBE_COLUMN_COUNT
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.slam.image_pyramid import DEPTH_CHANNEL, INTENSITY, NORMAL, ImagePyramid

MAX_SAMPLE_COUNT = 2000  # for each image
DISTANCE_TOLERANCE_M = f32(0.12)  # above ordinary localisation error
DISTANCE_TOLERANCE_PER_M = f32(0.04)  # of depth: 2.3 degrees of rotation error
MAX_DEPTH_DIFFERENCE_TOLERANCES = f32(3)  # along the ray, for samples on one plane
MAX_REFERENCE_COUNT = 12  # keyframes that one frame is compared with
MAX_CACHED_IMAGE_COUNT = 256
SEARCH_POINT_COUNT = 48
MIN_TEXTURE_SAMPLE_COUNT = 100
MIN_TEXTURE_VARIANCE = 1e-3  # of log intensity
UNKNOWN, CONFLICTING, AGREEING = range(3)  # sample states; over several images, the maximum counts

# Image fractions along one direction.
CONFLICT_MARGIN = 0.04  # a smaller excess of conflicting samples is ignored
CONFLICT_RATIO = 2.0  # conflicting samples for each agreeing sample
MIN_CONSTRAINING_FRACTION = 0.03
CONFIRMATION_RATIO = 4.0  # agreeing samples for each conflicting sample
# Image fractions over all directions.
MIN_AGREEING_FRACTION = 0.25
MIN_DOMINANT_CONFLICT_FRACTION = 0.1  # suffices if it exceeds the agreeing fraction
MIN_CONFLICT_FRACTION = 0.03  # suffices if the agreeing samples have another texture
NOISE_CONFLICT_FRACTION = 0.005
MIN_TEXTURE_CORRELATION = 0.4
MATCHING_TEXTURE_CORRELATION = 0.6

# Label images without depth.
MIN_RENDERED_CONFIDENCE = 0.6
MIN_COMPARED_LABEL_FRACTION = 0.3
MIN_CLASS_FRACTION = 0.03
MIN_CLASS_COUNT = 3
CONTRADICTING_IOU = 0.3
CONFLICTING_IOU = 0.42
CONFIRMING_IOU = 0.75


class ConsistencyLevel(IntEnum):
    CONTRADICTION = 0
    PARTIAL_CONFLICT = 1  # either a wrong pose or a change of the scene
    INCONCLUSIVE = 2  # such as a view of unmapped space
    AGREEMENT = 3  # the frame fits, but would also fit at other positions
    CONFIRMATION = 4  # agreeing surfaces constrain the position in every direction


@dataclass(frozen=True)
class DepthSamples:
    """An RGB-D image of at most `MAX_SAMPLE_COUNT` pixels."""

    camera: Camera
    pixels: np.ndarray  # as `ImagePyramid.pixels`
    intrinsics: np.ndarray  # fx, fy, cx, cy
    free_depth: np.ndarray  # (h, w) metres: the least valid depth of each 3x3 window

    @classmethod
    def from_pyramid(cls, pyramid: ImagePyramid) -> DepthSamples:
        while pyramid.depth.size > MAX_SAMPLE_COUNT:
            pyramid = pyramid.get_level(1)
        depth = np.where(pyramid.depth > 0, pyramid.depth, np.finfo(np.float32).max)
        return cls(
            pyramid.camera, pyramid.pixels, pyramid.intrinsics, cv2.erode(depth, np.ones((3, 3)))
        )


@dataclass(frozen=True)
class Consistency:
    """Sums of n n^T over world normals n, divided by the image's sample count. Both are (3, 3).

    For a unit vector d, `d @ agreeing @ d` is the image fraction that agrees and faces along d.
    """

    agreeing: np.ndarray
    conflicting: np.ndarray
    texture_correlation: float  # on the agreeing samples; NaN without colour or texture

    @property
    def has_matching_geometry(self) -> bool:
        surplus = self.agreeing - CONFIRMATION_RATIO * self.conflicting
        return bool(np.trace(surplus) > MIN_AGREEING_FRACTION)

    @property
    def level(self) -> ConsistencyLevel:
        surplus = self.agreeing - CONFIRMATION_RATIO * self.conflicting
        conflict_fraction = np.trace(self.conflicting)
        has_same_texture = self.texture_correlation > MATCHING_TEXTURE_CORRELATION
        is_constrained = np.linalg.eigvalsh(surplus)[0] > MIN_CONSTRAINING_FRACTION
        # The walls of a rectangular room also agree after a rotation by 180 degrees.
        if is_constrained and (has_same_texture or conflict_fraction < NOISE_CONFLICT_FRACTION):
            return ConsistencyLevel.CONFIRMATION
        excess = self.conflicting - CONFLICT_RATIO * self.agreeing
        has_other_texture = self.texture_correlation < MIN_TEXTURE_CORRELATION
        if (
            np.linalg.eigvalsh(excess)[-1] > CONFLICT_MARGIN
            or conflict_fraction > max(np.trace(self.agreeing), MIN_DOMINANT_CONFLICT_FRACTION)
            or (conflict_fraction > MIN_CONFLICT_FRACTION and has_other_texture)
        ):
            return ConsistencyLevel.CONTRADICTION
        if conflict_fraction > MIN_CONFLICT_FRACTION and not has_same_texture:
            return ConsistencyLevel.PARTIAL_CONFLICT
        if self.has_matching_geometry and not has_other_texture:
            return ConsistencyLevel.AGREEMENT
        return ConsistencyLevel.INCONCLUSIVE


def compare_labels(
    render_probe: Callable[[Camera, np.ndarray], View],
    camera: Camera,
    pose: np.ndarray,
    labels: np.ndarray,
) -> ConsistencyLevel:
    """Compare an (h, w) label image with the classes that earlier label images taught the map."""
    if estimate_label_noise(labels) > TOLERATED_LABEL_NOISE:
        return ConsistencyLevel.INCONCLUSIVE
    stride = max(camera.width // PROBE_COLUMN_COUNT, 1)
    view = render_probe(camera.strided(stride), pose)
    labels = labels[::stride, ::stride]
    is_compared = (labels > 0) & (view.labels > 0) & (view.labels <= MAX_IMAGE_ID)
    is_compared &= view.confidence > MIN_RENDERED_CONFIDENCE
    if is_compared.mean() < MIN_COMPARED_LABEL_FRACTION:
        return ConsistencyLevel.INCONCLUSIVE
    pairs = np.stack([labels[is_compared], view.labels[is_compared]])
    class_ids, indices = np.unique(pairs, return_inverse=True)
    confusion = np.zeros((len(class_ids), len(class_ids)))
    np.add.at(confusion, tuple(indices.reshape(2, -1)), 1 / pairs.shape[1])
    frame_fractions = confusion.sum(axis=1)
    map_fractions = confusion.sum(axis=0)
    iou = confusion / np.maximum(frame_fractions[:, None] + map_fractions - confusion, 1e-9)
    # Each region counts with its best match, so a segmenter with other ids contradicts nothing.
    region_ious = np.r_[
        iou.max(axis=1)[frame_fractions > MIN_CLASS_FRACTION],
        iou.max(axis=0)[map_fractions > MIN_CLASS_FRACTION],
    ]
    if len(region_ious) < 2 * MIN_CLASS_COUNT:
        return ConsistencyLevel.INCONCLUSIVE
    mean_iou = region_ious.mean()
    if mean_iou < CONTRADICTING_IOU:
        return ConsistencyLevel.CONTRADICTION
    if mean_iou < CONFLICTING_IOU:
        return ConsistencyLevel.PARTIAL_CONFLICT
    return (
        ConsistencyLevel.CONFIRMATION
        if mean_iou > CONFIRMING_IOU
        else ConsistencyLevel.INCONCLUSIVE
    )


class ConsistencyChecker:
    """Compares with keyframes, since the field cannot separate free space from unobserved space."""

    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self._samples: dict[int, DepthSamples] = {}  # by keyframe id, least recently used first

    def clear_cache(self) -> None:
        self._samples.clear()

    def compare_frame(
        self, camera: Camera, pose: np.ndarray, images: Images, keyframe_ids: list[int]
    ) -> Consistency:
        """Compare a frame that has depth with those of `keyframe_ids` that see the same space."""
        pyramid = ImagePyramid.from_images(camera, images, self._keyframe_store.grid_frame)
        frame = DepthSamples.from_pyramid(pyramid)
        frame_states = np.zeros(frame.camera.shape, np.uint8)
        texture_sums = np.zeros(4)
        reverse_sums = []
        for keyframe_id in self._select_references(frame, pose, keyframe_ids):
            reference = self._get_samples(keyframe_id)
            reference_pose = self._keyframe_store.keyframes[keyframe_id].pose
            T_reference_frame = invert_pose(reference_pose) @ pose
            texture_sums += _update_states(frame, reference, T_reference_frame, frame_states)
            states = np.zeros(reference.camera.shape, np.uint8)
            _update_states(reference, frame, invert_pose(T_reference_frame), states)
            reverse_sums.append(_sum_normal_products(reference, reference_pose, states))
        sums = _sum_normal_products(frame, pose, frame_states)
        if reverse_sums:
            # Each keyframe is weighted by its overlap with the frame.
            weights = np.einsum("ksii->k", reverse_sums) + 1e-9
            sums += np.average(reverse_sums, axis=0, weights=weights)
        # Agreement is counted in both directions, but a conflict only from the nearer surface.
        return Consistency(sums[0] / 2, sums[1], _compute_correlation(*texture_sums))

    def _select_references(
        self, frame: DepthSamples, pose: np.ndarray, keyframe_ids: list[int]
    ) -> list[int]:
        """Return the nearest keyframes whose frusta contain points on the frame's rays."""
        store = self._keyframe_store
        keyframes = [
            store.keyframes[keyframe_id]
            for keyframe_id in keyframe_ids
            if store.allocations[keyframe_id].stream_mask & DEPTH_STREAM
        ]
        rows, columns = np.nonzero(frame.pixels[..., DEPTH_CHANNEL])
        if not keyframes or not len(rows):
            return []
        sample_indices = np.linspace(0, len(rows) - 1, SEARCH_POINT_COUNT).astype(int)
        depths = frame.pixels[rows[sample_indices], columns[sample_indices], DEPTH_CHANNEL]
        depths[::3] /= 2  # the frame's free space may hold mapped surface
        rays = frame.camera.rays(np.c_[columns[sample_indices], rows[sample_indices]])
        points = transform_points(pose, rays * depths[:, None])
        poses = np.array([keyframe.pose for keyframe in keyframes])
        cameras = [keyframe.camera for keyframe in keyframes]
        sizes = np.array([(camera.width, camera.height) for camera in cameras])
        focal_lengths = np.array([(camera.fx, camera.fy) for camera in cameras])
        half_fov_tangents = sizes / focal_lengths / 2
        local = (points - poses[:, None, :3, 3]) @ poses[:, :3, :3]  # (keyframes, points, 3)
        is_inside = (np.abs(local[..., :2]) < half_fov_tangents[:, None] * local[..., 2:]).all(
            axis=-1
        )
        is_inside &= local[..., 2] < store.grid_frame.max_depth
        distances = np.where(is_inside, np.linalg.norm(local, axis=-1), np.inf)
        nearest = distances.argmin(axis=0)[is_inside.any(axis=0)]
        if not len(nearest):
            return []
        indices, votes = np.unique(nearest, return_counts=True)
        # The most similar view sees the same sides of objects, even if others are nearer.
        ranked = [is_inside.sum(axis=1).argmax(), *indices[np.argsort(-votes)]]
        return [keyframes[index].id for index in dict.fromkeys(ranked)][:MAX_REFERENCE_COUNT]

    def _get_samples(self, keyframe_id: int) -> DepthSamples:
        samples = self._samples.pop(keyframe_id, None)
        if samples is None:
            pyramid = ImagePyramid.from_keyframe(self._keyframe_store, keyframe_id)
            samples = DepthSamples.from_pyramid(pyramid)
        self._samples[keyframe_id] = samples
        if len(self._samples) > MAX_CACHED_IMAGE_COUNT:
            del self._samples[next(iter(self._samples))]
        return samples


def _compute_correlation(
    count: float, product_sum: float, source_square_sum: float, target_square_sum: float
) -> float:
    if count < MIN_TEXTURE_SAMPLE_COUNT:
        return math.nan
    if min(source_square_sum, target_square_sum) < count * MIN_TEXTURE_VARIANCE:
        return math.nan
    return product_sum / math.sqrt(source_square_sum * target_square_sum)


def _sum_normal_products(samples: DepthSamples, pose: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return (2, 3, 3): the matrices of `Consistency` for one image."""
    normals = samples.pixels[..., NORMAL : NORMAL + 3]
    groups = (normals[states == state] @ pose[:3, :3].T for state in (AGREEING, CONFLICTING))
    return np.array([group.T @ group for group in groups]) / states.size


def _update_states(
    source: DepthSamples, target: DepthSamples, T_target_source: np.ndarray, states: np.ndarray
) -> np.ndarray:
    return _classify_samples(
        source.pixels,
        source.intrinsics,
        target.pixels,
        target.free_depth,
        target.intrinsics,
        T_target_source.astype(np.float32),
        states,
    )


@HostFunction
def _classify_samples(
    source: np.ndarray,
    source_intrinsics: np.ndarray,
    target: np.ndarray,
    free_depth: np.ndarray,
    target_intrinsics: np.ndarray,
    T: np.ndarray,
    states: np.ndarray,
) -> np.ndarray:
    """Raise `states` where a source sample is on the target's surface, or in its free space.

    Returns the arguments of `_compute_correlation`.
    """
    texture_sums = np.zeros(4)
    fx, fy, cx, cy = target_intrinsics
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            sample = source[row, column]
            if sample[NORMAL + 2] == 0:  # invalid depth, or a depth discontinuity
                continue
            depth = sample[DEPTH_CHANNEL]
            source_x = (f32(column) - source_intrinsics[2]) / source_intrinsics[0] * depth
            source_y = (f32(row) - source_intrinsics[3]) / source_intrinsics[1] * depth
            x = T[0, 0] * source_x + T[0, 1] * source_y + T[0, 2] * depth + T[0, 3]
            y = T[1, 0] * source_x + T[1, 1] * source_y + T[1, 2] * depth + T[1, 3]
            z = T[2, 0] * source_x + T[2, 1] * source_y + T[2, 2] * depth + T[2, 3]
            if z <= 0:
                continue
            u = x / z * fx + cx + f32(0.5)
            v = y / z * fy + cy + f32(0.5)
            if not (0 <= u < target.shape[1] and 0 <= v < target.shape[0]):
                continue
            target_depth = target[int(v), int(u), DEPTH_CHANNEL]
            if target_depth == 0:
                continue
            normal_dot_point = f32(0)
            for axis in range(3):
                component = T[0, axis] * x + T[1, axis] * y + T[2, axis] * z
                normal_dot_point += component * sample[NORMAL + axis]
            plane_distance = abs(normal_dot_point * (target_depth / z - f32(1)))
            tolerance = DISTANCE_TOLERANCE_M + DISTANCE_TOLERANCE_PER_M * max(z, depth)
            if plane_distance < tolerance:
                is_near = abs(target_depth - z) < MAX_DEPTH_DIFFERENCE_TOLERANCES * tolerance
                if is_near and normal_dot_point < 0:  # the back of a wall is another surface
                    states[row, column] = AGREEING
                    source_contrast = sample[INTENSITY]
                    target_contrast = target[int(v), int(u), INTENSITY]
                    if not math.isnan(source_contrast + target_contrast):
                        texture_sums[0] += 1
                        texture_sums[1] += source_contrast * target_contrast
                        texture_sums[2] += source_contrast**2
                        texture_sums[3] += target_contrast**2
            elif z < free_depth[int(v), int(u)] - tolerance:
                states[row, column] = max(states[row, column], CONFLICTING)
    return texture_sums
