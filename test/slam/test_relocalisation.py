from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from room_trajectory import CAMERA, build_map, create_motion, get_room, render_trajectory

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import compute_pose_distance
from sem_nerf_ros.datasets.room import Room


@cache
def get_room_map():
    return Mapper.restore(build_map(*render_trajectory()).snapshot(), "cpu")


def localize_images(mapper, images, hint=None):
    return mapper.localize_frame(CAMERA, depth=images.depth, color=images.color, hint=hint)


def is_near(pose, expected):
    return pose is not None and max(compute_pose_distance(pose, expected)) < 0.03


@pytest.mark.parametrize("index", [0, 9, 17])
def test_darker_frame_away_from_keyframes_is_localised(index):
    pose = render_trajectory()[0][index] @ create_motion((0.25, 0.1, 0.2), (0, -8, 5))
    images = get_room().render(CAMERA, pose)
    darker = replace(images, color=(0.7 * images.color).astype(np.uint8))
    assert is_near(localize_images(get_room_map(), darker), pose)


@pytest.mark.parametrize(
    "shift, degrees", [((0.05, 0, 0.05), (0, 3, 0)), ((0.6, 0, 0.4), (0, -15, 20))]
)
def test_frame_without_color_is_localised(shift, degrees):
    pose = render_trajectory()[0][1] @ create_motion(shift, degrees)
    images = replace(get_room().render(CAMERA, pose), color=None)
    assert is_near(localize_images(get_room_map(), images), pose)


def test_room_with_same_furniture_models_is_rejected():
    other_room = Room(1)
    for pose in render_trajectory()[0][::2]:
        assert localize_images(get_room_map(), other_room.render(CAMERA, pose)) is None


def test_identical_places_need_a_hint():
    poses, frames = render_trajectory()
    copy_poses = create_motion((20, 0, 0)) @ poses
    mapper = build_map(poses[:3], frames)
    build_map(copy_poses[:3], frames, mapper=mapper, source="copy")
    mapper = Mapper.restore(mapper.snapshot(), "cpu")
    assert localize_images(mapper, frames[1]) is None
    hint = copy_poses[1] @ create_motion((0.4, 0, 0.3), (0, 20, 0))
    assert is_near(localize_images(mapper, frames[1], hint), copy_poses[1])


def test_wall_empty_depth_and_empty_map_give_no_pose():
    _, frames = render_trajectory()
    for depth_m in (0, 1.5):
        images = replace(frames[0], depth=np.full(CAMERA.shape, depth_m, np.float32))
        assert localize_images(get_room_map(), images) is None
    assert localize_images(Mapper(device="cpu"), frames[0]) is None
    with pytest.raises(InputError, match="depth"):
        localize_images(get_room_map(), replace(frames[0], depth=None))
