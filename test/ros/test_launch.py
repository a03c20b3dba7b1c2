"""The launch file under `ros2 launch`, which a sourced ROS 2 has and the wheels lack."""

import os
import runpy
import shutil
from pathlib import Path

import pytest
from rcl_interfaces.srv import GetParameters
from rclpy.executors import SingleThreadedExecutor

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.recording import write_bag
from sem_nerf_ros.ros.common.lifecycle import open_temporary_node, spin_in_thread
from sem_nerf_ros.ros.tools.process import MAX_DOMAIN_ID, Process, wait_until

pytestmark = pytest.mark.skipif(
    not shutil.which("ros2"), reason="there is no ros2 command, so the launch file is NOT tested"
)
LAUNCH_COMMAND = ["ros2", "launch", "sem_nerf_ros", "mapping.launch.py"]
PARENT_LAUNCH_FILE = """
from ament_index_python.packages import get_package_share_path
from launch import LaunchDescription, actions, event_handlers, substitutions

def generate_launch_description():
    path = get_package_share_path("sem_nerf_ros") / "launch" / "mapping.launch.py"
    arguments = {"pose_source": "gps", "console": "false"}
    mapper = actions.IncludeLaunchDescription(str(path), launch_arguments=arguments.items())
    message = ["the parent is running with ", substitutions.LaunchConfiguration("params_file")]
    report = actions.TimerAction(period=1.0, actions=[actions.LogInfo(msg=message)])
    return LaunchDescription([
        actions.GroupAction([mapper], forwarding=False),
        actions.DeclareLaunchArgument("params_file", default_value="nav2.yaml"),
        actions.RegisterEventHandler(event_handlers.OnProcessExit(on_exit=[report])),
    ])
"""


def test_launch_maps_bag_serves_console_and_saves(room_dataset, tmp_path):
    write_bag(room_dataset, tmp_path / "bag", rate=10)
    params_path = tmp_path / "robot.yaml"
    params_path.write_text("/**: {ros__parameters: {classes: [floor], max_depth: 8.0}}")
    arguments = [
        f"bag:={tmp_path / 'bag'}",
        f"map_path:={tmp_path / 'room.map'}",
        f"params_file:={params_path}",
        "max_depth:=7",
        "console_port:=0",
    ]
    # The shared node, which has the same name, must not receive the bag.
    other_domain_id = int(os.environ["ROS_DOMAIN_ID"]) % MAX_DOMAIN_ID + 1
    environment = {"ROS_DOMAIN_ID": str(other_domain_id), "PYTHONUNBUFFERED": "1"}
    with Process([*LAUNCH_COMMAND, *arguments], env=environment) as launch:
        launch.wait_for_output("Console at http")
        launch.wait_for_output("sem-nerf.*finished cleanly")
    mapper = Mapper.load(tmp_path / "room.map")
    assert mapper.keyframes
    assert "floor" in mapper.classes
    assert mapper.config.max_depth == 7
    assert "Traceback" not in launch.log


def test_misspelt_argument_is_rejected_with_a_suggestion():
    with Process([*LAUNCH_COMMAND, "map_pth:=a"]) as launch:
        assert launch.wait(120) == 1
    assert "did you mean 'map_path'" in launch.log


def test_included_launch_leaves_parent_arguments_and_processes_alone(tmp_path):
    parent_path = tmp_path / "mapping.launch.py"
    parent_path.write_text(PARENT_LAUNCH_FILE)
    command = ["ros2", "launch", parent_path, "use_namespace:=true", "camera_name:=zed"]
    with Process(command, env={"PYTHONUNBUFFERED": "1"}) as launch:
        launch.wait_for_output("the parent is running with nav2.yaml")
    assert "one of tf" in launch.log


def resolve_launch(tmp_path, monkeypatch, file_text, **arguments):
    """Return the mapper's command-line parameters and the bag player's command. Nothing starts."""
    from launch_ros.actions import Node

    from launch import LaunchContext

    (tmp_path / "robot.yaml").write_text(file_text)
    launch_file = runpy.run_path(str(Path(__file__).parents[2] / "launch" / "mapping.launch.py"))
    context = LaunchContext()
    context.launch_configurations.update(dict.fromkeys(launch_file["DEFAULTS"], ""))
    context.launch_configurations.update(
        arguments, params_file=str(tmp_path / "robot.yaml"), bag=str(tmp_path)
    )
    for argument in launch_file["LAUNCH_ARGUMENTS"]:
        argument.execute(context)
    node_parameters = []
    initialize_node = Node.__init__

    def record_parameters(node, **options):
        node_parameters.append(options["parameters"])
        initialize_node(node, **options)

    monkeypatch.setattr(Node, "__init__", record_parameters)
    player = launch_file["create_actions"](context)[-1]
    return node_parameters[0][-1], [argument[0].perform(context) for argument in player.cmd]


@pytest.mark.parametrize(
    ("file_text", "arguments", "expected_override", "expects_clock"),
    [
        ("/**: {ros__parameters: {use_sim_time: true}}", {}, None, True),
        ("/**: {ros__parameters: {use_sim_time: true}}", {"use_sim_time": "false"}, False, False),
        ("/**: {ros__parameters: {max_depth: 8.0}}", {"use_sim_time": "true"}, True, True),
        ("amcl: {ros__parameters: {use_sim_time: true}}", {}, None, False),
        (
            "a: {semantic_mapper: {ros__parameters: {use_sim_time: true}}}",
            {"namespace": "a"},
            None,
            True,
        ),
    ],
)
def test_use_sim_time_overrides_the_file_only_when_given(
    tmp_path, monkeypatch, file_text, arguments, expected_override, expects_clock
):
    overrides, player_command = resolve_launch(tmp_path, monkeypatch, file_text, **arguments)
    assert overrides.get("use_sim_time") is expected_override
    assert ("--clock" in player_command) == expects_clock


def test_node_gets_parameters_from_the_file_and_from_arguments(tmp_path, monkeypatch):
    (tmp_path / "robot.yaml").write_text("/**: {ros__parameters: {use_sim_time: true}}")
    arguments = [
        f"params_file:={tmp_path / 'robot.yaml'}",
        "namespace:=launched",
        "new_map:=true",
        "console:=false",
    ]
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    with (
        Process([*LAUNCH_COMMAND, *arguments]) as launch,
        open_temporary_node("parameter_reader") as node,
    ):
        launch.wait_for_output("Ready")
        client = node.create_client(GetParameters, "/launched/semantic_mapper/get_parameters")
        assert client.wait_for_service(60)
        with spin_in_thread(node, SingleThreadedExecutor(context=node.context)):
            future = client.call_async(
                GetParameters.Request(names=["use_sim_time", "new_map", "serve_console"])
            )
            wait_until(future.done, "the parameters")
        assert [value.bool_value for value in future.result().values] == [True, True, False]
