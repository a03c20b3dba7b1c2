"""Labelling in RViz: the Publish Point tool, and a sphere with a menu at every open question.

The menus use the protocol of the interactive_markers package, under `~/menu`.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, PointStamped, Pose
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import (
    InteractiveMarker,
    InteractiveMarkerControl,
    InteractiveMarkerFeedback,
    InteractiveMarkerUpdate,
    Marker,
    MarkerArray,
    MenuEntry,
)
from visualization_msgs.srv import GetInteractiveMarkers

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Request
from sem_nerf_ros.core.visualization import MARKER_COLOR
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.qos import LATEST_ONLY
from sem_nerf_ros.ros.inputs.displayed_map import DisplayedMap
from sem_nerf_ros.ros.inputs.labelling import LabelInputs
from sem_nerf_ros.ros.outputs.local_frame import LocalFrame
from sem_nerf_ros.ros.outputs.markers import SPACE_WIDTH_RATIO, create_color
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.jobs import RetryableInputError

SPHERE_DIAMETER_M = 0.16
PLAIN_SPHERE_DIAMETER_M = 0.9 * SPHERE_DIAMETER_M  # hidden inside the interactive sphere
SPHERE_CLICK_TOLERANCE_M = SPHERE_DIAMETER_M / 8
SPHERE_OFFSET_M = 0.3  # from the surface into free space, where the cloud does not occlude it
POINTER_SCALE_M = (0.02, 0.05, 0.08)  # the shaft's diameter, and the head's diameter and length
MENU_POSITION_DECIMALS = 2  # so that a small movement does not resend the marker
TEXT_HEIGHT_M = 0.14
TEXT_OFFSET_M = (0, 0, SPHERE_DIAMETER_M / 2)
QUESTION_COLOR = create_color(MARKER_COLOR)
WHITE = create_color((255, 255, 255))
REJECTION_LIFETIME_S = 8
REJECTION_LINE_LENGTH = 40  # characters

CLASS_SELECTOR_NAME = "active class"  # the marker that exists even without an open question
NEW_CLASS_ENTRY = MenuEntry(id=1, title="(a new class)")
CANNOT_TELL_ENTRY = MenuEntry(id=2, title="(can't tell)")
UNDO_ENTRY = MenuEntry(id=3, title="(undo the last label)")
FIRST_CLASS_ENTRY_ID = 4


class RvizControls:
    def __init__(
        self,
        node: Node,
        context: NodeContext,
        label_inputs: LabelInputs,
        local_frame: LocalFrame,
        displayed_map: DisplayedMap,
    ) -> None:
        self._node = node
        self._context = context
        self._label_inputs = label_inputs
        self._local_frame = local_frame
        self._displayed_map = displayed_map
        # By class name. Ids are never reassigned, so that an outdated menu stays correct.
        self._entry_ids: dict[str, int] = {}
        self._menu_state = GetInteractiveMarkers.Response()  # the markers that RViz has
        self._sphere_centers: dict[str, np.ndarray] = {}  # by question id
        self._suggestions: dict[str, tuple[str, ...]] = {}  # by question id
        self._rejection_publisher = node.create_publisher(
            MarkerArray, "~/labels/rejected/markers", LATEST_ONLY
        )
        label_inputs.subscribe_to_edits(PointStamped, "~/clicked_point", self._on_click)
        label_inputs.subscribe_to_edits(
            InteractiveMarkerFeedback, "~/menu/feedback", self._on_feedback
        )
        node.create_service(
            GetInteractiveMarkers, "~/menu/get_interactive_markers", lambda _, __: self._menu_state
        )

    def create_markers(self, questions: Sequence[Request]) -> MarkerArray:
        """Return a sphere for each question, with an arrow to its point and a caption."""
        self._update_sphere_centers(questions)
        header = messages.create_header(self._local_frame.frame_id)
        markers = [Marker(header=header, action=Marker.DELETEALL)]
        for rank, question in enumerate(questions, start=1):
            sphere = _create_marker(Marker.SPHERE, PLAIN_SPHERE_DIAMETER_M, QUESTION_COLOR)
            sphere.ns = "places"
            sphere.pose = self._create_local_pose(self._sphere_centers[question.id])
            pointer = Marker(
                ns="pointers",
                type=Marker.ARROW,
                scale=messages.create_vector(POINTER_SCALE_M),
                color=QUESTION_COLOR,
                points=[sphere.pose.position, self._create_local_pose(question.point).position],
            )
            text = f"{rank}: {question.candidates[0]}?" if question.candidates else str(rank)
            caption = _create_caption(text, QUESTION_COLOR, sphere.pose.position)
            caption.ns = "guesses"
            for marker in (sphere, pointer, caption):
                marker.header = header
                marker.id = rank
                markers.append(marker)
        return MarkerArray(markers=markers)

    def create_menu_update(self, questions: Sequence[Request]) -> InteractiveMarkerUpdate | None:
        """Return the menus that have changed or been removed, or None if there are none."""
        self._update_sphere_centers(questions)
        self._update_suggestions(questions)
        menus = self._create_menus()
        old_menus = {menu.name: menu for menu in self._menu_state.markers}
        changed_menus = [menu for menu in menus if menu != old_menus.get(menu.name)]
        removed_names = sorted(old_menus.keys() - {menu.name for menu in menus})
        if not changed_menus and not removed_names:
            return None
        sequence_number = self._menu_state.sequence_number + 1
        self._menu_state = GetInteractiveMarkers.Response(
            sequence_number=sequence_number, markers=menus
        )
        return InteractiveMarkerUpdate(
            seq_num=sequence_number,
            type=InteractiveMarkerUpdate.UPDATE,
            markers=changed_menus,
            erases=removed_names,
        )

    def _update_sphere_centers(self, questions: Sequence[Request]) -> None:
        """Put each sphere on the ray from its question's point to the camera that observed it."""
        centers = {}
        for question in questions:
            ray = self._context.mapper.keyframes[question.keyframe].pose[:3, 3] - question.point
            fraction = SPHERE_OFFSET_M / max(float(np.linalg.norm(ray)), SPHERE_OFFSET_M)
            centers[question.id] = (question.point + fraction * ray).round(MENU_POSITION_DECIMALS)
        self._sphere_centers = centers

    def _update_suggestions(self, questions: Sequence[Request]) -> None:
        """Keep the order of unchanged candidates, since a reordered menu must be sent again."""
        suggestions = {}
        for question in questions:
            old_names = self._suggestions.get(question.id, ())
            is_unchanged = set(old_names) == set(question.candidates)
            suggestions[question.id] = old_names if is_unchanged else tuple(question.candidates)
        self._suggestions = suggestions

    def _create_entries(self, suggestions: Sequence[str] = ()) -> list[MenuEntry]:
        """Return entries for `suggestions`, which may be no classes yet, and the other classes."""
        class_names = sorted(entry.name for entry in self._context.mapper.classes)
        entries = []
        for name in dict.fromkeys([*suggestions, *class_names]):
            entry_id = self._entry_ids.setdefault(name, FIRST_CLASS_ENTRY_ID + len(self._entry_ids))
            title = name.replace("&", "&&")  # Qt takes a single one for a mnemonic
            entries.append(MenuEntry(id=entry_id, title=title))
        return [*entries, NEW_CLASS_ENTRY]

    def _create_menus(self) -> list[InteractiveMarker]:
        mapper = self._context.mapper
        menus = []
        for question_id, center in self._sphere_centers.items():
            entries = [*self._create_entries(self._suggestions[question_id]), CANNOT_TELL_ENTRY]
            menus.append(self._create_menu(question_id, center, QUESTION_COLOR, entries))
        if mapper.keyframes:
            first_keyframe = next(iter(mapper.keyframes.values()))
            entries = [*self._create_entries(), UNDO_ENTRY]
            selector = self._create_menu(
                CLASS_SELECTOR_NAME, first_keyframe.pose[:3, 3], WHITE, entries
            )
            active_class = self._context.settings.active_class or "choose a class"
            selector.description = f"Publish Point labels: {active_class}"
            # RViz would draw the description far above the sphere, with wide spaces.
            selector.controls[0].markers.append(
                _create_caption(selector.description, WHITE, Point())
            )
            menus.append(selector)
        return menus

    def _create_menu(
        self, name: str, point: np.ndarray, color: ColorRGBA, entries: list[MenuEntry]
    ) -> InteractiveMarker:
        control = InteractiveMarkerControl(
            name="menu",
            interaction_mode=InteractiveMarkerControl.MENU,
            always_visible=True,
            markers=[_create_marker(Marker.SPHERE, SPHERE_DIAMETER_M, color)],
        )
        return InteractiveMarker(
            header=messages.create_header(self._local_frame.frame_id),
            name=name,
            pose=self._create_local_pose(point.round(MENU_POSITION_DECIMALS)),
            menu_entries=entries,
            controls=[control],
        )

    def _create_local_pose(self, map_point: np.ndarray) -> Pose:
        return Pose(position=messages.create_point(map_point - self._local_frame.offset))

    def _on_click(self, click: PointStamped) -> None:
        self._submit_edit("", partial(self._apply_click, click), click.header.frame_id, click.point)

    def _on_feedback(self, feedback: InteractiveMarkerFeedback) -> None:
        if feedback.event_type == InteractiveMarkerFeedback.MENU_SELECT:
            edit = partial(self._apply_selection, feedback.marker_name, feedback.menu_entry_id)
            frame_id = feedback.header.frame_id
            self._submit_edit(feedback.marker_name, edit, frame_id, feedback.pose.position)

    def _submit_edit(
        self, edit_id: str, apply_edit: Callable[[], None], frame_id: str, position: Point
    ) -> None:
        """Queue `apply_edit`. If it is rejected, show the reason above `position`."""

        def apply_and_show_rejection() -> None:
            try:
                apply_edit()
            except RetryableInputError:
                raise
            except InputError as error:
                text = textwrap.fill(f"Rejected: {error}", REJECTION_LINE_LENGTH)
                caption = _create_caption(text, WHITE, position)
                caption.header = messages.create_header(frame_id or self._context.map_frame)
                caption.lifetime = Duration(sec=REJECTION_LIFETIME_S)
                self._rejection_publisher.publish(MarkerArray(markers=[caption]))
                raise

        self._label_inputs.submit_edit(edit_id, apply_and_show_rejection)

    def _apply_selection(self, marker_name: str, entry_id: int) -> None:
        mapper = self._context.mapper
        if entry_id == UNDO_ENTRY.id:
            self._label_inputs.undo_label()
            return
        if entry_id == CANNOT_TELL_ENTRY.id:
            mapper.answer(marker_name, None)
            return
        class_name = self._get_entry_class_name(entry_id)
        if marker_name != CLASS_SELECTOR_NAME:
            mapper.answer(marker_name, class_name)
        # The next clicks extend the answer, or create the class if it is new.
        self._node.set_parameters([Parameter("active_class", value=class_name)])

    def _get_entry_class_name(self, entry_id: int) -> str:
        if entry_id == NEW_CLASS_ENTRY.id:
            classes = self._context.mapper.classes
            names = (f"new {number}" for number in itertools.count(1))
            return next(name for name in names if name not in classes)
        for class_name, class_entry_id in self._entry_ids.items():
            if class_entry_id == entry_id:
                return class_name
        raise InputError(f"there is no menu entry {entry_id}")

    def _apply_click(self, click: PointStamped) -> None:
        mapper = self._context.mapper
        class_name = self._label_inputs.get_active_class()
        # The stamp is dropped, since RViz's clock need not be the robot's.
        header = messages.create_header(click.header.frame_id)
        T_map_click = self._context.lookup_transform_to_map(header)
        point = transform_points(T_map_click, messages.get_coordinates(click.point))
        # A sphere occludes the surface behind it, so a click on the sphere answers its question.
        for question_id, center in self._sphere_centers.items():
            distance_m = abs(np.linalg.norm(point - center) - SPHERE_DIAMETER_M / 2)
            if distance_m < SPHERE_CLICK_TOLERANCE_M and question_id not in mapper.labels:
                mapper.answer(question_id, class_name)
                return
        self._displayed_map.check_point(point)
        mapper.add_label(point, class_name)


def _create_caption(text: str, color: ColorRGBA, position: Point) -> Marker:
    """Return a text marker above `position`.

    Blank lines raise it on the screen, so that it intercepts no click on a sphere seen from above.
    """
    caption = _create_marker(Marker.TEXT_VIEW_FACING, TEXT_HEIGHT_M, color)
    caption.scale.x = SPACE_WIDTH_RATIO * TEXT_HEIGHT_M
    caption.pose.position = messages.create_point(
        messages.get_coordinates(position) + TEXT_OFFSET_M
    )
    caption.text = text + "\n\n"
    return caption


def _create_marker(marker_type: int, size_m: float, color: ColorRGBA) -> Marker:
    return Marker(type=marker_type, scale=messages.create_vector([size_m] * 3), color=color)
