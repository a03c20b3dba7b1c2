import numpy as np
import pytest
from room_trajectory import (
    CAMERA,
    add_drift,
    add_kinect_noise,
    add_pose_noise,
    build_map,
    compute_depth_outlier_fraction,
    compute_pose_errors,
    create_motion,
    get_keyframe_poses,
    reload_map,
    render_trajectory,
)

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points

STAMPS = np.arange(24) / 10


def test_noisy_poses_are_aligned_and_labels_follow():
    poses, frames = render_trajectory()
    given = add_pose_noise(poses)
    mapper = build_map(given, frames)
    point = transform_points(given[12], CAMERA.unproject(frames[12].depth)[60, 80])
    label = mapper.add_label(point, "thing")
    assert compute_depth_outlier_fraction(mapper, poses, frames) > 0.4
    mapper.train(steps=1)
    metres, degrees = compute_pose_errors(mapper, poses)
    assert metres.max() < 0.015 and degrees.max() < 0.4
    assert (
        compute_depth_outlier_fraction(mapper, get_keyframe_poses(mapper), frames)
        < compute_depth_outlier_fraction(build_map(poses, frames), poses, frames) + 0.01
    )
    correction = mapper.keyframes[label.keyframe].pose @ invert_pose(given[label.keyframe])
    assert mapper.labels[label.id].point == pytest.approx(transform_points(correction, point))


def test_poses_are_refined_as_frames_stream_in():
    poses, frames = render_trajectory()
    given = add_pose_noise(poses)
    mapper = Mapper(device="cpu")
    for start in range(0, 12, 4):
        build_map(given[start : start + 4], frames[start:], mapper=mapper, start=start / 10)
        mapper.train(steps=20)
    mapper.train(steps=60)
    assert compute_depth_outlier_fraction(mapper, get_keyframe_poses(mapper), frames) < 0.05
    assert compute_pose_errors(mapper, poses)[0].mean() < 0.02


@pytest.mark.parametrize("degrade_frames", [list, add_kinect_noise])
def test_correct_poses_are_unchanged(degrade_frames):
    poses, frames = render_trajectory()
    mapper = build_map(poses, degrade_frames(frames))
    before = get_keyframe_poses(mapper)
    mapper.train(steps=1)
    assert np.array_equal(get_keyframe_poses(mapper), before)


def test_one_wrong_pose_is_corrected_and_others_are_unchanged():
    poses, frames = render_trajectory()
    given = poses.copy()
    given[9] = given[9] @ create_motion((0.04, -0.03, 0.03), (1, 2, 0))
    mapper = build_map(given, frames)
    mapper.train(steps=1)
    metres, degrees = compute_pose_errors(mapper, poses)
    assert metres[9] < 0.003 and degrees[9] < 0.1 and np.delete(metres, 9).max() < 1e-9


def test_loop_closure_reverts_a_refinement_against_drifted_neighbors():
    poses, frames = render_trajectory()
    given = create_motion((0.04, -0.03, 0.03), (0, 0, 0)) @ poses
    given[9] = poses[9]
    mapper = build_map(given, frames)
    mapper.train(steps=1)
    assert compute_pose_errors(mapper, poses)[0][9] > 0.03
    mapper.correct_poses([keyframe.stamp for keyframe in mapper.keyframes.values()], poses)
    assert compute_pose_errors(mapper, poses)[0].max() < 0.003


def test_refine_poses_false_disables_refinement():
    poses, frames = render_trajectory()
    mapper = build_map(
        add_pose_noise(poses), frames, mapper=Mapper(Config(refine_poses=False), device="cpu")
    )
    mapper.train(steps=1)
    assert get_keyframe_poses(mapper) == pytest.approx(add_pose_noise(poses))


def test_given_poses_are_recognised_after_refinement_and_loading():
    poses, frames = render_trajectory()
    given = add_pose_noise(poses)
    mapper = reload_map(build_map(given, frames))
    mapper.train(steps=1)
    mapper = reload_map(mapper)
    late = mapper.add_frame(CAMERA, given[5], 0.5, labels=frames[5].labels)
    assert late.is_keyframe
    assert len(mapper.keyframes) == 24
    assert np.array_equal(late.pose, mapper.keyframes[5].pose)
    assert mapper.correct_poses(STAMPS, given) == 0
    assert mapper.correct_poses(STAMPS, add_drift(poses, 0.05, 1)) == 24
    mapper.train(steps=1)
    assert get_keyframe_poses(mapper) == pytest.approx(add_drift(poses, 0.05, 1))
