"""Frames linked by static and dynamic transforms, looked up as tf2 does."""

from __future__ import annotations

import threading
from typing import TypeAlias

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.core.geometry.trajectory import Trajectory, TransformError, TransformSample

MAX_FRAMES = 4096
MAX_LISTED_FRAMES = 12  # in an error message

Link: TypeAlias = Trajectory | np.ndarray  # T_parent_child, dynamic or static


class TransformTree:
    """A thread-safe tree of coordinate frames. Stamps are integer nanoseconds."""

    def __init__(self, max_gap_s: float = 0.5) -> None:
        self._max_gap_s = max_gap_s
        self._parents: dict[str, str] = {}
        self._links: dict[str, Link] = {}  # by child frame
        self._lock = threading.Lock()

    def add_transform(
        self, parent: str, child: str, stamp_ns: int | None, sample: TransformSample
    ) -> None:
        """Add a sample of T_parent_child, which is static if `stamp_ns` is None."""
        parent = normalize_frame_name(parent)
        child = normalize_frame_name(child)
        if not parent or not child or parent == child:
            raise InputError(
                f"a transform from {parent!r} to {child!r} needs two different frame names"
            )
        with self._lock:
            link = self._links.get(child)
            if link is None and len(self._links) >= MAX_FRAMES:
                raise InputError(f"the frame {child!r} is beyond the limit of {MAX_FRAMES} frames")
            if stamp_ns is None:
                link = sample.to_matrix()
            else:
                if not isinstance(link, Trajectory) or self._parents[child] != parent:
                    link = Trajectory(f"the transform {parent} -> {child}", self._max_gap_s)
                link.add_sample(stamp_ns, sample)
            self._parents[child] = parent
            self._links[child] = link

    def lookup(self, target: str, source: str, stamp_ns: int | None = None) -> np.ndarray:
        """Return T_target_source at `stamp_ns`, or for None from each link's newest sample."""
        with self._lock:
            target_links, source_links = self._find_links(target, source)
            # Fail before any arithmetic, because queued images retry on every message.
            for trajectory in _select_trajectories(target_links + source_links):
                trajectory.find_bracket(stamp_ns)
            T_ancestor_target = _compose_links(target_links, stamp_ns)
            T_ancestor_source = _compose_links(source_links, stamp_ns)
        return invert_pose(T_ancestor_target) @ T_ancestor_source

    def find_last_restart(self, target: str, source: str, stamp_ns: int) -> int:
        """Return the last restart up to `stamp_ns` of any link between the frames, or -1."""
        with self._lock:
            trajectories = self._find_trajectories(target, source)
            return max((link.find_last_restart(stamp_ns) for link in trajectories), default=-1)

    def get_ancestors(self, frame: str) -> list[str]:
        """Return `frame`, its parent, and so on up to the root."""
        with self._lock:
            return self._find_ancestors(frame)

    def get_frames(self) -> list[str]:
        """Return the frames that have a parent."""
        with self._lock:
            return list(self._parents)

    def find_link_samples(self, child: str, stamp_ns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples of T_parent_child before and after `stamp_ns`."""
        with self._lock:
            link = self._links[child]
            if not isinstance(link, Trajectory):
                return link, link
            before, after = link.find_bracket(stamp_ns)
            return link.samples[before].to_matrix(), link.samples[after].to_matrix()

    def is_dynamic(self, target: str, source: str) -> bool:
        with self._lock:
            return bool(self._find_trajectories(target, source))

    def _find_ancestors(self, frame: str) -> list[str]:
        frame = normalize_frame_name(frame)
        ancestors = {frame: None}  # an ordered set
        while frame in self._parents:
            frame = self._parents[frame]
            if frame in ancestors:
                message = f"TF has a loop through {_format_frames(list(ancestors))}"
                raise TransformError("no_transform", message)
            ancestors[frame] = None
        return list(ancestors)

    def _find_trajectories(self, target: str, source: str) -> list[Trajectory]:
        target_links, source_links = self._find_links(target, source)
        return _select_trajectories(target_links + source_links)

    def _find_links(self, target: str, source: str) -> tuple[list[Link], list[Link]]:
        """Return the links from each of the two frames up to their lowest common ancestor."""
        target_ancestors = self._find_ancestors(target)
        source_ancestors = self._find_ancestors(source)
        if target_ancestors[-1] != source_ancestors[-1]:
            raise self._create_disconnected_error(target_ancestors[0], source_ancestors)
        common = set(target_ancestors) & set(source_ancestors)
        target_links = [self._links[frame] for frame in target_ancestors if frame not in common]
        source_links = [self._links[frame] for frame in source_ancestors if frame not in common]
        return target_links, source_links

    def _create_disconnected_error(
        self, target: str, source_ancestors: list[str]
    ) -> TransformError:
        source = source_ancestors[0]
        root = source_ancestors[-1]
        frame_list = _format_frames(sorted({*self._parents, *self._parents.values()}))
        if not self._parents:
            cause = "nothing has come on /tf or /tf_static"
        elif root == source:
            cause = f"{source!r} has no parent, and the frames are {frame_list}"
        else:
            cause = f"the root of {source!r} is {root!r}, and the frames are {frame_list}"
        return TransformError("no_transform", f"TF does not link {target!r} to {source!r}: {cause}")


def normalize_frame_name(frame_id: str) -> str:
    """Remove the leading slash that ROS 1 allowed."""
    return frame_id.lstrip("/")


def _select_trajectories(links: list[Link]) -> list[Trajectory]:
    return [link for link in links if isinstance(link, Trajectory)]


def _compose_links(links: list[Link], stamp_ns: int | None) -> np.ndarray:
    T_ancestor_frame = np.eye(4)
    for link in links:
        T_parent_child = link.interpolate_pose(stamp_ns) if isinstance(link, Trajectory) else link
        T_ancestor_frame = T_parent_child @ T_ancestor_frame
    return T_ancestor_frame


def _format_frames(frames: list[str]) -> str:
    text = ", ".join(frames[:MAX_LISTED_FRAMES])
    omitted_count = len(frames) - MAX_LISTED_FRAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
