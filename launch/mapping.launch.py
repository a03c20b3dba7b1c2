"""Starts the mapper and its console, and optionally RViz and a bag player.

Every parameter of the mapper is also a launch argument.
"""

import difflib
import os
import posixpath
import re
import sys
from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_path
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    OpaqueFunction,
    Shutdown,
)
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

PACKAGE = "sem_nerf_ros"
NODE_NAME = "semantic_mapper"
WILDCARD_PATTERNS = {"*": r"/\w+", "**": r"(/\w+)*"}  # in the node names of a parameter file
MIN_MISSPELLING_SIMILARITY = 0.8
SHARE_DIRECTORY = get_package_share_path(PACKAGE)
CONFIG_DIRECTORY = SHARE_DIRECTORY / "config"
PRESETS = sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.yaml") if path.stem != "defaults")
# `ros2 launch` runs in the system's Python, which cannot import the package, so the parameters
# are read from this generated file.
DEFAULTS_TEXT = (CONFIG_DIRECTORY / "defaults.yaml").read_text()
DEFAULTS = yaml.safe_load(DEFAULTS_TEXT)["/**"]["ros__parameters"]
DESCRIPTIONS = {name: text for text, name in re.findall(r"# (.*)\n +(\w+):", DEFAULTS_TEXT)}
BOOLEAN_CHOICES = ["true", "false", "True", "False"]
LAUNCH_ARGUMENTS = [
    DeclareLaunchArgument(
        "preset", default_value="", choices=["", *PRESETS], description="Ready-made parameters"
    ),
    DeclareLaunchArgument(
        "params_file", default_value="", description="A parameter file, which overrides the preset"
    ),
    DeclareLaunchArgument(
        "namespace", default_value="", description="The namespace of the mapper and the console"
    ),
    DeclareLaunchArgument(
        "use_sim_time",
        default_value="",
        choices=["", *BOOLEAN_CHOICES],
        description="Take the time from /clock",
    ),
    DeclareLaunchArgument(
        "bag", default_value="", description="A bag to play once the mapper is ready"
    ),
    DeclareLaunchArgument("bag_rate", default_value="1.0", description="How fast to play it"),
    DeclareLaunchArgument(
        "rviz", default_value="false", choices=BOOLEAN_CHOICES, description="Open RViz"
    ),
    DeclareLaunchArgument(
        "console",
        default_value="true",
        choices=BOOLEAN_CHOICES,
        description="Serve the operator's console",
    ),
    DeclareLaunchArgument(
        "console_host",
        default_value="127.0.0.1",
        description="The address that the console listens on",
    ),
    DeclareLaunchArgument(
        "shutdown_on_exit",
        default_value="",
        choices=["", *BOOLEAN_CHOICES],
        description="End the whole launch when the mapper exits; empty means unless included",
    ),
    DeclareLaunchArgument(
        "console_port", default_value="8790", description="The port that the console listens on"
    ),
]


def generate_launch_description():
    # An empty value means "not given", so that a default never overrides the parameter file.
    parameter_arguments = [
        DeclareLaunchArgument(name, default_value="", description=DESCRIPTIONS[name])
        for name in DEFAULTS
    ]
    actions = [*LAUNCH_ARGUMENTS, *parameter_arguments, OpaqueFunction(function=create_actions)]
    # The group's scope hides these empty defaults from a launch file that includes this one.
    return LaunchDescription([GroupAction(actions)])


def create_actions(context):
    # The command line and the process tree of a parent launch file are not this file's.
    is_top_level = is_named_on_command_line(sys.argv)
    if is_top_level:
        check_argument_names(context.argv)
    arguments = context.launch_configurations
    should_shut_down = is_true(arguments["shutdown_on_exit"] or str(is_top_level))
    parameter_files = get_parameter_files(arguments)
    file_parameters = read_mapper_parameters(parameter_files, arguments["namespace"])
    overrides = get_parameter_overrides(arguments)
    use_sim_time = overrides.get("use_sim_time", file_parameters.get("use_sim_time") is True)
    node_options = {"namespace": arguments["namespace"] or None, "output": "screen"}

    mapper = Node(
        package=PACKAGE,
        executable="mapping_node",
        parameters=[*parameter_files, overrides],
        on_exit=Shutdown() if should_shut_down else None,
        **node_options,
    )
    actions = [mapper]
    if is_true(arguments["console"]):
        actions.append(create_console(arguments, node_options))
    if arguments["bag"]:
        actions.append(create_bag_player(arguments, use_sim_time))
    if is_true(arguments["rviz"]):
        file_map_frame = file_parameters.get("map_frame", DEFAULTS["map_frame"])
        map_frame = arguments["map_frame"] or file_map_frame
        actions.append(create_rviz(map_frame, use_sim_time, node_options))
    return actions


def create_console(arguments, node_options):
    address = {
        "host": parse_argument(arguments["console_host"], default=""),
        "port": parse_argument(arguments["console_port"], default=0),
    }
    return Node(package=PACKAGE, executable="console_node", parameters=[address], **node_options)


def create_bag_player(arguments, use_sim_time):
    install_prefix = SHARE_DIRECTORY.parent.parent
    executable = install_prefix / "lib" / PACKAGE / "sem-nerf"
    bag_path = get_existing_path(arguments, "bag")
    command = [str(executable), "play", str(bag_path), "--rate", arguments["bag_rate"]]
    if use_sim_time:
        command.append("--clock")
    return ExecuteProcess(cmd=command, output="screen")


def create_rviz(fixed_frame, use_sim_time, node_options):
    layout_path = SHARE_DIRECTORY / "rviz" / "mapping.rviz"
    return Node(
        package="rviz2",
        executable="rviz2",
        arguments=["--display-config", str(layout_path), "--fixed-frame", fixed_frame],
        parameters=[{"use_sim_time": use_sim_time}],
        **node_options,
    )


def is_named_on_command_line(argv):
    """Return whether `ros2 launch` was given this file, by package or by path."""
    path = Path(__file__)
    if (PACKAGE, path.name) in zip(argv, argv[1:]):
        return True
    return any(os.path.isfile(argument) and path.samefile(argument) for argument in argv)


def check_argument_names(argv):
    """Reject probable misspellings, since `ros2 launch` silently accepts any argument."""
    valid_names = [*(argument.name for argument in LAUNCH_ARGUMENTS), *DEFAULTS]
    for assignment in argv:
        name = assignment.partition(":=")[0]
        matches = difflib.get_close_matches(name, valid_names, cutoff=MIN_MISSPELLING_SIMILARITY)
        if matches and name not in valid_names:
            raise ValueError(f"there is no argument {name!r} (did you mean {matches[0]!r}?)")


def get_parameter_files(arguments):
    """Return the mapper's parameter files. A later one overrides an earlier one."""
    paths = []
    if arguments["preset"]:
        paths.append(CONFIG_DIRECTORY / f"{arguments['preset']}.yaml")
    if arguments["params_file"]:
        paths.append(get_existing_path(arguments, "params_file"))
    return paths


def get_parameter_overrides(arguments):
    """Return the mapper's parameters that the launch arguments set."""
    overrides = {
        name: parse_argument(arguments[name], default)
        for name, default in DEFAULTS.items()
        if arguments[name]
    }
    if arguments["use_sim_time"]:
        overrides["use_sim_time"] = is_true(arguments["use_sim_time"])
    if is_true(arguments["console"]) and not arguments["serve_console"]:
        overrides["serve_console"] = True
    return overrides


def is_true(text):
    return text.lower() == "true"


def parse_argument(text, default):
    """Parse `text` as YAML, unless the parameter is a string or a comma-separated list.

    The node validates the value.
    """
    is_comma_separated = isinstance(default, list) and not text.startswith("[")
    if isinstance(default, str) or is_comma_separated:
        return ParameterValue(text, value_type=str)
    return ParameterValue(yaml.safe_load(text))


def get_existing_path(arguments, name):
    path = Path(os.path.expanduser(arguments[name]))
    if not path.exists():
        raise FileNotFoundError(f"{name} is {path}, which does not exist")
    return path


def read_mapper_parameters(paths, namespace):
    """Return the parameters that the files give to the mapper, without those of other nodes."""
    node_name = posixpath.join("/", namespace, NODE_NAME)
    parameters = {}
    for path in paths:
        document = yaml.safe_load(path.read_text(encoding="utf-8-sig")) or {}
        for pattern, section in iterate_sections(document):
            if matches_node_name(pattern, node_name):
                parameters.update(section)
    return parameters


def matches_node_name(pattern, node_name):
    parts = [part for part in pattern.split("/") if part]
    expression = "".join(WILDCARD_PATTERNS.get(part, f"/{re.escape(part)}") for part in parts)
    return re.fullmatch(expression, node_name) is not None


def iterate_sections(tree, pattern=""):
    """Yield (node name pattern, parameters). A parameter file may nest the parts of a name."""
    for key, subtree in tree.items():
        if key == "ros__parameters":
            yield pattern, subtree or {}
        elif isinstance(subtree, dict):
            yield from iterate_sections(subtree, f"{pattern}/{key}")
