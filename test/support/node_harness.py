"""Helpers for tests that run the mapping node as a process."""

import json
import sys
from dataclasses import replace

import numpy as np
from geometry_msgs.msg import PoseStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Path
from rcl_interfaces.srv import GetParameters
from std_msgs.msg import String
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.navigation.grid import UNKNOWN
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.tools.client import get_frame_stamp
from sem_nerf_ros.ros.tools.process import Process, build_node_command, wait_until

IMAGE_WIDTH_PX = 160
DIAGNOSTICS_PERIOD_S = 0.2
QUICK_PARAMETERS = {"diagnostics_period": DIAGNOSTICS_PERIOD_S, "view_width": 80}
# A node trains while its test waits, and would take the core of the other pytest worker.
SINGLE_THREAD_ENVIRONMENT = {"SEM_NERF_THREADS": "1"}


def build_mapper_command(namespace="/", **parameters):
    return build_node_command("mapping_node", namespace, **QUICK_PARAMETERS | parameters)


def start_mapper(namespace="/", **parameters):
    return Process(build_mapper_command(namespace, **parameters), env=SINGLE_THREAD_ENVIRONMENT)


def start_patched_mapper(script_path, namespace, **parameters):
    """Start a script that patches the mapping node and then runs it."""
    _, *arguments = build_mapper_command(namespace, **parameters)
    return Process([sys.executable, script_path, *arguments], env=SINGLE_THREAD_ENVIRONMENT)


def publish_frames(client, dataset, **feed_options):
    client.publish_dataset_losslessly(dataset, **feed_options)


def change_state(client, transition_id):
    request = ChangeState.Request(transition=Transition(id=transition_id))
    return client.send_request(ChangeState, "change_state", request).success


def publish_edit(client, **edit):
    client.publish("classes/edit", String(data=json.dumps(edit)))


def create_path_message(dataset):
    path = Path(header=messages.create_header("map"))
    for index, pose in enumerate(dataset.poses):
        header = messages.create_header("map", get_frame_stamp(dataset, index))
        path.poses.append(PoseStamped(header=header, pose=messages.create_pose(pose)))
    return path


def translate_dataset(dataset, offset):
    return replace(dataset, poses=poses.from_quaternion(offset, (0, 0, 0, 1)) @ dataset.poses)


def get_class_names(array):
    """Return the best class name of each detection in a Detection3DArray, by id."""
    return {
        detection.id: detection.results[0].hypothesis.class_id for detection in array.detections
    }


def get_position(detection):
    return messages.get_coordinates(detection.bbox.center.position)


def wait_for_labels(client, predicate=lambda _: True):
    """Return the stored labels as {id: class name}, once they satisfy `predicate`."""
    client.get_inbox(Detection3DArray, "~/labels", latched=True)
    array = client.wait_for_message(
        Detection3DArray, "~/labels", lambda array: predicate(get_class_names(array))
    )
    return get_class_names(array)


def wait_for_questions(client, predicate=bool):
    """Return the open questions as {id: position}, once they satisfy `predicate`."""

    def get_positions(array):
        return {question.id: get_position(question) for question in array.detections}

    array = client.wait_for_message(
        Detection3DArray, "~/label_requests", lambda array: predicate(get_positions(array))
    )
    return get_positions(array)


def wait_for_status(client, component, level, text):
    """Return the status of `component`, once it has `level` and its message contains `text`."""

    def find_status():
        for status in client.receive_statuses():
            if status.name.endswith(component) and status.level == level and text in status.message:
                return status
        return None

    return wait_until(find_status, f"{text!r} in the {component} status")


def get_cell(grid, point):
    origin = messages.get_coordinates(grid.info.origin.position)
    column, row, _ = np.floor((point - origin) / grid.info.resolution).astype(int)
    if not (0 <= row < grid.info.height and 0 <= column < grid.info.width):
        return UNKNOWN
    return grid.data[row * grid.info.width + column]


def get_string_list_parameter(client, name):
    request = GetParameters.Request(names=[name])
    response = client.send_request(GetParameters, "get_parameters", request)
    return list(response.values[0].string_array_value)


def query_class_name(client, point):
    """Return the name of the class that the map predicts at a point, or None."""
    class_id = int(client.query_points([point])["label"][0])
    if class_id == 0:
        return None
    return wait_until(lambda: client.get_class_names().get(class_id), f"class {class_id}'s name")
