"""docs/interface.md, the presets and the layouts, compared with the code."""

import json
import re
from pathlib import Path

import pytest
import yaml

from sem_nerf_ros.ros.outputs.filter_info import HAS_NAV2_MESSAGES
from sem_nerf_ros.ros.runtime.settings import GROUPS
from sem_nerf_ros.ros.tools import parameter_docs
from sem_nerf_ros.ros.tools.process import wait_until

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/interface.md").read_text()
PRESET_PATHS = sorted((ROOT / "config").glob("*.yaml"))
TABLE_ROW = re.compile(r"^\| (`.+?`) \| (\w+/\w+) \|", re.MULTILINE)
IGNORED_NAMES = re.compile(  # rclpy's own, and the private channels of test clients
    r"/rosout|/parameter_events|.*/(\w+_parameter\w+|get_type_description)|.*/client_\w+.*"
)
DISCOVERY_TIMEOUT_S = 20


def get_documented_types(section):
    """Return the type of each fully qualified name in a section's table."""
    section_text = PAGE.split(f"## {section}\n")[1].split("\n## ")[0]
    types = {}
    for names_cell, type_name in TABLE_ROW.findall(section_text):
        for name in re.findall("`(.+?)`", names_cell):
            types["/" + name.replace("~", "semantic_mapper").lstrip("/")] = type_name
    return types


def get_graph_types(node, entity):
    """Return the type of each of the mapper's subscribers, publishers or services."""
    query_graph = getattr(node, f"get_{entity}_names_and_types_by_node")
    types = {}
    for name, type_names in query_graph("semantic_mapper", "/"):
        # An image input stays on its compressed subtopic after a test that published there.
        base_name = re.sub("/compressed(Depth)?$", "", name)
        if not IGNORED_NAMES.fullmatch(base_name):
            types[base_name] = re.sub("/(msg|srv)/", "/", type_names[0].replace("Compressed", ""))
    return types


@pytest.mark.parametrize(
    ("section", "entity"),
    [("Inputs", "subscriber"), ("Outputs", "publisher"), ("Services", "service")],
)
def test_interface_page_matches_running_node(section, entity, client):
    node = client.node
    expected = {
        name: type_name
        for name, type_name in get_documented_types(section).items()
        if HAS_NAV2_MESSAGES or not type_name.startswith("nav2_msgs/")
    }
    wait_until(lambda: "semantic_mapper" in node.get_node_names(), "the node", DISCOVERY_TIMEOUT_S)
    try:
        wait_until(lambda: get_graph_types(node, entity) == expected, entity, DISCOVERY_TIMEOUT_S)
    finally:
        assert get_graph_types(node, entity) == expected  # shows the difference after a timeout


def test_parameter_table_and_defaults_file_are_current():
    defaults_text = (ROOT / "config/defaults.yaml").read_text()
    assert PAGE == parameter_docs.replace_parameter_table(PAGE), "run scripts/reference"
    assert defaults_text == parameter_docs.format_defaults_file(), "run scripts/reference"


@pytest.mark.parametrize("preset_path", PRESET_PATHS, ids=lambda path: path.stem)
def test_preset_is_valid(preset_path):
    values = yaml.safe_load(preset_path.read_text())["/**"]["ros__parameters"]
    assert values.keys() <= parameter_docs.SPECS.keys()
    for group in GROUPS:
        group.from_dict({name: values[name] for name in values.keys() & group.get_specs().keys()})


def test_rviz_layout_uses_documented_topics_and_types():
    documented_types = get_documented_types("Inputs") | get_documented_types("Outputs")
    manager = yaml.safe_load((ROOT / "rviz/mapping.rviz").read_text())["Visualization Manager"]
    type_by_plugin = {
        "Map": "OccupancyGrid",
        "PublishPoint": "PointStamped",
        "SetInitialPose": "PoseWithCovarianceStamped",
    }
    for item in manager["Displays"] + manager["Tools"]:
        if "Topic" not in item:
            continue
        topic = item["Topic"] if isinstance(item["Topic"], str) else item["Topic"]["Value"]
        plugin = item["Class"].split("/")[1]
        assert documented_types[f"/{topic}"].split("/")[1] == type_by_plugin.get(plugin, plugin)


def test_rviz_layout_docks_every_image():
    layout = yaml.safe_load((ROOT / "rviz/mapping.rviz").read_text())
    window = layout["Window Geometry"]
    assert window["Hide Left Dock"] is window["Hide Right Dock"] is False
    state = bytes.fromhex(window["QMainWindow State"])
    for display in layout["Visualization Manager"]["Displays"]:
        if display["Class"].endswith("/Image"):
            assert display["Name"].encode("utf-16-be") in state


def test_foxglove_layout_uses_documented_names():
    layout_text = (ROOT / "foxglove/mapping.json").read_text()
    layout = json.loads(layout_text)
    documented_names = {
        name
        for section in ("Inputs", "Outputs", "Services")
        for name in get_documented_types(section)
    }
    assert set(re.findall(r'"(/[\w/]+)"', layout_text)) <= documented_names
    assert set(re.findall(r"\w+!\w+", str(layout["layout"]))) == layout["configById"].keys()
    click_settings = layout["configById"]["Image!overlay"]["imageMode"]["publish"]
    assert click_settings["cursorClickTopic"] == "/semantic_mapper/clicked_pixel"
