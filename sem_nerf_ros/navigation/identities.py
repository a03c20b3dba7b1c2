"""Assigns ids to objects or rooms, which stay the same while the map grows and shifts."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

MAX_SHIFT_M = 0.6  # by which an instance may move, as in a loop closure, and keep its id
SIZE_TOLERANCE_FRACTION = 0.3  # of the longest side
MAX_OVERLAP_DISTANCE_M = 0.08  # from an old sample to the new surface
MAX_MISSED_UPDATES = 20  # an instance is absent while its part of the map is rebuilt
MAX_SAMPLE_COUNT = 16
STORED_DECIMAL_COUNT = 3

Match = tuple[int, int]  # the index of a track, and that of an observation


@dataclass(frozen=True, eq=False)
class Observation:
    class_id: int
    center: np.ndarray  # (3,)
    size: np.ndarray  # (3,)
    points: np.ndarray  # (n, 3)


@dataclass(frozen=True)
class Track:
    id: int
    sample: Observation  # with at most MAX_SAMPLE_COUNT of its points
    point_count: int
    missed_update_count: int = 0


class IdentityTracker:
    """Tracks the instances in successive scenes of one map. An id is never reused."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: tuple[list[Track], int] = ([], 1)  # replaced whole: the tracks, the next id
        self._tracks_by_observation: dict[Observation, Track] = {}  # of the last update

    def assign_ids(self, observations: list[Observation]) -> list[str]:
        """Return the id of each observation. In a merge or split, the larger overlap has it.

        An observation that is the same object as in the last call keeps its id without a search.
        """
        with self._lock:
            old_tracks, next_id = self._state
            previous = self._tracks_by_observation
            tracks = {item: previous[item] for item in observations if item in previous}
            kept_ids = {track.id for track in tracks.values()}
            unmatched_tracks = dict(
                enumerate(item for item in old_tracks if item.id not in kept_ids)
            )
            new_observations = [item for item in observations if item not in tracks]
            matched_ids = _match_tracks(unmatched_tracks, new_observations)
            for index, observation in enumerate(new_observations):
                track_id = matched_ids.get(index, next_id)
                next_id = max(next_id, track_id + 1)
                point_count = len(observation.points)
                samples = observation.points[:: math.ceil(point_count / MAX_SAMPLE_COUNT)].copy()
                sample = replace(observation, points=samples)
                tracks[observation] = Track(track_id, sample, point_count)
            missed_tracks = [
                replace(track, missed_update_count=track.missed_update_count + 1)
                for track in unmatched_tracks.values()
                if track.missed_update_count < MAX_MISSED_UPDATES
            ]
            self._state = [*tracks.values(), *missed_tracks], next_id
            self._tracks_by_observation = tracks
            return [str(tracks[observation].id) for observation in observations]

    def to_json(self) -> dict[str, Any]:
        tracks, next_id = self._state
        return {"next_id": next_id, "tracks": [_encode_track(track) for track in tracks]}

    def restore(self, stored: dict[str, Any]) -> None:
        self._state = list(map(_decode_track, stored.get("tracks", ()))), stored.get("next_id", 1)


def stack_class_points(
    point_sets: list[np.ndarray], class_ids: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 4) points and the set of each. The class is a coordinate, 1 m per id."""
    owners = np.repeat(np.arange(len(point_sets)), list(map(len, point_sets)))
    return np.c_[np.concatenate(point_sets), np.array(class_ids)[owners]], owners


def _match_tracks(tracks: dict[int, Track], observations: list[Observation]) -> dict[int, int]:
    """Return track ids by the index of their observation, and remove those from `tracks`."""
    matched_ids: dict[int, int] = {}
    for find_matches in (_match_by_overlap, _match_by_box):
        if not tracks or len(matched_ids) == len(observations):
            break
        for track_index, index in find_matches(tracks, observations):
            if track_index in tracks and index not in matched_ids:
                matched_ids[index] = tracks.pop(track_index).id
    return matched_ids


def _match_by_overlap(tracks: dict[int, Track], observations: list[Observation]) -> list[Match]:
    """Return the pairs that share surface of one class, by recency and then by overlap."""
    points, owners = _stack_points(observations)
    samples, sample_tracks = _stack_points([track.sample for track in tracks.values()])
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    _, nearest = tree.query(samples, distance_upper_bound=MAX_OVERLAP_DISTANCE_M)
    is_hit = nearest < len(points)
    keys = sample_tracks[is_hit] * len(observations) + owners[nearest[is_hit]]
    keys, hit_counts = np.unique(keys, return_counts=True)
    rows, indices = np.divmod(keys, len(observations))

    weights = np.array([track.point_count / len(track.sample.points) for track in tracks.values()])
    missed_counts = np.array([track.missed_update_count for track in tracks.values()])
    order = np.lexsort((-hit_counts * weights[rows], missed_counts[rows]))
    return list(zip(np.array(list(tracks))[rows[order]].tolist(), indices[order].tolist()))


def _stack_points(observations: list[Observation]) -> tuple[np.ndarray, np.ndarray]:
    return stack_class_points(
        [item.points for item in observations], [item.class_id for item in observations]
    )


def _match_by_box(tracks: dict[int, Track], observations: list[Observation]) -> list[Match]:
    """Return the pairs of similar size that have either moved or changed class, nearest first."""
    centers = cKDTree([observation.center for observation in observations])
    candidates = []
    for track_index, track in tracks.items():
        old = track.sample
        tolerance_m = SIZE_TOLERANCE_FRACTION * old.size.max()
        for index in centers.query_ball_point(old.center, MAX_SHIFT_M):
            new = observations[index]
            shift_m = np.linalg.norm(new.center - old.center)
            has_similar_size = np.abs(new.size - old.size).max() <= tolerance_m
            if has_similar_size and (new.class_id == old.class_id or shift_m <= tolerance_m / 2):
                candidates.append((shift_m, track_index, index))
    return [(track_index, index) for _, track_index, index in sorted(candidates)]


def _encode_track(track: Track) -> dict[str, Any]:
    return {
        "id": track.id,
        "class_id": track.sample.class_id,
        "center": track.sample.center.round(STORED_DECIMAL_COUNT).tolist(),
        "size": track.sample.size.round(STORED_DECIMAL_COUNT).tolist(),
        "points": track.sample.points.round(STORED_DECIMAL_COUNT).tolist(),
        "point_count": track.point_count,
        "missed_updates": track.missed_update_count,
    }


def _decode_track(stored: dict[str, Any]) -> Track:
    arrays = (np.array(stored[key], float) for key in ("center", "size", "points"))
    sample = Observation(stored["class_id"], *arrays)
    return Track(stored["id"], sample, stored["point_count"], stored["missed_updates"])
