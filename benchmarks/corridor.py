"""A furnished corridor around a block, as a Kinect-like camera sees it on one lap and a bit."""

import numpy as np

from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets import furniture
from sem_nerf_ros.datasets.floor_plan import ACCENT_COLORS, ROOM_HEIGHT_M, build_shell, place_object
from sem_nerf_ros.datasets.room import create_room_camera
from sem_nerf_ros.datasets.textured_mesh import TexturedMesh

CAMERA = create_room_camera(160)
HALF_SIZE_M = np.array([6.0, 4.5])
PATH_HALF_SIZE_M = HALF_SIZE_M - 1.7
BLOCK_HALF_SIZE_M = HALF_SIZE_M - 3.0
FURNITURE_SPACING_M = 1.5
STEP_M = 0.1
LAP_COUNT = 1.2
MAX_RANGE_M = 4.5
DEPTH_NOISE_PER_M = 0.0015  # the standard deviation of inverse depth
DEPTH_DISTORTION = 0.01  # the relative error of depth at the image's left and right edges


def build_corridor(rng):
    block = furniture.build_block((*-BLOCK_HALF_SIZE_M, 0), (*BLOCK_HALF_SIZE_M, ROOM_HEIGHT_M))
    objects = [*build_shell(*HALF_SIZE_M, ACCENT_COLORS[3]), place_object("block", block)]
    for side in range(4):
        outward = np.rint([np.cos(side * np.pi / 2), np.sin(side * np.pi / 2)])
        along = np.array([-outward[1], outward[0]])
        half_length_m = np.abs(along) @ HALF_SIZE_M
        for offset_m in np.arange(1 - half_length_m, half_length_m - 0.5, FURNITURE_SPACING_M):
            colors = rng.permutation(ACCENT_COLORS)
            wall_point = outward * HALF_SIZE_M + along * offset_m
            picture = furniture.build_picture(*rng.uniform(0.4, 0.9, 2), colors[:4])
            objects.append(place_object("picture", picture, *wall_point, 90 * side + 90))
            models = furniture.build_chair(colors[0]), furniture.build_plant(rng)
            models += furniture.build_table(0.9, 0.5, 0.6), furniture.build_bin()
            position = wall_point - outward * 0.5 + along * rng.uniform(-0.3, 0.3)
            model = models[rng.integers(len(models))]
            objects.append(place_object("furniture", model, *position, rng.uniform(0, 360)))
    return TexturedMesh([(1, *part) for item in objects for part in item.parts])


def create_path():
    """Return (n, 4, 4) poses on a superellipse. They look ahead, slightly outwards and down."""
    angles = np.linspace(0, 2 * np.pi * LAP_COUNT, 5000) - np.pi / 2
    directions = np.c_[np.cos(angles), np.sin(angles)]
    curve = directions / np.linalg.norm(directions, 3, axis=1, keepdims=True) * PATH_HALF_SIZE_M
    lengths_m = np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum()
    positions = curve[np.searchsorted(lengths_m, np.arange(0, lengths_m[-1], STEP_M))]
    ahead = np.gradient(positions, axis=0) / STEP_M
    targets = positions + ahead + 0.4 * np.c_[ahead[:, 1], -ahead[:, 0]]
    return np.stack([look_at((*p, 1.2), (*t, 0.95)) for p, t in zip(positions, targets)])


def render_lap(seed):
    """Return the true poses, and the frames with noise, distortion and a limited range."""
    rng = np.random.default_rng(seed)
    mesh = build_corridor(rng)
    poses = create_path()
    distortion = 1 + DEPTH_DISTORTION * np.linspace(-1, 1, CAMERA.width)
    frames = []
    for pose in poses:
        images = mesh.render(CAMERA, pose)
        noise = rng.normal(0, DEPTH_NOISE_PER_M, CAMERA.shape) * images.depth**2
        depth = np.where(images.depth < MAX_RANGE_M, images.depth * distortion + noise, 0)
        color = np.clip(images.color + rng.normal(0, 2, images.color.shape), 0, 255)
        frames.append(Images(depth.astype(np.float32), color.astype(np.uint8)))
    return poses, frames
