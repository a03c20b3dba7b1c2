"""One rendered loop of the synthetic room, and errors to add to its poses and depth."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.geometry.poses import compute_pose_distance
from sem_nerf_ros.datasets.room import Room, create_room_camera

CAMERA = create_room_camera(160)
get_room = cache(Room)


@cache
def render_trajectory(count=24):
    poses = get_room().create_trajectory(count)
    return poses, [get_room().render(CAMERA, pose) for pose in poses]


def build_map(poses, frames, streams=("depth", "color"), mapper=None, source="", start=0.0):
    mapper = mapper or Mapper(device="cpu")
    for index, (pose, images) in enumerate(zip(poses, frames)):
        selected = {stream: getattr(images, stream) for stream in streams}
        mapper.add_frame(CAMERA, pose, start + index / 10, source=source, **selected)
    return mapper


def create_motion(shift=(0, 0, 0), degrees=(0, 0, 0)):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    pose[:3, 3] = shift
    return pose


def add_drift(poses, metres=0.3, degrees=5.0):
    fractions = np.linspace(0, 1, len(poses))
    shifts = np.outer(fractions, (0.8, 0.5, 0.33)) * metres
    rotations = np.outer(fractions, (0, 0, degrees))
    return np.stack(list(map(create_motion, shifts, rotations))) @ poses


def compute_depth_outlier_fraction(mapper, poses, frames):
    """Return the fraction of pixels that are more than 2 cm off."""
    errors_m = [
        mapper.render(CAMERA, pose).depth - images.depth for pose, images in zip(poses, frames)
    ]
    return np.mean(np.abs(errors_m) > 0.02)


def get_keyframe_poses(mapper):
    return np.stack([keyframe.pose for keyframe in mapper.keyframes.values()])


def compute_pose_errors(mapper, poses):
    """Each keyframe's distance from its true pose, and the angle in degrees."""
    indices = [round(10 * keyframe.stamp) for keyframe in mapper.keyframes.values()]
    metres, radians = compute_pose_distance(get_keyframe_poses(mapper), poses[indices])
    return metres, np.degrees(radians)


def add_pose_noise(poses, metres=0.02, degrees=1.0):
    rng = np.random.default_rng(0)
    errors = [create_motion(rng.normal(0, metres, 3), rng.normal(0, degrees, 3)) for _ in poses]
    return poses @ np.stack(errors)


def add_kinect_noise(frames):
    """Noise that grows with the square of depth, ragged outlines and holes."""
    rng = np.random.default_rng(0)
    v, u = np.indices(CAMERA.shape)
    for images in frames:
        jittered_u = np.clip(np.rint(u + rng.normal(0, 0.3, u.shape)), 0, CAMERA.width - 1)
        depth = images.depth[v, jittered_u.astype(int)]
        depth = depth + rng.normal(0, 0.0015, u.shape) * depth**2
        depth[rng.random(u.shape) <= 0.02] = 0
        yield replace(images, depth=depth.astype(np.float32))


def reload_map(mapper):
    snapshot = mapper.snapshot()
    return Mapper.restore(replace(snapshot, meta=json.loads(json.dumps(snapshot.meta))), "cpu")
