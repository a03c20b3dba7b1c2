"""Scores a map's objects and rooms against those of a generated building."""

from __future__ import annotations

import cv2
import numpy as np

from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.datasets.building import Building
from sem_nerf_ros.mapping.mapper import Mapper
from sem_nerf_ros.navigation.results import Room
from sem_nerf_ros.navigation.scene import Scene

MIN_IOU = 0.5  # above it, no two objects can match the same one
MIN_ROOM_IOU = 0.75  # a true room reaches to the middle of its walls


def map_building(building: Building, camera: Camera, config: Config, step_count: int) -> Mapper:
    """Return the map of the building's trajectory, with its true label images."""
    mapper = Mapper(config, device="cpu")
    for pose in building.create_trajectory():
        images = building.render(camera, pose)
        mapper.add_frame(camera, pose, None, images.depth, images.color, images.labels)
    mapper.name_classes(building.names)
    mapper.train(steps=step_count)
    return mapper


def match_objects(building: Building, scene: Scene) -> dict[str, int]:
    """Return the index of the true object for each object id that has one, one to one.

    A match has the same class, and an IoU above MIN_IOU over the scene's points.
    """
    geometry = scene.geometry
    true_indices = building.find_object_indices(geometry.to_map_frame(geometry.points))
    object_count = len(building.objects)
    true_counts = np.bincount(true_indices, minlength=object_count)[:object_count]
    true_names = np.array([item.class_name for item in building.objects])
    matches = {}
    for object_id, detection in scene.get_detections().items():
        indices = true_indices[detection.point_indices]
        overlaps = np.bincount(indices, minlength=object_count)[:object_count]
        ious = overlaps / (true_counts + len(indices) - overlaps)
        ious *= true_names == scene.class_names[detection.class_id]
        if ious.max() > MIN_IOU:
            matches[object_id] = int(ious.argmax())
    return matches


def match_rooms(building: Building, rooms: list[Room]) -> dict[str, int]:
    """Return the index of the true room for each room id that has one, by MIN_ROOM_IOU."""
    matches = {}
    for room in rooms:
        outline = transform_points(invert_pose(building.T_world_building), room.outline)[:, :2]
        area_m2 = cv2.contourArea(outline.astype(np.float32))
        for index, true_room in enumerate(building.rooms):
            clipped_outline = outline.clip(true_room.low, true_room.high).astype(np.float32)
            overlap_m2 = cv2.contourArea(clipped_outline)
            union_m2 = area_m2 + np.prod(true_room.high - true_room.low) - overlap_m2
            if overlap_m2 >= MIN_ROOM_IOU * union_m2:
                matches[room.id] = index
    return matches
