"""Repeated label images, frames without stamps, and an outlier as the first pose."""

from dataclasses import replace

import numpy as np
import pytest
from box_maps import TRAIN, add_frames, create_x_translation

from sem_nerf_ros import InputError, Mapper

CAMERA = TRAIN.camera
POSES = TRAIN.poses
DISTANT_OFFSET = create_x_translation(1e6)


def test_second_label_image_replaces_only_its_labelled_pixels():
    mapper = Mapper(device="cpu")
    images = TRAIN.read_images(0)
    mapper.add_frame(CAMERA, POSES[0], 0.0, **vars(images))
    is_crate = images.labels == 3
    second_labels = np.where(is_crate, 9, 0)
    assert mapper.add_frame(CAMERA, POSES[0], 0.0, labels=second_labels).is_keyframe
    assert not mapper.add_frame(CAMERA, POSES[0], 0.0, labels=second_labels).is_keyframe
    expected = np.where(is_crate, 9, images.labels)
    assert len(mapper.keyframes) == 1
    np.testing.assert_array_equal(mapper.keyframe_images(0).labels, expected)
    mapper.train(steps=40)
    rendered = mapper.render(CAMERA, POSES[0]).labels
    assert np.mean(rendered[is_crate] == 9) > 0.9
    assert np.mean(rendered == expected) > 0.95


def test_default_stamps_count_up_for_each_source():
    mapper = Mapper(device="cpu")
    for index in range(3):
        mapper.add_frame(CAMERA, POSES[index], depth=TRAIN.read_images(index).depth)
    assert mapper.add_frame(CAMERA, POSES[0], labels=TRAIN.read_images(0).labels).is_keyframe
    assert mapper.correct_poses([0.0], [POSES[0]]) == 0
    mapper = Mapper.restore(mapper.snapshot(), "cpu")
    mapper.add_frame(CAMERA, POSES[3], depth=TRAIN.read_images(3).depth)
    mapper.add_frame(CAMERA, POSES[4], depth=TRAIN.read_images(4).depth, source="rear")
    assert [keyframe.stamp for keyframe in mapper.keyframes.values()] == [0, 1, 2, 3, 0]


def test_static_camera_without_stamps_maps_a_change():
    mapper = Mapper(device="cpu")
    depth = TRAIN.read_images(0).depth
    mapper.add_frame(CAMERA, POSES[0], depth=depth)
    assert mapper.add_frame(CAMERA, POSES[0], depth=np.minimum(depth, 0.8)).is_keyframe


def test_path_cannot_collapse_keyframes_that_share_a_stamp():
    dataset = TRAIN.subsample_frames(4).select_streams("depth")
    mapper = add_frames(Mapper(device="cpu"), replace(dataset, stamps=np.zeros(3)))
    with pytest.raises(InputError, match="share the stamp 0.0"):
        mapper.correct_poses([0.0], [POSES[0]])
    poses = [keyframe.pose for keyframe in mapper.keyframes.values()]
    np.testing.assert_allclose(poses, dataset.poses, atol=1e-9)


@pytest.mark.parametrize("depth_scale", [0, 1])
def test_outlier_first_pose_does_not_block_the_map(depth_scale):
    dataset = TRAIN.subsample_frames(4).select_streams("depth")
    mapper = Mapper(device="cpu")
    mapper.add_frame(
        CAMERA, DISTANT_OFFSET @ POSES[0], -1.0, depth_scale * TRAIN.read_images(0).depth
    )
    points = add_frames(mapper, dataset).cloud().points
    expected_points = add_frames(Mapper(device="cpu"), dataset).cloud().points
    assert len(mapper.keyframes) == 3
    assert len(points) == pytest.approx(len(expected_points), rel=0.01)


def test_outlier_second_pose_does_not_discard_the_first_frame():
    mapper = Mapper(device="cpu")
    depth = TRAIN.read_images(0).depth
    mapper.add_frame(CAMERA, POSES[0], 0.0, depth)
    with pytest.raises(InputError, match="from where the map began"):
        mapper.add_frame(CAMERA, DISTANT_OFFSET @ POSES[0], 0.1, depth)
    assert list(mapper.keyframes) == [0]


def test_first_pose_at_world_origin_does_not_block_a_georeferenced_map():
    mapper = Mapper(device="cpu")
    depth = TRAIN.read_images(0).depth
    mapper.add_frame(CAMERA, np.eye(4), 0.0, depth)
    with pytest.raises(InputError, match="from where the map began"):
        mapper.add_frame(CAMERA, DISTANT_OFFSET @ POSES[0], 0.1, depth)
    assert mapper.add_frame(CAMERA, DISTANT_OFFSET @ POSES[0], 0.2, depth).is_keyframe
    assert mapper.cloud().points[:, 0] == pytest.approx(1e6, abs=5)
