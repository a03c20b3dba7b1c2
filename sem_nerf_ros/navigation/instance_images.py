"""Tells which object each pixel of a rendered view shows."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import View
from sem_nerf_ros.navigation.identities import stack_class_points
from sem_nerf_ros.navigation.scene import Scene

NO_OBJECT = -1
MAX_POINT_DISTANCE_SPACINGS = 3.0
SEARCH_TOLERANCE = 0.5  # relative to the nearest point's distance; an exact search is slower


class InstanceFinder:
    def __init__(self, scene: Scene) -> None:
        geometry = scene.geometry
        detections = scene.get_detections().values()
        points, owners = stack_class_points(
            [geometry.to_map_frame(geometry.points[item.point_indices]) for item in detections],
            [item.class_id for item in detections],
        )
        self._tree = cKDTree(points, balanced_tree=False)
        self._owners = np.append(owners, NO_OBJECT)
        self._max_distance_m = MAX_POINT_DISTANCE_SPACINGS * geometry.spacing_m
        self._class_ids = np.unique([item.class_id for item in detections])

    def find_object_indices(self, view: View, camera: Camera, pose: np.ndarray) -> np.ndarray:
        """Return the (h, w) indices into the scene's objects, or NO_OBJECT."""
        is_candidate = (view.depth > 0) & np.isin(view.labels, self._class_ids)
        points = transform_points(pose, camera.unproject(view.depth)[is_candidate])
        _, nearest = self._tree.query(
            np.c_[points, view.labels[is_candidate]],
            eps=SEARCH_TOLERANCE,
            distance_upper_bound=self._max_distance_m,
            workers=-1,
        )
        indices = np.full(view.labels.shape, NO_OBJECT)
        indices[is_candidate] = self._owners[nearest]
        return indices
