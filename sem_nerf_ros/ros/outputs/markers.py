"""Markers that draw objects, rooms, search results and goals in RViz and Foxglove."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import Pose
from numpy.typing import ArrayLike
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Match
from sem_nerf_ros.navigation.results import MapObject, SceneGraph
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.outputs.local_frame import LocalFrame

WHITE = (255, 255, 255)
ROOM_COLOR = (80, 200, 255)
DOORWAY_COLOR = (255, 160, 40)
MATCH_COLOR = (255, 60, 200)
GOAL_COLOR = (60, 230, 90)
LINE_WIDTH_M = 0.02
FLOOR_LINE_WIDTH_M = 0.05
FLOOR_LINE_HEIGHT_M = 0.1  # above the ground, so that the cloud does not occlude the lines
TEXT_HEIGHT_M = 0.12
SPACE_WIDTH_RATIO = 0.33  # to the text's height; RViz takes the width from a marker's scale.x
ROOM_NAME_HEIGHT_M = 2.0  # above the ground
ROOM_TEXT_HEIGHT_M = 0.3
MATCH_ARROW_LENGTH_M = 0.6
GOAL_ARROW_LENGTH_M = 0.6
ARROW_SCALE_M = (0.07, 0.18, 0.2)  # the shaft's diameter, and the head's diameter and length
UP = np.array([0.0, 0.0, 1.0])
UNIT_BOX_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
BOX_EDGE_INDICES = [  # the two corners of each of the 12 edges
    index
    for pair in itertools.combinations(range(8), 2)
    if (pair[0] ^ pair[1]).bit_count() == 1
    for index in pair
]


class MarkerBuilder:
    """Builds an array that replaces the topic's earlier markers. Points are in the map frame.

    Construct it on the mapper's thread. Any thread may then use it.
    """

    def __init__(self, local_frame: LocalFrame) -> None:
        self._header = messages.create_header(local_frame.frame_id)
        self._offset = local_frame.offset
        self._markers = [Marker(header=self._header, action=Marker.DELETEALL)]

    def build_array(self) -> MarkerArray:
        return MarkerArray(markers=self._markers)

    def add_objects(self, objects: Sequence[MapObject], palette: np.ndarray) -> None:
        """Boxes are wireframes, since Publish Point would hit a face instead of the surface."""
        for item in objects:
            corners = transform_points(item.pose, UNIT_BOX_CORNERS * item.size)
            color = palette[item.class_id]
            box = self._add_shape("boxes", Marker.LINE_LIST, corners, (LINE_WIDTH_M, 0, 0), color)
            box.points = [box.points[index] for index in BOX_EDGE_INDICES]
            position = item.center + item.pose[:3, 2] * (item.size[2] / 2 + TEXT_HEIGHT_M)
            self._add_text(f"{item.class_name} {item.id}", position)

    def add_rooms(self, graph: SceneGraph) -> None:
        scale = (FLOOR_LINE_WIDTH_M, 0, 0)
        up = graph.T_map_level[:3, 2]
        lift = up * FLOOR_LINE_HEIGHT_M
        for room in graph.rooms:
            outline = np.vstack([room.outline, room.outline[:1]]) + lift
            self._add_shape("outlines", Marker.LINE_STRIP, outline, scale, ROOM_COLOR)
            position = room.center + up * ROOM_NAME_HEIGHT_M
            self._add_text(room.name, position, ROOM_TEXT_HEIGHT_M)
        for doorway in graph.doorways:
            ends = doorway.ends + 2 * lift
            self._add_shape("doorways", Marker.LINE_LIST, ends, scale, DOORWAY_COLOR)

    def add_matches(self, text: str, matches: Sequence[Match]) -> None:
        for rank, match in enumerate(matches, start=1):
            tail = match.point + UP * MATCH_ARROW_LENGTH_M
            ends = np.array([tail, match.point])
            self._add_shape("matches", Marker.ARROW, ends, ARROW_SCALE_M, MATCH_COLOR)
            self._add_text(f"{rank}: {text}", tail + UP * TEXT_HEIGHT_M)

    def add_goal(self, text: str, pose: np.ndarray) -> None:
        """Draw an arrow along the x axis of the (4, 4) `pose`."""
        height_m = ARROW_SCALE_M[1]
        local_ends = np.array([[0, 0, height_m], [GOAL_ARROW_LENGTH_M, 0, height_m]])
        ends = transform_points(pose, local_ends)
        self._add_shape("goal", Marker.ARROW, ends, ARROW_SCALE_M, GOAL_COLOR)
        self._add_text(text, ends[0] + pose[:3, 2] * 2 * TEXT_HEIGHT_M)

    def _add_text(self, text: str, position: np.ndarray, height_m: float = TEXT_HEIGHT_M) -> None:
        scale = (SPACE_WIDTH_RATIO * height_m, 0, height_m)
        marker = self._add_marker("names", Marker.TEXT_VIEW_FACING, scale, WHITE)
        marker.pose = Pose(position=messages.create_point(position - self._offset))
        marker.text = text

    def _add_shape(
        self,
        namespace: str,
        marker_type: int,
        points: np.ndarray,
        scale: Sequence[float],
        color: ArrayLike,
    ) -> Marker:
        marker = self._add_marker(namespace, marker_type, scale, color)
        marker.points = [messages.create_point(point) for point in points - self._offset]
        return marker

    def _add_marker(
        self, namespace: str, marker_type: int, scale: Sequence[float], color: ArrayLike
    ) -> Marker:
        marker = Marker(
            header=self._header,
            ns=namespace,
            id=len(self._markers),
            type=marker_type,
            scale=messages.create_vector(scale),
            color=create_color(color),
        )
        self._markers.append(marker)
        return marker


def create_color(rgb: ArrayLike) -> ColorRGBA:
    """`rgb` has three values from 0 to 255."""
    red, green, blue = (np.asarray(rgb) / 255).tolist()
    return ColorRGBA(r=red, g=green, b=blue, a=1.0)
