"""Measure tracking beside Open3D's, pose refinement, loop closure, and a passing person.

scripts/run python benchmarks/poses.py --data DATA [CHECK ...]
"""

import time
from dataclasses import replace

import numpy as np
from common import (
    add_frames,
    create_parser,
    measure_call,
    measure_ms,
    print_table,
    score_views,
    select_names,
)
from open3d_tsdf import track_with_open3d
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.core.classes import ID_COUNT
from sem_nerf_ros.core.geometry.poses import compute_pose_distance, invert_pose, transform_points
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation.operators import MapLearner, click_errors
from sem_nerf_ros.evaluation.scene import Scene, SceneFrames
from sem_nerf_ros.slam.alignment import twist_to_pose

FRAME_PERIOD_S = 0.1
POSE_NOISE = np.repeat([0.02, np.radians(1)], 3)  # standard deviation of a twist, in m and rad
TOTAL_DRIFT = np.array([0.2, 0.2, 0.1, 0, 0, np.radians(5)])  # a twist of 0.3 m and 5 degrees
CLICK_COUNT = 40
TRAINING_PER_CLICK_S = 0.2
PERSON_SIZE_M = np.array([0.5, 1.75, 0.3])  # along the camera's axes
PATH_FRAME_COUNT = 30
PERSON_FRAME_COUNT = 10


def build_map(frames, budget_s, streams, **settings):
    mapper = Mapper(Config(**settings))
    adding_s = measure_ms(add_frames, mapper, frames, streams, FRAME_PERIOD_S) / 1000
    mapper.train(seconds=max(budget_s - adding_s, 0))
    return mapper


def compute_trajectory_error(poses, true_poses):
    """Return the RMS distance in metres between the positions, after rigid alignment."""
    positions = np.array(poses)[:, :3, 3]
    true_positions = true_poses[:, :3, 3]
    _, root_sum_square = Rotation.align_vectors(
        true_positions - true_positions.mean(axis=0), positions - positions.mean(axis=0)
    )
    return root_sum_square / np.sqrt(len(positions))


def track_with_mapper(frames):
    mapper = Mapper()
    return [
        mapper.add_frame(frames.camera, None, index * FRAME_PERIOD_S, depth, color).pose
        for index, (depth, color) in enumerate(zip(frames.images["depth"], frames.images["color"]))
    ]


def measure_tracking(options):
    frames = SceneFrames.from_dataset(open_directory(options.data / "kitchen_kinect"))
    for name, track_frames in (("Mapper", track_with_mapper), ("Open3D", track_with_open3d)):
        poses, duration_ms = measure_call(track_frames, frames)
        tracked = [index for index, pose in enumerate(poses) if pose is not None]
        tracked_poses = [poses[index] for index in tracked]
        error_m = compute_trajectory_error(tracked_poses, frames.poses[tracked])
        yield {
            "Tracker": name,
            "Error, cm": f"{100 * error_m:.2f}",
            "Frames/s": f"{1000 * len(poses) / duration_ms:.1f}",
            "Lost": len(poses) - len(tracked),
        }


def measure_refinement(options):
    scene = Scene.from_dataset("office0", open_directory(options.data / "office0"))
    true_poses = scene.train.poses
    twists = np.random.default_rng(options.seed).normal(size=(len(true_poses), 6)) * POSE_NOISE
    noisy_poses = true_poses @ np.stack([twist_to_pose(twist) for twist in twists])
    cases = ("true", true_poses, True), ("noisy", noisy_poses, False), ("noisy", noisy_poses, True)
    for name, poses, refine_poses in cases:
        frames = replace(scene.train, poses=poses)
        mapper = build_map(frames, options.seconds, frames.images, refine_poses=refine_poses)
        keyframes = mapper.keyframes.values()
        frame_indices = [round(keyframe.stamp / FRAME_PERIOD_S) for keyframe in keyframes]
        final_poses = np.stack([keyframe.pose for keyframe in keyframes])
        errors_m, errors_rad = compute_pose_distance(final_poses, true_poses[frame_indices])
        yield {
            "Poses": name,
            "refine_poses": refine_poses,
            "Error, cm": f"{100 * errors_m.mean():.2f}",
            "Error, degrees": f"{np.degrees(errors_rad.mean()):.2f}",
            "mIoU": f"{score_views(mapper, scene.test)['miou']:.3f}",
        }


def add_drift(poses):
    """Return `poses` with a drift that grows to `TOTAL_DRIFT`, about the first position."""
    T_world_start = twist_to_pose(np.r_[poses[0, :3, 3], 0, 0, 0])
    drifts = np.stack([twist_to_pose(twist) for twist in np.linspace(0, TOTAL_DRIFT, len(poses))])
    return T_world_start @ drifts @ invert_pose(T_world_start) @ poses


def measure_loop_closure(options):
    scene = Scene.from_dataset("apartment", open_directory(options.data / "apartment"), every=5)
    true_poses = scene.train.poses
    for name, poses in (("true", true_poses), ("drifting", add_drift(true_poses))):
        frames = replace(scene.train, poses=poses)
        mapper = build_map(frames, options.seconds, ("depth", "color"))
        operator = click_errors(MapLearner(mapper), frames, np.random.default_rng(options.seed))
        for _ in range(CLICK_COUNT):
            next(operator, None)
            mapper.train(seconds=TRAINING_PER_CLICK_S)
        true_ids = np.zeros(ID_COUNT, np.uint16)
        for semantic_class in mapper.classes:  # MapLearner ends each name with its true id
            true_ids[semantic_class.id] = int(semantic_class.name.split()[-1])
        miou_before = score_views(mapper, scene.test, true_ids)["miou"]

        stamps = np.arange(len(true_poses)) * FRAME_PERIOD_S
        rebuild_s = measure_ms(mapper.correct_poses, stamps, true_poses) / 1000
        rebuild_s += measure_ms(mapper.train, seconds=0) / 1000
        mapper.train(seconds=max(options.seconds - rebuild_s, 0))
        miou_after = score_views(mapper, scene.test, true_ids)["miou"]
        labels = mapper.labels.values()
        shown_ids = mapper.query(np.array([label.point for label in labels])).labels
        yield {
            "Poses": name,
            "mIoU before": f"{miou_before:.3f}",
            "Rebuild, s": f"{rebuild_s:.1f}",
            f"mIoU after {options.seconds:g} s": f"{miou_after:.3f}",
            f"Labels of {CLICK_COUNT}": len(labels),
            "Showing their class": np.sum(shown_ids == [label.class_id for label in labels]),
        }


def render_person(camera, pose, depth, T_world_person):
    """Return `depth` with a box of `PERSON_SIZE_M` in it, by the slab method."""
    T_person_camera = invert_pose(T_world_person) @ pose
    directions = camera.unproject(np.ones_like(depth)) @ T_person_camera[:3, :3].T
    corners = np.stack([-PERSON_SIZE_M / 2, PERSON_SIZE_M / 2]) - T_person_camera[:3, 3]
    face_depths = corners[:, None, None] / directions
    entry_depths = face_depths.min(axis=0).max(axis=-1)
    exit_depths = face_depths.max(axis=0).min(axis=-1)
    is_hit = (entry_depths > 0) & (entry_depths < exit_depths)
    is_in_front = (entry_depths < depth) | (depth == 0)
    return np.where(is_hit & is_in_front, entry_depths, depth).astype(np.float32)


def count_ghost_points(points, T_world_person, static_surface):
    """Count the points in the person's box that are not on `static_surface`, a KDTree."""
    local_points = transform_points(invert_pose(T_world_person), points)
    is_inside = (np.abs(local_points) < PERSON_SIZE_M / 2 + 0.03).all(axis=1)
    return np.count_nonzero(static_surface.query(points[is_inside])[0] > 0.05)


def measure_person_in_scene(directory, replay_s):
    """The person is in the path's last frames. The camera then returns, in real time, without."""
    dataset = open_directory(directory).select_frames(np.arange(PATH_FRAME_COUNT))
    frames = SceneFrames.from_dataset(dataset)
    depths = frames.images["depth"]
    middle_index = PATH_FRAME_COUNT - PERSON_FRAME_COUNT // 2
    distance_m = 0.6 * np.median(depths[middle_index])
    T_world_person = frames.poses[middle_index] @ twist_to_pose(np.r_[0, 0, distance_m, 0, 0, 0])
    static_surface = KDTree(build_map(frames, 2.0, frames.images).cloud().points)

    mapper = Mapper()
    row = {"Scene": directory.name}
    columns = {0: "Points of the person", 10: "After 1 s", 30: "After 3 s"}  # by frames since
    for step, index in enumerate([*range(PATH_FRAME_COUNT), *reversed(range(PATH_FRAME_COUNT))]):
        pose = frames.poses[index]
        depth = depths[index]
        if PATH_FRAME_COUNT - PERSON_FRAME_COUNT <= step < PATH_FRAME_COUNT:
            depth = render_person(frames.camera, pose, depth, T_world_person)
        deadline = time.perf_counter() + FRAME_PERIOD_S
        color = frames.images["color"][index]
        mapper.add_frame(frames.camera, pose, step * FRAME_PERIOD_S, depth, color)
        mapper.train(seconds=max(deadline - time.perf_counter(), 0.01))
        if column := columns.get(step + 1 - PATH_FRAME_COUNT):
            row[column] = count_ghost_points(mapper.cloud().points, T_world_person, static_surface)

    mapper.train(seconds=replay_s)
    points = mapper.cloud().points
    distances, _ = KDTree(points).query(static_surface.data, distance_upper_bound=0.03)
    ghost_count = count_ghost_points(points, T_world_person, static_surface)
    row[f"After {replay_s:g} s of replay"] = ghost_count
    row["Other surface kept"] = f"{np.isfinite(distances).mean():.1%}"
    return row


def measure_person(options):
    for name in ("office0", "kitchen_kinect"):
        yield measure_person_in_scene(options.data / name, options.seconds / 2)


CHECKS = {
    "tracking": measure_tracking,
    "refinement": measure_refinement,
    "loop": measure_loop_closure,
    "person": measure_person,
}


def main():
    parser = create_parser(__doc__, data="required")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--seconds", type=float, default=20, help="for adding frames and training")
    parser.add_argument("--seed", type=int, default=0, help="of the noise and the clicks")
    options = parser.parse_args()
    names = select_names(parser, options.checks, CHECKS)
    Mapper.warm_up()
    for name in names:
        print_table(list(CHECKS[name](options)))


if __name__ == "__main__":
    main()
