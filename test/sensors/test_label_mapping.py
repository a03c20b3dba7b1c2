"""A segmenter's class 0 and void values, through the frame pipeline, a bag and a directory."""

import json

import cv2
import numpy as np
import pytest
from simulated_robot import CAMERA, WALL, Robot

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.bag_messages import create_names_message
from sem_nerf_ros.datasets.directories import open_directory

ZERO_ID = 32767
DTYPES = {"mono8": np.uint8, "mono16": np.uint16, "32SC1": np.int32}


def create_stripes(values, encoding):
    return np.tile(np.repeat(np.array(values, DTYPES[encoding]), 16), (CAMERA.height, 1))


def send_labels(robot, values, encoding, names):
    if names:
        robot.send_message("labels/info", create_names_message(0, names))
    robot.send_image("labels", create_stripes(values, encoding), encoding)
    (frame,) = robot.capture_frames()
    return frame


@pytest.mark.parametrize(
    ("encoding", "values", "names", "settings", "expected_ids"),
    [
        ("mono8", [0, 1, 2, 255], {0: "wall", 1: "floor"}, {}, [ZERO_ID, 1, 2, 0]),
        ("32SC1", [0, 1, -1, 255], {0: "wall", 1: "floor"}, {}, [ZERO_ID, 1, 0, 0]),
        ("mono8", [0, 1, 19, 19], {0: "__background__", 19: "Unlabeled"}, {}, [0, 1, 0, 0]),
        ("mono8", [0, 1, 2, 255], {2: "background", 255: "person"}, {}, [0, 1, 2, 255]),
        ("mono16", [0, 1, 255, 65535], {300: "kerb"}, {}, [0, 1, 255, 0]),
        (
            "mono16",
            [0, 1, 1, ZERO_ID],
            {0: "wall", ZERO_ID: "sky"},
            {},
            [ZERO_ID - 1, 1, 1, ZERO_ID],
        ),
        ("mono8", [0, 1, 2, 255], {0: "wall"}, {"label_zero_as": 9}, [9, 1, 2, 0]),
        ("mono8", [0, 1, 2, 255], {0: "wall"}, {"ignore_label": 0}, [0, 1, 2, 255]),
    ],
)
def test_names_determine_which_values_are_classes(encoding, values, names, settings, expected_ids):
    robot = Robot(**settings)
    frame = send_labels(robot, values, encoding, names)
    assert frame.images.labels[24, 8::16].tolist() == expected_ids
    assert not robot.problems


def test_unnamed_255_is_void_with_warning():
    robot = Robot()
    frame = send_labels(robot, [0, 1, 2, 255], "mono8", {})
    assert frame.images.labels[24, 8::16].tolist() == [0, 1, 2, 0]
    assert "ignore_label:=0" in robot.problems


def test_class_zero_keeps_name_and_pixels_in_map():
    robot = Robot()
    mapper = Mapper()
    frame = send_labels(robot, [0, 0, 1, 255], "mono8", {0: "wall", 1: "door", 255: "void"})
    robot.pipeline.integrate_frame(mapper, frame)
    robot.pipeline.apply_updates(mapper)
    mapper.train(steps=10)
    assert {entry.id: entry.name for entry in mapper.classes} == {ZERO_ID: "wall", 1: "door"}
    assert mapper.render(CAMERA, np.eye(4)).labels[24, [8, 40]].tolist() == [ZERO_ID, 1]


def test_directory_applies_same_zero_and_void_rules(tmp_path):
    images = {"depth": WALL, "semantic_class": create_stripes([0, 1, 2, 255], "mono8")}
    for stream, image in images.items():
        (tmp_path / stream).mkdir()
        cv2.imwrite(str(tmp_path / stream / f"{stream}_0.png"), image)
    np.savetxt(tmp_path / "traj_w_c.txt", np.eye(4).reshape(1, 16))
    classes = [{"id": 0, "name": "wall"}, {"id": 1, "name": "door"}, {"id": 2, "name": "void"}]
    (tmp_path / "info_semantic.json").write_text(json.dumps({"classes": classes}))
    dataset = open_directory(tmp_path)
    assert dataset.names == {ZERO_ID: "wall", 1: "door"}
    assert dataset.read_images(0).labels[24, 8::16].tolist() == [ZERO_ID, 1, 0, 0]
