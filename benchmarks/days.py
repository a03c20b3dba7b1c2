"""Thirty days in one generated room, with restarts, pose errors and moved furniture.

scripts/run python benchmarks/days.py [--days 30]

Each day loads the map, drives one loop, adds a label and saves. The loop differs from day to day.
Its poses are off by about 3 cm and 1 degree, and on every third day in an unrelated world frame.
A crate moves every day. Exits 1 if a label is lost or inactive, or if the file or the map's
memory changes by more than 20% after the fifth day.
"""

import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from common import create_parser, print_table
from scipy.spatial.transform import Rotation

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.core.geometry.poses import compute_pose_distance, transform_points
from sem_nerf_ros.datasets.room import Room, create_room_camera

SECONDS_PER_DAY = 86_400
FRAME_COUNT = 24
CAMERA = create_room_camera(160)
FRAMES_PER_STEP = 8
FIRST_DAY_STEP_COUNT = 300  # a trained field compresses less well than a fused one
CRATE_SIZE_M = np.array([0.4, 0.4, 1.0])
CRATE_CORNERS = np.array([(0.7, -1.5, 0), (0.4, -0.4, 0), (-1.9, 0.6, 0), (-0.9, -1.7, 0)])
GHOST_MARGIN_M = 0.04
FIRST_STEADY_DAY = 5
MAX_SIZE_CHANGE = 0.2
BYTES_PER_MB = 1 << 20


def create_offset(yaw_deg, shift_m):
    offset = np.eye(4)
    offset[:3, :3] = Rotation.from_euler("z", yaw_deg, degrees=True).as_matrix()
    offset[:2, 3] = shift_m
    return offset


def draw_pose_error(rng, day):
    if day == 1:
        return np.eye(4)
    if day % 3 == 0:
        return create_offset(rng.uniform(-180, 180), rng.uniform(-3, 3, 2))
    return create_offset(rng.normal(0, 1), rng.normal(0, 0.03, 2))


@cache
def create_room(crate_index):
    corner = CRATE_CORNERS[crate_index]
    return Room(extra=[("crate", corner, corner + CRATE_SIZE_M)])


def count_ghost_points(mapper, room, crate_index):
    """Count the points where the crate has stood, and the room now has no surface."""
    points = mapper.cloud().points
    is_ghost = np.zeros(len(points), bool)
    for corner in np.delete(CRATE_CORNERS, crate_index, axis=0):
        low = corner + (-GHOST_MARGIN_M, -GHOST_MARGIN_M, 2 * GHOST_MARGIN_M)
        high = corner + CRATE_SIZE_M + GHOST_MARGIN_M
        is_ghost |= ((points > low) & (points < high)).all(axis=1)
    for class_name in set(room.names.values()) - {"wall", "floor", "ceiling", "crate"}:
        for low, high in room.get_bounding_boxes(class_name):
            is_ghost &= ~((points > low - GHOST_MARGIN_M) & (points < high + GHOST_MARGIN_M)).all(1)
    return np.count_nonzero(is_ghost)


def count_inactive_labels(mapper):
    """Count the labels that do not show their class at their point, except orphaned ones."""
    labels = [label for label in mapper.labels.values() if label.id not in mapper.orphaned_labels]
    shown_ids = mapper.query(np.array([label.point for label in labels])).labels
    return np.count_nonzero(shown_ids != [label.class_id for label in labels])


def run_day(mapper, day, rng):
    """Return the figures of one day, and the id of its label."""
    crate_index = day % len(CRATE_CORNERS)
    room = create_room(crate_index)
    route = room.create_trajectory(8 * FRAME_COUNT)
    poses = np.roll(route, rng.integers(len(route)), axis=0)[::8]
    poses[:, :2, 3] += rng.normal(0, 0.05, 2)
    pose_error = draw_pose_error(rng, day)

    first_keyframe_id = max(mapper.keyframes, default=-1) + 1
    errors_m = []
    for index, pose in enumerate(poses):
        images = room.render(CAMERA, pose)
        stamp = day * SECONDS_PER_DAY + index / 2
        added = mapper.add_frame(CAMERA, pose_error @ pose, stamp, images.depth, images.color)
        if added.pose is not None:
            errors_m.append(compute_pose_distance(added.pose, pose)[0])
        if (index + 1) % FRAMES_PER_STEP == 0:
            mapper.train(steps=1)

    row, column = CAMERA.height // 2, CAMERA.width // 2
    point = transform_points(poses[-1], CAMERA.unproject(images.depth)[row, column])
    label = mapper.add_label(point, room.names[images.labels[row, column]])
    figures = {
        "Day": day,
        "Placed frames": f"{len(errors_m)} of {FRAME_COUNT}",
        "Worst pose (cm)": f"{100 * max(errors_m, default=np.nan):.1f}",
        "Keyframes": len(mapper.keyframes),
        "Added": max(mapper.keyframes) + 1 - first_keyframe_id,
        "Ghost points": count_ghost_points(mapper, room, crate_index),
        "Orphaned labels": len(mapper.orphaned_labels),
    }
    return figures, label.id


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--days", type=int, default=30)
    day_count = parser.parse_args().days
    rng = np.random.default_rng(0)
    rows, sizes_mb, label_ids = [], [], set()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "room.map"
        mapper = Mapper(Config(feature_model="none"), device="cpu")
        for day in range(1, day_count + 1):
            figures, label_id = run_day(mapper, day, rng)
            if day == 1:
                mapper.train(steps=FIRST_DAY_STEP_COUNT)
            label_ids.add(label_id)
            mapper.save(path)
            mapper = Mapper.load(path, "cpu")
            status = mapper.status()
            sizes = path.stat().st_size, status.field_bytes + status.keyframe_bytes
            file_mb, memory_mb = np.divide(sizes, BYTES_PER_MB)
            sizes_mb.append((file_mb, memory_mb))
            rows.append(
                figures | {"File (MB)": f"{file_mb:.1f}", "Memory (MB)": f"{memory_mb:.1f}"}
            )
            print(*rows[-1].values(), file=sys.stderr)
    print_table(rows)

    steady_sizes_mb = np.array(sizes_mb[min(FIRST_STEADY_DAY, day_count) - 1 :])
    changes = steady_sizes_mb.max(axis=0) / steady_sizes_mb.min(axis=0) - 1
    lost_count = len(label_ids - mapper.labels.keys())
    print(f"From day {FIRST_STEADY_DAY} on: file {changes[0]:.1%}, memory {changes[1]:.1%}.")
    print(f"Lost labels: {lost_count} of {len(label_ids)}.")
    inactive_count = count_inactive_labels(mapper)
    print(f"Labels that do not show their class: {inactive_count}.")
    sys.exit(int(lost_count + inactive_count > 0 or changes.max() > MAX_SIZE_CHANGE))


if __name__ == "__main__":
    main()
