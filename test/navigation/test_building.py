"""Objects, rooms and goals through the Python API, mostly in a generated building."""

import json

import numpy as np
import pytest
from box_maps import OBJECT_POINTS, TRAIN, copy_map, create_x_translation

from sem_nerf_ros import Camera, Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.datasets.building import Building
from sem_nerf_ros.evaluation.instances import map_building, match_objects, match_rooms

CAMERA = Camera(240, 180, 130.0, 130.0, 119.5, 89.5)
OTHER_NAMES = {"wall": "mur", "floor": "sol", "ceiling": "plafond"}
ROBOT_RADIUS_M = 0.25


@pytest.fixture(scope="module")
def building():
    return Building(seed=1)


@pytest.fixture(scope="module")
def mapper(building):
    """Tests must not change it."""
    mapper = map_building(building, CAMERA, Config(), step_count=60)
    for name, other_name in OTHER_NAMES.items():
        mapper.rename_class(name, other_name)
    return mapper


def find_room(mapper, name):
    (room,) = [room for room in mapper.find_rooms() if room.name == name]
    return room


def test_objects_match_the_true_instances(building, mapper):
    objects = mapper.find_objects()
    match_count = len(match_objects(building, mapper.collect_scene()))
    assert match_count >= 0.9 * max(len(objects), len(building.objects))
    assert {item.class_name for item in objects}.isdisjoint(OTHER_NAMES.values())
    assert {"mat", "picture", "door", "switch"} <= {item.class_name for item in objects}


def test_rooms_and_doorways_match_the_plan(building, mapper):
    graph = mapper.compute_scene_graph()
    matches = match_rooms(building, graph.rooms)
    assert len(matches) == len(graph.rooms) == len(building.rooms)
    assert all(room.name == building.rooms[matches[room.id]].name for room in graph.rooms)
    assert len(find_room(mapper, "hallway").neighbor_ids) == 3
    centers = [doorway.center for doorway in graph.doorways]
    centers = transform_points(invert_pose(building.T_world_building), np.array(centers))[:, :2]
    assert np.abs(centers[centers[:, 0].argsort()] - building.doorway_centers).max() < 0.2
    living_room = find_room(mapper, "living room")
    assert {item.id for item in mapper.find_objects("picture")} <= set(living_room.object_ids)
    x, y = living_room.polygon.T
    assert (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 == pytest.approx(living_room.area, rel=0.1)


def test_approach_pose_faces_the_object_from_its_room(mapper):
    cloud = mapper.cloud()
    obstacles = cloud.points[(cloud.points[:, 2] > 0.1) & (cloud.points[:, 2] < 1.2), :2]
    for item in mapper.find_objects():
        pose = mapper.compute_approach_pose(item.id, ROBOT_RADIUS_M)
        assert pose is not None, item.class_name
        offset = item.center[:2] - pose[:2, 3]
        assert pose[:2, 0] == pytest.approx(offset / np.linalg.norm(offset))
        assert pose[2] == pytest.approx((0, 0, 1, 0), abs=0.02)
        assert np.linalg.norm(obstacles - pose[:2, 3], axis=1).min() >= ROBOT_RADIUS_M
        assert mapper.find_room_at(pose[:3, 3]).id == item.room_id


def test_text_selects_the_goal(mapper):
    storage_room = find_room(mapper, "storage room")
    start = find_room(mapper, "dining room").center
    assert mapper.find_goal("chair", start).room.name == "dining room"
    assert mapper.find_goal("the chair in the storage room", start).room.id == storage_room.id
    (sofa,) = mapper.find_objects("Sofa")
    assert mapper.find_goal(sofa.id).object.id == sofa.id
    assert mapper.find_goal("table near the sofa", start).room.name == "living room"
    room_goal = mapper.find_goal("go to the storage room", start)
    assert room_goal.object is None
    assert mapper.find_room_at(room_goal.pose[:3, 3]).id == storage_room.id


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["red chair"], "no object is named 'red chair'"),
        (["chair in the attic"], "no room is named 'attic'"),
        (["sofa in the hallway"], "no object fits"),
        (["sofa", (100, 0, 0)], "none can be reached"),
        (["sofa", (0, 0)], "start must be three"),
        (["sofa", None, -1], "robot_radius"),
    ],
)
def test_impossible_goal_is_an_error(mapper, arguments, message):
    with pytest.raises(InputError, match=message):
        mapper.find_goal(*arguments)


def test_robot_that_is_wider_than_the_doorway_stays_in_its_room(mapper):
    (sofa,) = mapper.find_objects("sofa")
    start = find_room(mapper, "hallway").center
    assert mapper.compute_approach_pose(sofa.id, 0.3, start) is not None
    assert mapper.compute_approach_pose(sofa.id, 0.58, start) is None


def test_ids_and_room_name_survive_a_restart(taught):
    taught.add_label(OBJECT_POINTS["pillar"], "pillar")
    taught.find_objects()  # so that the next object's id differs from that in a new map
    taught.add_label(OBJECT_POINTS["crate"], "crate")
    object_ids = [(item.id, item.class_name) for item in taught.find_objects()]
    (room,) = taught.find_rooms()
    replayed = copy_map(taught)
    journal = []
    taught.on_edit = journal.append
    taught.rename_room(room.id, "first")
    taught.rename_room(room.id, " Lager  B ")
    for record in json.loads(json.dumps(journal)):
        replayed.apply_edit(record)
    for restarted in (replayed, copy_map(taught)):
        assert find_room(restarted, "Lager B").id == room.id
        assert [(item.id, item.class_name) for item in restarted.find_objects()] == object_ids


def test_room_name_follows_a_pose_correction_until_it_is_cleared(taught):
    taught.rename_room(taught.find_rooms()[0].id, "workshop")
    taught.correct_poses(TRAIN.stamps, create_x_translation(5) @ TRAIN.poses)
    taught.train(seconds=0)
    taught.rename_room(find_room(taught, "workshop").id, "")
    (room,) = taught.find_rooms()
    assert room.name == room.suggested_name
