"""Repeated visits to a changing room keep the number of keyframes, and leave no ghost."""

from functools import cache

import numpy as np
from room_trajectory import CAMERA, build_map, create_motion, get_room, reload_map

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.datasets.room import Room

CRATE_TOP = 0.65, -0.15, 0.5
CRATE = np.array([(0.4, -0.4, 0.0), (0.9, 0.1, 0.5)])
SECONDS_PER_DAY = 86_400


@cache
def create_crate_room():
    return Room(extra=[("box", *CRATE)])


def count_crate_points(mapper):
    points = mapper.cloud().points
    is_inside = ((points > CRATE[0] - 0.05) & (points < CRATE[1] + 0.05)).all(axis=1)
    return np.count_nonzero(is_inside & (points[:, 2] > 0.08))


def test_a_newer_view_replaces_an_older_one_and_orphans_its_label():
    poses = np.stack([look_at((-1.8, y, 1.4), (0.8, -0.6, 0.6)) for y in np.linspace(-1, 0, 5)])
    crate_room = create_crate_room()
    visits = [[room.render(CAMERA, pose) for pose in poses] for room in (crate_room, get_room())]
    mapper = build_map(poses, visits[0], mapper=Mapper(Config(voxel_size=0.03), device="cpu"))
    mapper.add_label(CRATE_TOP, "crate", "crate")
    keyframe_count = len(mapper.keyframes)

    for day in range(1, 6):
        mapper = reload_map(mapper)
        error = create_motion((0.03 * (-1) ** day, 0.02, 0), (0, 0, 1))
        build_map(error @ poses, visits[day % 2], mapper=mapper, start=day * SECONDS_PER_DAY)
        mapper.train(steps=1)
        assert mapper.orphaned_labels == (["crate"] if day % 2 else [])

    assert len(mapper.keyframes) <= 2 * keyframe_count < max(mapper.keyframes)
    assert np.linalg.norm(mapper.cloud().points - CRATE_TOP, axis=1).min() > 0.15


def test_a_crate_seen_through_in_slices_leaves_no_ghost_and_a_static_room_adds_no_keyframe():
    # The camera pans, so that each frame sees through a strip too thin for change detection.
    overview = look_at((-1.8, -0.5, 1.4), (0.65, -0.15, 0.3))
    poses = [overview @ create_motion(degrees=(0, yaw, 0)) for yaw in np.arange(38, 22, -1.5)]
    frames = [get_room().render(CAMERA, pose) for pose in poses]
    mapper = build_map([overview, *poses], [get_room().render(CAMERA, overview), *frames])
    mapper.add_frame(CAMERA, overview, 2.0, **vars(create_crate_room().render(CAMERA, overview)))
    mapper.train(steps=1)
    assert count_crate_points(mapper) > 1000

    next_ids = []
    for day in (1, 2):
        for index, (pose, images) in enumerate(zip(poses, frames)):
            mapper.add_frame(CAMERA, pose, day * SECONDS_PER_DAY + index, images.depth)
            mapper.train(steps=1)
            if index == 5:
                mapper = reload_map(mapper)
        assert count_crate_points(mapper) == 0
        next_ids.append(max(mapper.keyframes))
    assert next_ids[0] == next_ids[1]


def test_a_small_object_that_appears_on_a_revisit_takes_a_label_and_changes_no_other():
    pose = look_at((-0.4, 0.0, 0.8), (0.32, 0.0, 0.0))
    corner = np.array([0.27, -0.05, 0.0])  # the cube spans four chunks of the surface graph
    cube_room = Room(extra=[("box", corner, corner + 0.1)])
    mapper = build_map([pose], [get_room().render(CAMERA, pose)])
    mapper.add_label((0.6, 0.3, 0.0), "floor")
    mapper = reload_map(mapper)
    before = mapper.cloud()

    build_map([pose], [cube_room.render(CAMERA, pose)], mapper=mapper, start=SECONDS_PER_DAY)
    mapper.train(steps=1)
    label = mapper.add_label(corner + (0.05, 0.05, 0.1), "cube")
    after = mapper.cloud()
    is_near = np.abs(after.points - corner - 0.05).max(axis=1) < 0.07
    is_cube = is_near & (after.points[:, 2] > 0.05)
    assert np.count_nonzero(is_cube) > 30
    assert np.mean(after.labels[is_cube] == label.class_id) > 0.9
    is_far = np.abs(before.points - corner - 0.05).max(axis=1) > 0.1
    is_floor = is_far & (before.labels > 0) & (before.points[:, 2] < 0.03)
    assert np.mean(mapper.query(before.points).labels[is_floor] == before.labels[is_floor]) > 0.99
