"""The peer that the benchmarks compare with: Open3D's VoxelBlockGrid at 2 cm, with colour."""

import numpy as np
import open3d as o3d
from open3d.core import Tensor

VOXEL_SIZE_M = 0.02
BLOCK_RESOLUTION = 16
INITIAL_BLOCK_COUNT = 5000
MIN_WEIGHT = 0.5  # one observation makes a surface, as in the mapper
DEPTH_OPTIONS = {"depth_scale": 1.0, "depth_max": 10.0, "trunc_voxel_multiplier": 4.0}

o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)


def convert_images(depth, color):
    """Return depth and colour as Open3D images. Benchmarks leave this conversion untimed."""
    return tuple(o3d.t.geometry.Image(Tensor(image)) for image in (depth, color / np.float32(255)))


class Open3dTsdf:
    def __init__(self, camera):
        self._intrinsics = Tensor(camera.matrix)
        self._size = camera.width // 8 * 8, camera.height // 8 * 8  # ray_cast needs multiples of 8
        self._grid = o3d.t.geometry.VoxelBlockGrid(
            ("tsdf", "weight", "color"),
            (o3d.core.float32,) * 3,
            (1, 1, 3),
            VOXEL_SIZE_M,
            BLOCK_RESOLUTION,
            INITIAL_BLOCK_COUNT,
        )

    def find_blocks(self, pose, depth):
        """Return the coordinates of the blocks that a depth image touches."""
        return self._grid.compute_unique_block_coordinates(
            depth, self._intrinsics, Tensor(np.linalg.inv(pose)), **DEPTH_OPTIONS
        )

    def add_frame(self, pose, depth, color):
        blocks = self.find_blocks(pose, depth)
        extrinsics = Tensor(np.linalg.inv(pose))
        self._grid.integrate(
            blocks, depth, color, self._intrinsics, self._intrinsics, extrinsics, **DEPTH_OPTIONS
        )

    def render_depth(self, pose, blocks):
        """Ray cast depth and colour in `blocks`, and return the (h, w) depth in metres."""
        images = self._grid.ray_cast(
            blocks,
            self._intrinsics,
            Tensor(np.linalg.inv(pose)),
            *self._size,
            ["depth", "color"],
            weight_threshold=MIN_WEIGHT,
            **DEPTH_OPTIONS,
        )
        return images["depth"].numpy()[..., 0]

    def extract_cloud(self):
        return self._grid.extract_point_cloud(MIN_WEIGHT)

    def extract_mesh(self):
        return self._grid.extract_triangle_mesh(MIN_WEIGHT)


def track_with_open3d(frames):
    """Return a pose for each of `SceneFrames`, from Open3D's frame-to-model tracking.

    Images are halved and voxels are 1 cm; the other settings are those of its dense SLAM example.
    """
    slam = o3d.t.pipelines.slam
    device = o3d.core.Device("CPU:0")
    camera = frames.camera.strided(2)
    pose = Tensor(np.eye(4))
    model = slam.Model(0.01, BLOCK_RESOLUTION, 10000, pose, device)
    input_frame = slam.Frame(*camera.shape, Tensor(camera.matrix), device)
    model_frame = slam.Frame(*camera.shape, Tensor(camera.matrix), device)
    depth_scale = 1000.0
    max_depth_m = 3.0
    truncation_voxels = 8.0
    poses = []
    for depth, color in zip(frames.images["depth"], frames.images["color"]):
        depth_mm = np.rint(depth[::2, ::2, None] * depth_scale).astype(np.uint16)
        input_frame.set_data("depth", Tensor(depth_mm))
        input_frame.set_data("color", Tensor(color[::2, ::2].copy()))
        if poses:
            result = model.track_frame_to_model(
                input_frame, model_frame, depth_scale, max_depth_m, depth_diff=0.07
            )
            pose = pose @ result.transformation
        model.update_frame_pose(len(poses), pose)
        model.integrate(input_frame, depth_scale, max_depth_m, truncation_voxels)
        model.synthesize_model_frame(
            model_frame, depth_scale, 0.1, max_depth_m, truncation_voxels, enable_color=False
        )
        poses.append(pose.numpy().copy())
    return poses
