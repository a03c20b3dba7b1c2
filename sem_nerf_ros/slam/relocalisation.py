"""Finds the pose of one frame in the map, without a prior.

Similar keyframes are retrieved, matches of features or planes with them give pose hypotheses, and
each is refined and verified densely. Only keyframes are read, so the field may be out of date.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import PoseThreshold, invert_pose
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.keyframes.noise import estimate_depth_noise
from sem_nerf_ros.keyframes.store import COLOR_STREAM, DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.slam.alignment import (
    COARSE_STAGES,
    AlignmentResult,
    Stage,
    align_pyramids,
    evaluate_alignment,
)
from sem_nerf_ros.slam.image_pyramid import BASE_PIXEL_COUNT, ImagePyramid, compute_stride
from sem_nerf_ros.slam.keyframe_index import (
    MAX_RANKED_COUNT,
    SAMPLE_PIXEL_COUNT,
    KeyframeIndex,
    compute_log_color,
    select_distinct_views,
)
from sem_nerf_ros.slam.local_features import LocalFeatures, extract_features, match_features
from sem_nerf_ros.slam.plane_matching import extract_plane_layout, match_plane_layouts
from sem_nerf_ros.slam.view_agreement import Agreement, ComparedView, compare_views

MIN_DEPTH_FRACTION = 0.1  # of the image
CANDIDATE_COUNT = 8
CACHED_FEATURES_COUNT = 64  # keyframes; each takes up to 270 kB
MAX_MATCHED_HYPOTHESIS_COUNT = 4
UNMATCHED_HYPOTHESIS_COUNT = 3  # keyframe poses; all candidates' if nothing matches
REFERENCE_COUNT = 4  # keyframes that a hypothesis is compared with
SAME_POSE = PoseThreshold(0.2, math.radians(8))
HINT_RANGE = PoseThreshold(1.5, math.radians(45))

MATCHED_STAGES = (Stage(2, 0.08, 6), Stage(1, 0.03, 5))
FINE_STAGES = (Stage(1, 0.02, 4), Stage(0, 0.0, 4))
INLIER_TOLERANCE_M = 0.01

MIN_OVERLAP = 0.2  # with the keyframe that the frame is aligned with
MIN_INLIER_FRACTION = 0.6
MIN_MATCHED_FRACTION = 0.4


class Thresholds(NamedTuple):
    min_match_count: int
    max_added_fraction: float
    max_removed_fraction: float
    max_recolored_fraction: float
    min_correlation: float
    min_eigenvalue_ratio: float


# The more feature matches support a pose, the less dense evidence it needs. That admits people
# in view, and sensors whose colour is blurred and not exactly registered with their depth.
THRESHOLDS = (
    Thresholds(80, 0.3, 0.04, 0.015, 0.45, 0.0005),
    Thresholds(12, 0.1, 0.02, 0.005, 0.3, 0.0005),
    Thresholds(0, 0.015, 0.015, 0.005, 0.45, 0.002),
)


class Hypothesis(NamedTuple):
    keyframe_id: int
    pose: np.ndarray  # (4, 4) T_map_frame
    match_count: int  # 0 if the pose does not come from features


class Relocaliser:
    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self._index = KeyframeIndex(keyframe_store)
        self._get_features = lru_cache(CACHED_FEATURES_COUNT)(
            partial(_extract_keyframe_features, keyframe_store)
        )
        self._get_plane_layout = lru_cache(CACHED_FEATURES_COUNT)(
            lambda key: extract_plane_layout(ImagePyramid.from_keyframe(keyframe_store, key))
        )

    def update_index(self, deadline: float = math.inf) -> None:
        """Index new keyframes ahead of the next search, until the `perf_counter` `deadline`."""
        self._index.update(deadline)

    def prefetch_features(
        self, camera: Camera, images: Images, excluded_ids: Collection[int]
    ) -> Iterator[None]:
        """Cache the keyframes' features that a search will need, and yield after each keyframe."""
        for keyframe_id in self._retrieve_candidates(camera, images, excluded_ids):
            if allocation := self._keyframe_store.allocations.get(keyframe_id):
                self._get_features(keyframe_id, allocation.stream_mask)
                yield

    def localize(
        self,
        camera: Camera,
        images: Images,
        excluded_ids: Collection[int] = (),
        hint: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """Return the frame's (4, 4) pose, or None unless exactly one pose is verified.

        With a (4, 4) `hint`, only poses within HINT_RANGE of it count.
        """
        match = self.find_match(camera, images, excluded_ids, hint)
        return None if match is None else match.pose

    def find_match(
        self,
        camera: Camera,
        images: Images,
        excluded_ids: Collection[int] = (),
        hint: np.ndarray | None = None,
    ) -> Hypothesis | None:
        """As `localize`, with the keyframe that the frame was aligned with."""
        store = self._keyframe_store
        if images.depth is None:
            return None
        limits = store.grid_frame
        is_valid = (images.depth >= limits.min_depth) & (images.depth <= limits.max_depth)
        if is_valid.mean() < MIN_DEPTH_FRACTION:
            return None
        depth = np.where(is_valid, images.depth, np.float32(0))
        images = Images(depth, images.color)
        frame = _create_view(store, camera, images, estimate_depth_noise(depth, limits.min_depth))
        load_view = cache(partial(_load_view, store))

        verified: list[Hypothesis] = []
        for hypothesis in self._create_hypotheses(frame, camera, images, excluded_ids, hint):
            if verified and not hypothesis.match_count and verified[0].match_count:
                break
            refined = self._refine_and_verify(frame, hypothesis, load_view, excluded_ids)
            if refined and (hint is None or not HINT_RANGE.is_exceeded(hint, refined.pose)):
                verified.append(refined)
        if not verified or any(SAME_POSE.is_exceeded(verified[0].pose, v.pose) for v in verified):
            return None
        return verified[0]

    def _create_hypotheses(
        self,
        frame: ComparedView,
        camera: Camera,
        images: Images,
        excluded_ids: Collection[int],
        hint: np.ndarray | None,
    ) -> list[Hypothesis]:
        """Return distinct poses from feature matches, best first, and then poses without any."""
        store = self._keyframe_store
        if hint is None:
            candidate_ids = self._retrieve_candidates(camera, images, excluded_ids)
        else:
            candidate_ids = self._find_nearby(hint, CANDIDATE_COUNT, excluded_ids)
        if not candidate_ids:
            return []

        features = extract_features(camera, images)
        matched = []
        for keyframe_id in candidate_ids if len(features.points) else ():
            target = self._get_features(keyframe_id, store.allocations[keyframe_id].stream_mask)
            if match := match_features(features, target):
                pose = store.keyframes[keyframe_id].pose @ match.T_target_source
                matched.append(Hypothesis(keyframe_id, pose, match.inlier_count))
        hypotheses = _select_distinct(sorted(matched, key=lambda item: -item.match_count))
        has_color = all(store.allocations[key].stream_mask & COLOR_STREAM for key in candidate_ids)
        if images.color is None or not has_color:
            hypotheses += self._match_planes(frame.pyramid, candidate_ids)

        if hint is not None:
            hypotheses.append(Hypothesis(candidate_ids[0], hint, 0))
        for keyframe_id in candidate_ids[: UNMATCHED_HYPOTHESIS_COUNT if hypotheses else None]:
            hypotheses.append(Hypothesis(keyframe_id, store.keyframes[keyframe_id].pose, 0))
        return hypotheses

    def _match_planes(self, pyramid: ImagePyramid, keyframe_ids: list[int]) -> list[Hypothesis]:
        layout = extract_plane_layout(pyramid)
        scored = []
        for keyframe_id in keyframe_ids:
            if layout and (target := self._get_plane_layout(keyframe_id)):
                keyframe_pose = self._keyframe_store.keyframes[keyframe_id].pose
                scored += [
                    (match.score, Hypothesis(keyframe_id, keyframe_pose @ match.T_target_source, 0))
                    for match in match_plane_layouts(layout, target)
                ]
        scored.sort(key=lambda item: -item[0])
        return _select_distinct([hypothesis for _, hypothesis in scored])

    def _retrieve_candidates(
        self, camera: Camera, images: Images, excluded_ids: Collection[int]
    ) -> list[int]:
        samples = _subsample(images, compute_stride(camera, SAMPLE_PIXEL_COUNT))
        return self._index.find_similar(samples, CANDIDATE_COUNT, excluded_ids)

    def _find_nearby(
        self, pose: np.ndarray, count: int, excluded_ids: Collection[int]
    ) -> list[int]:
        ids, _ = self._keyframe_store.find_nearest(pose, DEPTH_STREAM)
        ids = ids[~np.isin(ids, list(excluded_ids))][:MAX_RANKED_COUNT]
        return select_distinct_views(self._keyframe_store, ids.tolist(), count)

    def _refine_and_verify(
        self,
        frame: ComparedView,
        hypothesis: Hypothesis,
        load_view: Callable[[int], ComparedView],
        excluded_ids: Collection[int],
    ) -> Hypothesis | None:
        keyframes = self._keyframe_store.keyframes

        def get_reference(keyframe_id: int, pose: np.ndarray) -> tuple[ComparedView, np.ndarray]:
            return load_view(keyframe_id), invert_pose(keyframes[keyframe_id].pose) @ pose

        def align(keyframe_id: int, pose: np.ndarray, stages: tuple[Stage, ...]) -> np.ndarray:
            view, T_keyframe_frame = get_reference(keyframe_id, pose)
            aligned = align_pyramids(frame.pyramid, view.pyramid, T_keyframe_frame, stages)
            return keyframes[keyframe_id].pose @ aligned

        def evaluate(keyframe_id: int, pose: np.ndarray) -> AlignmentResult:
            view, T_keyframe_frame = get_reference(keyframe_id, pose)
            return evaluate_alignment(frame.level, view.level, T_keyframe_frame, INLIER_TOLERANCE_M)

        # 1. Align with the retrieved keyframe.
        stages = MATCHED_STAGES if hypothesis.match_count else COARSE_STAGES
        pose = align(hypothesis.keyframe_id, hypothesis.pose, stages)
        if evaluate(hypothesis.keyframe_id, pose).inlier_fraction < MIN_INLIER_FRACTION:
            return None

        # 2. Align with the keyframe that shows most of the frame.
        nearby_ids = self._find_nearby(pose, REFERENCE_COUNT, excluded_ids)
        results = {key: evaluate(key, pose) for key in [hypothesis.keyframe_id, *nearby_ids]}
        best_id = max(results, key=lambda key: results[key].overlap * results[key].inlier_fraction)
        pose = align(best_id, pose, FINE_STAGES)

        # 3. Compare with all of them.
        agreement = compare_views(frame, [get_reference(key, pose) for key in results])
        if not _is_verified(evaluate(best_id, pose), agreement, hypothesis.match_count):
            return None
        return Hypothesis(best_id, pose, hypothesis.match_count)


def _select_distinct(ranked: list[Hypothesis]) -> list[Hypothesis]:
    selected: list[Hypothesis] = []
    for hypothesis in ranked:
        if all(SAME_POSE.is_exceeded(other.pose, hypothesis.pose) for other in selected):
            selected.append(hypothesis)
    return selected[:MAX_MATCHED_HYPOTHESIS_COUNT]


def _is_verified(result: AlignmentResult, agreement: Agreement, match_count: int) -> bool:
    """Any wall fits any other, so the view must also constrain all six degrees of freedom."""
    thresholds = next(row for row in THRESHOLDS if match_count >= row.min_match_count)
    min_eigenvalue, *_, max_eigenvalue = np.linalg.eigvalsh(result.hessian)
    return (
        result.overlap > MIN_OVERLAP
        and agreement.matched_fraction > MIN_MATCHED_FRACTION
        and agreement.added_fraction < thresholds.max_added_fraction
        and agreement.removed_fraction < thresholds.max_removed_fraction
        and agreement.recolored_fraction < thresholds.max_recolored_fraction
        and not result.correlation < thresholds.min_correlation  # NaN passes
        and min_eigenvalue > thresholds.min_eigenvalue_ratio * max_eigenvalue
    )


def _subsample(images: Images, stride: int) -> Images:
    assert images.depth is not None
    color = None if images.color is None else images.color[::stride, ::stride]
    return Images(images.depth[::stride, ::stride], color)


def _create_view(
    store: KeyframeStore, camera: Camera, images: Images, noise: float
) -> ComparedView:
    color = _subsample(images, compute_stride(camera, BASE_PIXEL_COUNT)).color
    pyramid = ImagePyramid.from_images(camera, images, store.grid_frame, noise)
    return ComparedView(pyramid, None if color is None else compute_log_color(color))


def _load_view(store: KeyframeStore, keyframe_id: int) -> ComparedView:
    camera = store.keyframes[keyframe_id].camera
    stride = max(compute_stride(camera, BASE_PIXEL_COUNT) // 2, 1)
    images = store.get_images(keyframe_id, stride)
    noise = store.allocations[keyframe_id].depth_noise
    return _create_view(store, camera.strided(stride), images, noise)


def _extract_keyframe_features(
    store: KeyframeStore, keyframe_id: int, stream_mask: int
) -> LocalFeatures:
    """`stream_mask` is part of the cache's key, since colour can arrive after depth."""
    return extract_features(store.keyframes[keyframe_id].camera, store.get_images(keyframe_id))
