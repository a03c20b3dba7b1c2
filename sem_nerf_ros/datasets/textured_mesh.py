"""A ray caster for textured, labelled patches, with lighting baked at the vertices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import open3d as o3d
from numpy.typing import ArrayLike
from open3d.core import Tensor

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets.shapes import Patch
from sem_nerf_ros.datasets.textures import Texture

LAMP_POSITIONS_M = np.array([(-0.9, 0.3, 2.1), (1.1, -0.5, 2.1)])
LAMP_RADII_M = (0.5, 0.5, 0.05)
OCCLUSION_RANGE_M = 0.3
SURFACE_OFFSET_M = 0.004  # shadow rays start this far above the surface
BASE_BRIGHTNESS = 0.4
AMBIENT_BRIGHTNESS = 0.3
LAMP_BRIGHTNESS = 0.36


class TexturedMesh:
    def __init__(self, parts: Sequence[tuple[int, Patch, Texture]]) -> None:
        """Each of `parts` is a class id, a patch and its texture."""
        class_ids, patches, textures = zip(*parts)
        triangles = [patch.triangulate() for patch in patches]
        triangle_counts = [len(patch_triangles) for patch_triangles in triangles]
        first_vertices = np.cumsum([0] + [patch.vertex_count for patch in patches[:-1]])
        vertex_offsets = np.repeat(first_vertices, triangle_counts)
        self._triangles = np.concatenate(triangles) + vertex_offsets[:, None]
        self._triangle_class_ids = np.repeat(class_ids, triangle_counts).astype(np.uint16)

        self._textures = list(dict.fromkeys(textures))
        texture_indices = [self._textures.index(texture) for texture in textures]
        self._triangle_textures = np.repeat(texture_indices, triangle_counts).astype(np.int16)

        vertices = np.concatenate([patch.points.reshape(-1, 3) for patch in patches])
        self._scene = o3d.t.geometry.RaycastingScene()
        self._scene.add_triangles(
            Tensor.from_numpy(vertices.astype(np.float32)),
            Tensor.from_numpy(self._triangles.astype(np.uint32)),
        )
        self._vertex_brightness = self._bake_lighting(patches)

    def render(self, camera: Camera, pose: np.ndarray) -> Images:
        # With z = 1 in the camera's frame, a ray's parameter is the depth.
        directions = camera.unproject(np.ones(camera.shape)).reshape(-1, 3) @ pose[:3, :3].T
        hits = self._scene.cast_rays(_pack_rays(pose[:3, 3], directions))
        is_hit = np.isfinite(hits["t_hit"].numpy())
        depth = np.where(is_hit, hits["t_hit"].numpy(), 0)
        triangle_ids = np.where(is_hit, hits["primitive_ids"].numpy(), 0)

        uv = hits["primitive_uvs"].numpy()
        barycentric = np.c_[1 - uv.sum(axis=1), uv]
        corner_brightness = self._vertex_brightness[self._triangles[triangle_ids]]
        brightness = np.where(is_hit, (corner_brightness * barycentric).sum(axis=1), 0)
        albedo = self._sample_textures(triangle_ids, pose[:3, 3] + directions * depth[:, None])
        color = np.clip(albedo * (255 * brightness)[:, None], 0, 255).astype(np.uint8)
        labels = np.where(is_hit, self._triangle_class_ids[triangle_ids], 0)
        return Images(
            depth.reshape(camera.shape),
            color.reshape(*camera.shape, 3),
            labels.reshape(camera.shape),
        )

    def find_class_ids(self, points: ArrayLike) -> np.ndarray:
        """Return the (n,) classes of the surfaces that are nearest to (n, 3) `points`."""
        query = Tensor.from_numpy(np.array(points, np.float32, order="C"))
        closest = self._scene.compute_closest_points(query)
        return self._triangle_class_ids[closest["primitive_ids"].numpy()]

    def _sample_textures(self, triangle_ids: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return (n, 3) colours, with one call for each texture in view."""
        colors = np.zeros((len(points), 3))
        texture_indices = self._triangle_textures[triangle_ids]
        order = np.argsort(texture_indices, kind="stable")
        group_starts = np.flatnonzero(np.diff(texture_indices[order])) + 1
        for pixels in np.split(order, group_starts):
            colors[pixels] = self._textures[texture_indices[pixels[0]]](points[pixels])
        return colors

    def _bake_lighting(self, patches: Sequence[Patch]) -> np.ndarray:
        """Return each vertex's brightness, from ambient occlusion and area lamps with shadows."""
        # A wall's edge lies inside the next wall, where it is dark, so sample nearer its centre.
        shrunk = [
            0.998 * patch.points + 0.002 * patch.points.mean(axis=(0, 1)) for patch in patches
        ]
        vertices = np.concatenate([points.reshape(-1, 3) for points in shrunk])
        normals = np.concatenate([patch.normals.reshape(-1, 3) for patch in patches])
        origins = (vertices + SURFACE_OFFSET_M * normals)[:, None]

        ambient_rays = _pack_rays(origins, normals[:, None] * 1.05 + _sample_sphere(16))
        is_open = ~self._scene.test_occlusions(ambient_rays, tfar=OCCLUSION_RANGE_M).numpy()

        lamp_points = LAMP_POSITIONS_M[:, None] + _sample_sphere(8) * LAMP_RADII_M
        to_lamps = lamp_points.reshape(-1, 3) - origins
        is_lit = ~self._scene.test_occlusions(_pack_rays(origins, to_lamps), tfar=1.0).numpy()
        projections = np.einsum("vlk,vk->vl", to_lamps, normals).clip(0)
        cosines = np.where(is_lit, projections / np.linalg.norm(to_lamps, axis=-1), 0)

        ambient = AMBIENT_BRIGHTNESS * is_open.mean(axis=1)
        return BASE_BRIGHTNESS + ambient + LAMP_BRIGHTNESS * cosines.mean(axis=1)


def _pack_rays(origins: np.ndarray, directions: np.ndarray) -> Tensor:
    rays = np.concatenate(np.broadcast_arrays(origins, directions), axis=-1, dtype=np.float32)
    return Tensor.from_numpy(rays)


def _sample_sphere(count: int) -> np.ndarray:
    """Return (count, 3) evenly spread unit vectors, on a Fibonacci spiral."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angles = np.arange(count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - z * z)
    return np.c_[radii * np.cos(angles), radii * np.sin(angles), z]
