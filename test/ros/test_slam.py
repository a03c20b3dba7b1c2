"""Live loop closures: each SLAM system's own types and pattern, sent to the real node."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from node_harness import start_mapper
from simulated_slam import CAMERA, CLOSURE_INDEX, FRAME_COUNT, DriftingRobot, SlamMessages
from tf2_msgs.msg import TFMessage

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.qos import LATCHED, create_profile
from sem_nerf_ros.ros.common.qos_matching import import_message_type
from sem_nerf_ros.ros.inputs.slam_services import compute_poll_period
from sem_nerf_ros.ros.tools.client import Client, create_frame_messages
from sem_nerf_ros.ros.tools.process import wait_until
from sem_nerf_ros.sensors.messages import to_nanoseconds, to_pose_matrix

LATCHED_TOPICS = ("/rtabmap/mapGraph", "pose", "slam_toolbox/pose_graph")
ACTIVE_TRAJECTORY_ID = 1


def create_message(type_name, **fields):
    try:
        return import_message_type(type_name)(**fields)
    except InputError as error:
        pytest.skip(f"{error}, so this SLAM system is NOT tested")


class SlamServer:
    """Sends the updates of one system, or answers its services."""

    def __init__(self, client, robot, system):
        self._client = client
        self._system = system
        self._messages = SlamMessages(robot, create_message)
        self._index = 0
        self.answered_index = -1
        if system == "isaac":
            type_name = "isaac_ros_visual_slam_interfaces/srv/GetAllPoses"
            self._advertise_service(type_name, "visual_slam/get_all_poses", self._get_all_poses)
        elif system == "cartographer":
            for name, service, callback in (
                ("TrajectoryQuery", "trajectory_query", self._query_trajectory),
                ("GetTrajectoryStates", "get_trajectory_states", self._get_states),
            ):
                self._advertise_service(f"cartographer_ros_msgs/srv/{name}", service, callback)

    def send_update(self, index):
        self._index = index
        if self._system in ("isaac", "cartographer"):
            if index == CLOSURE_INDEX - 1:
                wait_until(lambda: self.answered_index == index, "a poll before the closure")
            return
        for topic, message in getattr(self._messages, f"create_{self._system}_update")(index):
            self._client.publish(
                topic, message, create_profile(10, latched=topic in LATCHED_TOPICS)
            )

    def _advertise_service(self, type_name, name, callback):
        create_message(f"{type_name}_Request")
        self._client.node.create_service(import_message_type(type_name), name, callback)

    def _get_all_poses(self, request, response):
        index = self._index
        response.poses = self._messages.create_trajectory(index, "")[: request.max_count]
        response.success = True
        self.answered_index = index
        return response

    def _get_states(self, _, response):
        response.trajectory_states.trajectory_id = [0, ACTIVE_TRAJECTORY_ID]
        response.trajectory_states.trajectory_state = [2, 0]  # frozen and active
        return response

    def _query_trajectory(self, request, response):
        if request.trajectory_id == ACTIVE_TRAJECTORY_ID:
            index = self._index
            response.trajectory = self._messages.create_trajectory(index, "map")
            self.answered_index = index
        return response


@pytest.fixture(scope="module")
def drifting_robot(room):
    return DriftingRobot(room)


def publish_frame(client, robot, index):
    stamp_ns = robot.stamps_ns[index]
    links = [
        messages.create_transform(messages.create_header(parent, stamp_ns), child, pose)
        for parent, child, pose in (
            ("map", "odom", robot.get_correction(index)),
            ("odom", "base_link", robot.get_odometry(index)),
        )
    ]
    client.publish("/tf", TFMessage(transforms=links))
    images = replace(robot.images[index], labels=None)
    for topic, message in create_frame_messages(CAMERA, None, images, stamp_ns).items():
        client.publish(topic, message)
    client.wait_for_message(
        PoseStamped, "~/pose", lambda pose: to_nanoseconds(pose.header.stamp) == stamp_ns
    )


@pytest.mark.parametrize("system", ["rtabmap", "slam_toolbox", "cartographer", "isaac"])
def test_loop_closure_moves_keyframes(drifting_robot, system):
    robot = drifting_robot
    with ExitStack() as stack:
        process = stack.enter_context(start_mapper(f"/{system}", slam_system=system))
        client = stack.enter_context(Client(f"/{system}"))
        server = SlamServer(client, robot, system)
        client.get_inbox(PoseStamped, "~/pose")
        process.wait_for_output("Ready")
        header = messages.create_header("base_link")
        mount = messages.create_transform(header, "camera", robot.T_base_camera)
        client.publish("/tf_static", TFMessage(transforms=[mount]), LATCHED)
        client.receive_diagnostics()  # waits for discovery
        for index in range(FRAME_COUNT):
            publish_frame(client, robot, index)
            server.send_update(index)

        def is_corrected(path):
            stamped_poses = [
                (to_nanoseconds(pose.header.stamp) / 1e9, to_pose_matrix(pose.pose))
                for pose in path.poses
            ]
            has_all = len(stamped_poses) > FRAME_COUNT // 4
            return has_all and robot.compute_max_error(stamped_poses) < 0.03

        client.set_paused()  # corrections still apply
        client.wait_for_message(Path, "~/keyframes", is_corrected)
        assert "dropped: bad_path" not in client.receive_diagnostics()
    assert "Traceback" not in process.log


@pytest.mark.parametrize(("duration_s", "expected_s"), [(0.01, 1.0), (0.5, 5.0), (20.0, 30.0)])
def test_poll_period_is_bounded_after_a_stall(duration_s, expected_s):
    assert compute_poll_period(duration_s) == expected_s
