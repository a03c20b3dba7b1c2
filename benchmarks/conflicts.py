"""Resume a map with poses in other world frames, and report what reaches the map.

scripts/run python benchmarks/conflicts.py SEQUENCE [SEQUENCE ...]
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from common import create_parser, print_table
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.directories import open_directory

SECONDS_PER_DAY = 86_400
SURFACE_TOLERANCE_M = 0.05
# Yaw in degrees, and metres along the first camera's right and forward directions.
OFFSETS = {
    "3 cm, 1 degree": (1, 0.02, 0.02),
    "0.5 m sideways": (0, 0.5, 0),
    "0.5 m forward": (0, 0, 0.5),
    "70 degrees, 1.1 m": (70, 0.9, -0.6),
    "90 degrees": (90, 0, 0),
    "180 degrees": (180, 0, 0),
}


def compute_offset(poses: np.ndarray, yaw_deg: float, right_m: float, ahead_m: float) -> np.ndarray:
    """Return a (4, 4) level motion whose rotation is about the mean camera position."""
    up = np.linalg.svd(poses[:, :3, 0])[2][-1]  # cameras hardly roll
    up *= np.sign(-poses[:, :3, 1].mean(axis=0) @ up)
    ahead = np.cross(up, poses[0, :3, 0])
    centre = poses[:, :3, 3].mean(axis=0)
    offset = np.eye(4)
    offset[:3, :3] = Rotation.from_rotvec(yaw_deg * up, degrees=True).as_matrix()
    offset[:3, 3] = centre - offset[:3, :3] @ centre + right_m * poses[0, :3, 0] + ahead_m * ahead
    return offset


def count_rejections(
    mapper: Mapper, dataset: Dataset, frames: dict[int, Images], offset: np.ndarray, day: int
) -> int:
    rejection_count = 0
    for index, images in frames.items():
        pose = offset @ dataset.poses[index]
        stamp = day * SECONDS_PER_DAY + index / 10
        added = mapper.add_frame(dataset.camera, pose, stamp, images.depth, images.color)
        rejection_count += bool(added.conflict)
    mapper.train(seconds=0)
    return rejection_count


def measure_sequence(directory: Path):
    dataset = open_directory(directory)
    frames = dict(enumerate(dataset.select_streams("depth", "color").read_ahead()))
    mapper = Mapper(device="cpu")
    rejection_count = count_rejections(mapper, dataset, frames, np.eye(4), day=0)
    yield {
        "Sequence": directory.name,
        "Pose error": "first pass",
        "Rejected frames": f"{rejection_count} of {len(frames)}",
    }
    snapshot = mapper.snapshot()
    stored_ids = set(mapper.keyframes)
    stored_surface = cKDTree(mapper.cloud().points)
    later_frames = {index: images for index, images in frames.items() if index % 2}
    for name, parameters in OFFSETS.items():
        mapper = Mapper.restore(snapshot, "cpu")
        offset = compute_offset(dataset.poses, *parameters)
        rejection_count = count_rejections(mapper, dataset, later_frames, offset, day=1)
        points = mapper.cloud().points[::10]
        distances = stored_surface.query(points, distance_upper_bound=SURFACE_TOLERANCE_M)[0]
        yield {
            "Sequence": directory.name,
            "Pose error": name,
            "Rejected frames": f"{rejection_count} of {len(later_frames)}",
            "New keyframes": len(mapper.keyframes.keys() - stored_ids),
            "New surface": f"{np.isinf(distances).mean():.1%}",
        }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("sequences", type=Path, nargs="+", metavar="SEQUENCE")
    for directory in parser.parse_args().sequences:
        print_table(list(measure_sequence(directory)))


if __name__ == "__main__":
    main()
