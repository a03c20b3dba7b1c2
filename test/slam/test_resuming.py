"""After a load or a pause, no frame of new space is lost, and no unrelated frame is mapped."""

from functools import cache

import numpy as np
import pytest
from room_trajectory import (
    CAMERA,
    build_map,
    create_motion,
    get_room,
    reload_map,
    render_trajectory,
)

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.mapping import frame_backlog
from sem_nerf_ros.mapping.frame_backlog import FrameBacklog, PosedFrame

NEXT_DAY_S = 86_400.0
OTHER_ROOM = create_motion((12, 0, 0))
OTHER_FRAME = create_motion((2.5, -1.5, 0), (0, 0, 70))


def build_corner_map(streams=("depth", "color")):
    poses, frames = render_trajectory()
    mapper = Mapper(Config(voxel_size=0.04), device="cpu")
    return build_map(poses[:3], frames, streams, mapper)


@cache
def build_snapshot():
    return build_corner_map().snapshot()


def add_views(mapper, T_source_map, indices, start):
    poses, frames = render_trajectory()
    return [
        mapper.add_frame(
            CAMERA,
            T_source_map @ poses[index],
            None if start is None else start + count / 10,
            frames[index].depth,
            frames[index].color,
        )
        for count, index in enumerate(indices)
    ]


@pytest.mark.parametrize("is_loaded, start", [(True, None), (True, 20.0), (False, NEXT_DAY_S)])
def test_a_run_that_goes_on_in_another_room_is_mapped_at_once(is_loaded, start):
    mapper = Mapper.restore(build_snapshot(), "cpu") if is_loaded else build_corner_map()
    results = add_views(mapper, OTHER_ROOM, (12, 13, 14), start)
    assert all(added.is_keyframe for added in results)
    assert results[-1].pose == pytest.approx(OTHER_ROOM @ render_trajectory()[0][14])


def test_a_restart_of_odometry_during_a_pause_maps_nothing():
    mapper = build_corner_map()
    results = add_views(mapper, OTHER_FRAME, (12, 13), NEXT_DAY_S)
    assert all(added.pose is None for added in results)
    assert len(mapper.keyframes) == 3


def test_a_loaded_map_keeps_the_transform_of_a_source_that_has_not_moved():
    mapper = Mapper.restore(build_snapshot(), "cpu")
    add_views(mapper, OTHER_FRAME, range(2, 9), NEXT_DAY_S)
    mapper = reload_map(mapper)
    turned_pose = render_trajectory()[0][8] @ create_motion(degrees=(0, -120, 0))
    depth = get_room().render(CAMERA, turned_pose).depth
    added = mapper.add_frame(CAMERA, OTHER_FRAME @ turned_pose, 2 * NEXT_DAY_S, depth)
    assert added.pose == pytest.approx(turned_pose, abs=0.02)


def test_rejected_frames_are_integrated_once_their_source_is_placed():
    mapper = Mapper.restore(build_snapshot(), "cpu")
    poses, frames = render_trajectory()
    revision = mapper.revision
    results = add_views(mapper, OTHER_FRAME, range(12, 7, -1), NEXT_DAY_S)
    mapper.add_frame(CAMERA, OTHER_FRAME @ poses[12], NEXT_DAY_S, labels=frames[12].labels)
    assert all(added.pose is None for added in results)
    assert mapper.revision == revision

    add_views(mapper, OTHER_FRAME, range(7, 1, -1), NEXT_DAY_S + 0.5)
    first = next(keyframe for keyframe in mapper.keyframes.values() if keyframe.stamp == NEXT_DAY_S)
    assert first.pose == pytest.approx(poses[12], abs=0.02)
    assert mapper.keyframe_images(first.id).labels is not None
    assert mapper.transform_to_map(OTHER_FRAME @ poses[12], NEXT_DAY_S) == pytest.approx(first.pose)
    for index in range(2, 13):
        errors_m = np.abs(mapper.render(CAMERA, poses[index]).depth - frames[index].depth)
        assert np.mean(errors_m < 0.06) > 0.85


def test_rejected_frames_from_before_a_pose_jump_are_dropped():
    mapper = Mapper.restore(build_snapshot(), "cpu")
    add_views(mapper, OTHER_ROOM, (12, 13, 14), NEXT_DAY_S)
    assert add_views(mapper, np.eye(4), (1,), NEXT_DAY_S + 0.3)[0].pose is not None
    assert len(mapper.keyframes) == 3


def test_a_full_backlog_keeps_its_extent(monkeypatch):
    depth = np.ones(CAMERA.shape, np.float32)
    monkeypatch.setattr(frame_backlog, "MAX_BYTE_COUNT", 16 * depth.nbytes)
    backlog = FrameBacklog()
    for index in range(200):
        pose = create_motion((index / 10, 0, 0))
        backlog.add_frame(PosedFrame(CAMERA, pose, index, Images(depth)), segment_stamp=0)
    stamps = [entry.frame.stamp for entry in backlog.entries]
    assert len(stamps) <= 16
    assert np.diff([0, *stamps, 200]).max() <= 25


def test_frames_of_an_office_are_never_placed_in_an_apartment(data):
    apartment = open_directory(data / "apartment").subsample_frames(12)
    office = open_directory(data / "office0").subsample_frames(12)
    mapper = Mapper(Config(voxel_size=0.08), device="cpu")
    for pose, images in zip(apartment.poses, apartment.read_ahead()):
        mapper.add_frame(apartment.camera, pose, None, images.depth, images.color)
    mapper = reload_map(mapper)
    revision = mapper.revision
    for pose, images in zip(office.poses, office.read_ahead()):
        assert mapper.add_frame(office.camera, pose, None, images.depth, images.color).pose is None
    assert mapper.revision == revision
