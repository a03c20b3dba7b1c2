"""Export of a map's surface as a labelled point cloud or mesh."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sem_nerf_ros.core.slices import run_slices
from sem_nerf_ros.storage.exports import FilePath, check_export, write_cloud, write_mesh

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper


def export_map(
    mapper: Mapper,
    path: FilePath,
    mesh: bool = False,
    level: int | None = None,
    min_confidence: float | None = None,
    spacing: float | None = None,
    photo: bool = False,
    overwrite: bool = False,
) -> int:
    """Write the map's surface to `path` and return the number of points.

    Points have their class colour, or the camera's colour if `photo` is true.
    """
    check_export(path, mesh, mapper.classes, overwrite)
    if mesh:
        _, triangles, cloud = mapper.mesh(level, min_confidence)
        write_mesh(path, triangles, cloud, mapper.classes, photo, overwrite)
    else:
        cloud = run_slices(mapper.extract_cloud_in_slices(spacing, None, level, min_confidence))
        write_cloud(path, cloud, mapper.classes, photo, overwrite)
    return len(cloud.points)
