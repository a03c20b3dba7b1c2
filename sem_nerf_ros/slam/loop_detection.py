"""Closes the loops of tracked keyframes, by relocalisation among older ones and a pose graph.

Angles are view distances, as `compute_view_distance` gives them. Travel is their sum along a path.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.alignment import COARSE_STAGES, align_pyramids, evaluate_alignment
from sem_nerf_ros.slam.image_pyramid import PyramidCache
from sem_nerf_ros.slam.pose_graph import Edge, optimize_poses
from sem_nerf_ros.slam.relocalisation import FINE_STAGES, INLIER_TOLERANCE_M, Relocaliser

MIN_LOOP_TRAVEL_RAD = 4.0  # between the two keyframes of a loop
SEARCH_INTERVAL_RAD = 0.4
INTERVAL_AFTER_LOOP_RAD = 1.0
MAX_VIEW_OFFSET_RAD = 0.7  # between two views of one place, without drift
BASE_DRIFT_RAD = 0.15
MAX_DRIFT_FRACTION = 0.05  # of the travel
MIN_CORRECTION_RAD = 0.02  # a smaller one is not worth a rebuild

# The tracker jumps where it meets surface that was mapped with less drift. An edge takes the
# alignment of its two keyframes instead, if that is reliable and differs by this much.
MIN_JUMP_RAD = 0.01
MIN_EDGE_OVERLAP = 0.3
MIN_EDGE_INLIER_FRACTION = 0.8
PRIOR_INFORMATION = np.eye(6) / 0.1**2  # of any edge, in metres and radians

Poses = dict[int, np.ndarray]  # (4, 4) by keyframe id


class LoopCloser:
    """Only keyframes that were tracked since the last `reset` move."""

    def __init__(self, keyframe_store: KeyframeStore, relocaliser: Relocaliser) -> None:
        self._keyframe_store = keyframe_store
        self._relocaliser = relocaliser
        self._pyramids = PyramidCache(keyframe_store)
        self.reset()

    def reset(self) -> None:
        """Discard the graph, which fixes all present keyframes."""
        self._edges: list[Edge] = []
        self._poses: Poses = {}  # of all nodes; those of removed keyframes keep the graph connected
        self._travels_rad: dict[int, float] = {}  # of the free nodes, since the first
        self._unmeasured_indices: deque[int] = deque()  # of `_edges`
        self._unsearched_ids: deque[int] = deque()
        self._search: Iterator[Poses] | None = None
        self._next_search_rad = 0.0
        self._travel_rad = 0.0

    @property
    def has_pending_work(self) -> bool:
        return bool(self._unmeasured_indices or self._unsearched_ids or self._search)

    def record_keyframe(self, keyframe: Keyframe) -> None:
        """Add a new tracked keyframe, with an edge to the previous one of its source."""
        keyframes = self._keyframe_store.keyframes
        earlier = (other for other in reversed(keyframes.values()) if other.id != keyframe.id)
        previous = next((other for other in earlier if other.source == keyframe.source), None)
        if previous is None:
            return
        self._poses.update({previous.id: previous.pose, keyframe.id: keyframe.pose})
        self._travel_rad += float(compute_view_distance(previous.pose, keyframe.pose))
        self._travels_rad[keyframe.id] = self._travel_rad
        T_previous_keyframe = invert_pose(previous.pose) @ keyframe.pose
        self._unmeasured_indices.append(len(self._edges))
        self._edges.append(Edge(keyframe.id, previous.id, T_previous_keyframe, PRIOR_INFORMATION))
        self._unsearched_ids.append(keyframe.id)

    def transform_graph(self, T_new_old: np.ndarray) -> None:
        """Follow a rigid motion of the whole map."""
        self._poses = {key: T_new_old @ pose for key, pose in self._poses.items()}

    def advance(self) -> Poses:
        """Do one slice of the pending work, and return new poses if it closed a loop."""
        if self._unmeasured_indices:
            index = self._unmeasured_indices.popleft()
            self._edges[index] = self._measure_edge(self._edges[index])
            return {}
        self._search = self._search or self._run_search(self._unsearched_ids.popleft())
        poses = next(self._search, None)
        if poses is None:
            self._search = None
        return poses or {}

    def _run_search(self, keyframe_id: int) -> Iterator[Poses]:
        """Yield no poses after each slice, and the new poses if there is a loop."""
        store = self._keyframe_store
        travel_rad = self._travels_rad[keyframe_id]
        if keyframe_id not in store.keyframes or travel_rad < self._next_search_rad:
            return
        self._next_search_rad = travel_rad + SEARCH_INTERVAL_RAD
        keyframe = store.keyframes[keyframe_id]
        max_drifts_rad = self._compute_max_drifts(keyframe)
        if not max_drifts_rad:
            return
        images = store.get_images(keyframe_id)
        recent_ids = store.keyframes.keys() - max_drifts_rad.keys()
        for _ in self._relocaliser.prefetch_features(keyframe.camera, images, recent_ids):
            yield {}

        if keyframe_id not in store.keyframes:
            return
        recent_ids = store.keyframes.keys() - max_drifts_rad.keys()
        match = self._relocaliser.find_match(keyframe.camera, images, recent_ids)
        if match is None:
            return
        drift_rad = compute_view_distance(match.pose, store.keyframes[keyframe_id].pose)
        if drift_rad > max_drifts_rad[match.keyframe_id]:
            return
        self._next_search_rad = travel_rad + INTERVAL_AFTER_LOOP_RAD
        older_pose = self._poses[match.keyframe_id] = store.keyframes[match.keyframe_id].pose
        T_older_keyframe = invert_pose(older_pose) @ match.pose
        edge = Edge(keyframe_id, match.keyframe_id, T_older_keyframe, PRIOR_INFORMATION)
        self._edges.append(self._measure_edge(edge))
        yield self._optimize_graph()

    def _compute_max_drifts(self, keyframe: Keyframe) -> dict[int, float]:
        """Return the plausible drift since each old keyframe, or nothing if none can be near."""
        ids, distances_rad = self._keyframe_store.find_nearest(keyframe.pose, DEPTH_STREAM)
        older_travels_rad = np.array([self._travels_rad.get(key, 0.0) for key in ids.tolist()])
        loop_travels_rad = self._travels_rad[keyframe.id] - older_travels_rad
        max_drifts_rad = BASE_DRIFT_RAD + MAX_DRIFT_FRACTION * loop_travels_rad
        is_old = loop_travels_rad >= MIN_LOOP_TRAVEL_RAD
        if not (is_old & (distances_rad < MAX_VIEW_OFFSET_RAD + max_drifts_rad)).any():
            return {}
        return dict(zip(ids[is_old].tolist(), max_drifts_rad[is_old].tolist()))

    def _measure_edge(self, edge: Edge) -> Edge:
        """Return `edge` with the information of the dense alignment of its keyframes."""
        allocations = self._keyframe_store.allocations
        ids = edge.source_id, edge.target_id
        if not all(
            key in allocations and allocations[key].stream_mask & DEPTH_STREAM for key in ids
        ):
            return edge
        source, target = (self._pyramids[key] for key in ids)
        self._pyramids.keep_newest(1)
        aligned = align_pyramids(source, target, edge.T_target_source, COARSE_STAGES[1:])
        aligned = align_pyramids(source, target, aligned, FINE_STAGES)
        levels = source.get_level(1), target.get_level(1)
        result = evaluate_alignment(*levels, aligned, INLIER_TOLERANCE_M)
        if result.overlap < MIN_EDGE_OVERLAP or result.inlier_fraction < MIN_EDGE_INLIER_FRACTION:
            return edge
        if compute_view_distance(aligned, edge.T_target_source) > MIN_JUMP_RAD:
            edge = edge._replace(T_target_source=aligned)
        return edge._replace(information=PRIOR_INFORMATION + result.hessian)

    def _optimize_graph(self) -> Poses:
        keyframes = self._keyframe_store.all_keyframes
        live_poses = {key: keyframes[key].pose for key in self._poses if key in keyframes}
        poses = optimize_poses(self._poses | live_poses, self._edges, self._travels_rad)
        new_poses = {key: pose for key, pose in poses.items() if key in live_poses}
        moves_rad = (compute_view_distance(live_poses[key], new_poses[key]) for key in new_poses)
        if max(moves_rad) < MIN_CORRECTION_RAD:
            return {}
        self._poses |= poses
        return new_poses
