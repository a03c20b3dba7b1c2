"""The installed mapping node as a process, and clients of it."""

from contextlib import ExitStack, contextmanager

import pytest

pytest.importorskip("rclpy", reason="there is no ROS 2 here, so the nodes are NOT tested")

from node_harness import (
    DIAGNOSTICS_PERIOD_S,
    IMAGE_WIDTH_PX,
    publish_frames,
    start_mapper,
    wait_for_labels,
)  # noqa: E402
from std_msgs.msg import String  # noqa: E402

from sem_nerf_ros.datasets.room import Room, create_room_dataset  # noqa: E402
from sem_nerf_ros.ros.common.qos import LOSSLESS  # noqa: E402
from sem_nerf_ros.ros.tools.client import Client  # noqa: E402
from sem_nerf_ros.ros.tools.process import Process, build_node_command  # noqa: E402


@pytest.fixture(scope="session")
def room():
    return Room()


@pytest.fixture(scope="session")
def room_dataset():
    return create_room_dataset(20, IMAGE_WIDTH_PX).select_streams("depth", "color")


@pytest.fixture(scope="session")
def class_points(room):
    """A surface point of each class in the room, by class name."""
    return dict(room.choose_clicks())


@pytest.fixture(scope="session")
def default_node(tmp_path_factory):
    """A node with default parameters. Tests share it, since it takes seconds to start."""
    environment = {"ROS_HOME": str(tmp_path_factory.mktemp("default_node"))}
    with Process(build_node_command("mapping_node"), env=environment) as process:
        process.wait_for_output("Ready")
        yield process
    assert "Traceback" not in process.log


@contextmanager
def connect_and_reset():
    with Client() as client:
        client.set_paused(False)
        client.set_parameters(diagnostics_period=DIAGNOSTICS_PERIOD_S)
        client.call_trigger("reset")
        yield client
        client.set_paused()  # or it trains during the following tests
        client.set_parameters(diagnostics_period=1.0)


@pytest.fixture
def client(default_node):
    """A client of the shared node, whose map is empty."""
    with connect_and_reset() as client:
        yield client


@pytest.fixture(scope="module")
def module_room_client(default_node, room_dataset):
    with connect_and_reset() as client:
        publish_frames(client, room_dataset)
        client.set_paused()
        yield client


@pytest.fixture
def room_client(module_room_client):
    """A client of the shared node, which has mapped the room, has no labels, and is paused."""
    yield module_room_client
    for label_id in wait_for_labels(module_room_client):
        module_room_client.publish("labels/remove", String(data=label_id), LOSSLESS)
    wait_for_labels(module_room_client, lambda labels: not labels)


@pytest.fixture
def start_node(request):
    """A function that starts a node in the test's own namespace, and returns (process, client)."""
    namespace = f"/{request.node.originalname}"
    with ExitStack() as stack:

        def start_with_parameters(**parameters):
            process = stack.enter_context(start_mapper(namespace, **parameters))
            process.wait_for_output("Ready")
            return process, stack.enter_context(Client(namespace))

        yield start_with_parameters
