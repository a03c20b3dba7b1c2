"""Measure relocalisation of single frames, and the built-in tracker's loop closure.

scripts/run python benchmarks/relocalisation.py --data DATA [CHECK ...]
"""

import corridor
import numpy as np
from common import create_parser, measure_call, print_table, select_names
from poses import FRAME_PERIOD_S, compute_trajectory_error

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.core.geometry.poses import PoseThreshold, compute_pose_distance, invert_pose
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.room import create_room_dataset

SCENE_NAMES = "kitchen_kinect", "office0", "apartment"
KEYFRAME_STRIDE = 6  # the frames halfway between the mapped ones are localised
CORRECT_POSE = PoseThreshold(0.1, np.radians(5))
CONFIG = Config(feature_model="none")


def localize_frames(mapped, queried, use_color):
    """Return the frames' poses in a map of `mapped`, their true poses, and the durations in ms."""
    mapper = Mapper(CONFIG)
    mapped = mapped.subsample_frames(KEYFRAME_STRIDE)
    for pose, images in zip(mapped.poses, mapped.read_ahead()):
        mapper.add_frame(
            mapped.camera, pose, None, images.depth, images.color if use_color else None
        )
    mapper = Mapper.restore(mapper.snapshot())
    queried = queried.subsample_frames(KEYFRAME_STRIDE // 2)
    results = [
        measure_call(
            mapper.localize_frame, queried.camera, images.depth, images.color if use_color else None
        )
        for images in list(queried.read_ahead())[1::2]
    ]
    poses, durations_ms = zip(*results)
    return poses, queried.poses[1::2], durations_ms


def measure_relocalisation(options):
    datasets = {name: open_directory(options.data / name) for name in SCENE_NAMES}
    datasets |= {f"room {seed}": create_room_dataset(144, 240, seed) for seed in (0, 1)}
    cases = [(name, name, use_color) for name in SCENE_NAMES for use_color in (True, False)]
    cases += [("apartment", "office0", True), ("room 0", "room 1", True)]
    for map_name, query_name, use_color in cases:
        poses, true_poses, durations_ms = localize_frames(
            datasets[map_name], datasets[query_name], use_color
        )
        is_correct = [
            map_name == query_name and not CORRECT_POSE.is_exceeded(pose, true_pose)
            for pose, true_pose in zip(poses, true_poses)
            if pose is not None
        ]
        yield {
            "Map": map_name,
            "Frames": f"{len(poses)} of {query_name}",
            "Colour": "yes" if use_color else "no",
            "Correct": sum(is_correct),
            "Wrong": len(is_correct) - sum(is_correct),
            "First, ms": f"{durations_ms[0]:.0f}",
            "Median, ms": f"{np.median(durations_ms):.0f}",
        }


def score_keyframes(mapper, true_poses):
    """`Largest step` is the worst error between consecutive keyframes, where the tracker jumped."""
    keyframes = mapper.keyframes.values()
    poses = np.stack([keyframe.pose for keyframe in keyframes])
    expected = true_poses[[round(keyframe.stamp / FRAME_PERIOD_S) for keyframe in keyframes]]
    step_errors_m, _ = compute_pose_distance(
        np.linalg.inv(poses[:-1]) @ poses[1:], np.linalg.inv(expected[:-1]) @ expected[1:]
    )
    end_error_m, _ = compute_pose_distance(
        invert_pose(poses[0]) @ poses[-1], invert_pose(expected[0]) @ expected[-1]
    )
    scale = np.sqrt(expected[:, :3, 3].var(axis=0).sum() / poses[:, :3, 3].var(axis=0).sum())
    return {
        "End to start, cm": f"{100 * end_error_m:.1f}",
        "Largest step, cm": f"{100 * step_errors_m.max():.1f}",
        "Error, cm": f"{100 * compute_trajectory_error(poses, expected):.1f}",
        "Without scale, cm": f"{100 * compute_trajectory_error(scale * poses, expected):.1f}",
    }


def measure_loops(options):
    kitchen = open_directory(options.data / "kitchen_kinect")
    sequences = {
        "corridor": (corridor.CAMERA, *corridor.render_lap(options.seed)),
        "kitchen_kinect": (kitchen.camera, kitchen.poses, kitchen.read_ahead()),
    }
    for name, (camera, true_poses, frames) in sequences.items():
        mapper = Mapper(CONFIG)
        for index, images in enumerate(frames):
            mapper.add_frame(camera, None, index * FRAME_PERIOD_S, images.depth, images.color)
        yield {"Sequence": name, "Loops": "open"} | score_keyframes(mapper, true_poses)
        mapper.train(steps=1)
        yield {"Sequence": name, "Loops": "closed"} | score_keyframes(mapper, true_poses)


def main():
    checks = {"frames": measure_relocalisation, "loops": measure_loops}
    parser = create_parser(__doc__, data="required")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(checks))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in select_names(parser, options.checks, checks):
        print_table(list(checks[name](options)))


if __name__ == "__main__":
    main()
