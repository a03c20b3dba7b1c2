"""Sensor cases that need the real node and DDS. The simulated camera faces a wall 2 m away."""

import itertools
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="the node needs ROS 2")

from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image
from simulated_robot import CAMERA, WALL
from tf2_msgs.msg import TFMessage

from sem_nerf_ros.core.geometry.poses import from_quaternion
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.lifecycle import open_temporary_node, run_in_thread
from sem_nerf_ros.ros.common.qos import LATCHED, LOSSLESS, create_profile
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.process import Process, build_node_command, find_executable, wait_until

NANOSECONDS_PER_MILLISECOND = 1_000_000
TF_PERIOD_MS = 5
FRAME_PERIOD_MS = 100
SPEED_M_PER_S = 0.5
GREY_IMAGE = np.full((*CAMERA.shape, 3), 128, np.uint8)
RELIABLE = create_profile(10)
BEST_EFFORT = create_profile(10, reliable=False)


class Simulator:
    """Publishes /clock at up to 1 kHz, and /tf and camera frames on that simulated time."""

    def __init__(self, node):
        self.is_paused = False
        self._node = node
        self._publishers = {}
        self._times_ms = itertools.count(1000)
        header = messages.create_header("base_link")
        mounting = messages.create_transform(header, "camera", np.eye(4))
        self.advertise_topic("/tf_static", TFMessage, LATCHED)
        self._publishers["/tf_static"].publish(TFMessage(transforms=[mounting]))
        self.advertise_topic("/tf", TFMessage, create_profile(100))
        self.advertise_topic("/clock", Clock, BEST_EFFORT)

    def advertise_topic(self, topic, message_type, qos):
        self._publishers[topic] = self._node.create_publisher(message_type, topic, qos)

    def advertise_camera(self, stream, image_qos, info_qos):
        self.advertise_topic(f"/{stream}/image", Image, image_qos)
        self.advertise_topic(f"/{stream}/camera_info", CameraInfo, info_qos)

    def advance_clock(self):
        time.sleep(0.001)
        if self.is_paused:
            return
        for topic, message in create_messages(next(self._times_ms)).items():
            if topic in self._publishers:
                self._publishers[topic].publish(message)


def create_messages(time_ms):
    """Return the messages that are due at `time_ms`, by topic."""
    stamp_ns = time_ms * NANOSECONDS_PER_MILLISECOND
    map_header = messages.create_header("map", stamp_ns)
    due_messages = {"/clock": Clock(clock=map_header.stamp)}
    if time_ms % TF_PERIOD_MS == 0:
        pose = from_quaternion((1 + SPEED_M_PER_S * time_ms / 1000, 0, 0), (0, 0, 0, 1))
        transform = messages.create_transform(map_header, "base_link", pose)
        due_messages["/tf"] = TFMessage(transforms=[transform])
    if time_ms % FRAME_PERIOD_MS == 0:
        header = messages.create_header("camera", stamp_ns)
        due_messages |= {
            "/color/image": messages.create_image(header, GREY_IMAGE),
            "/color/camera_info": messages.create_camera_info(header, CAMERA),
            "/depth/image": messages.create_image(header, WALL, "16UC1"),
            "/depth/camera_info": messages.create_camera_info(header, CAMERA),
        }
    return due_messages


@pytest.fixture(scope="module")
def robot():
    """Colour and the static transform start before the node; depth after it reports its absence."""
    with ExitStack() as stack:
        simulator = Simulator(stack.enter_context(open_temporary_node("simulator")))
        simulator.advertise_camera("color", BEST_EFFORT, RELIABLE)
        simulator.advertise_topic("/stereo/range", Image, RELIABLE)
        stack.enter_context(run_in_thread(simulator.advance_clock, "simulate"))
        mapper = stack.enter_context(Process(build_node_command("mapping_node", use_sim_time=True)))
        client = stack.enter_context(Client())
        waiting_message = mapper.wait_for_output(r"Waiting: .*/stereo/range.*")[0]
        simulator.advertise_camera("depth", RELIABLE, BEST_EFFORT)
        yield SimpleNamespace(simulator=simulator, client=client, waiting_message=waiting_message)
        simulator.is_paused = True
        assert mapper.stop() == 0
        assert "Traceback" not in mapper.log


def wait_for_frames(client, frame_count):
    expected_count = int(client.receive_diagnostics()["frames"]) + frame_count
    wait_until(lambda: int(client.receive_diagnostics()["frames"]) >= expected_count, "more frames")


def test_missing_input_is_reported_with_a_candidate_topic(robot):
    expected = "nothing has come on depth/image; depth_topic could be /stereo/range"
    assert expected in robot.waiting_message


def test_frames_arrive_with_mixed_qos_under_a_fast_clock(robot):
    wait_for_frames(robot.client, 5)
    assert int(robot.client.receive_diagnostics()["steps"]) > 0
    assert "Wrote" in robot.client.call_trigger("save_map")


def test_stalled_subscriber_does_not_block_the_node(robot):
    with open_temporary_node("stalled_subscriber") as node:
        topic = "/semantic_mapper/semantic/overlay"
        node.create_subscription(Image, topic, lambda _: None, LOSSLESS)
        first_stamp = robot.client.wait_for_message(Image, "~/semantic/overlay").header.stamp
        wait_for_frames(robot.client, 10)
        robot.client.wait_for_message(
            Image, "~/semantic/overlay", lambda image: image.header.stamp.sec > first_stamp.sec
        )


def test_check_inspects_the_live_graph_and_prints_a_launch_command(robot):
    command = [find_executable("sem-nerf"), "check", "--seconds", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "Depth: median 2.00 m" in result.stdout, result.stdout + result.stderr
    assert result.stdout.endswith("mapping.launch.py use_sim_time:=true\n")


def test_warnings_and_services_work_while_the_clock_is_paused(robot):
    client = robot.client
    wait_for_frames(client, 1)
    robot.simulator.is_paused = True
    wait_until(
        lambda: "nothing on depth/image" in client.receive_diagnostics()["input"], "the warning"
    )
    assert "Wrote" in client.call_trigger("save_map")
    robot.simulator.is_paused = False
    wait_for_frames(client, 1)
