"""`sem-nerf render`, `export` and `copy`. They only read a map, so a node may be writing it."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import sem_nerf_ros
from sem_nerf_ros.cli.output import create_progress_bar
from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import View
from sem_nerf_ros.datasets.text_files import read_poses
from sem_nerf_ros.mapping.export import export_map
from sem_nerf_ros.sensors.codecs import to_millimetres, write_png
from sem_nerf_ros.storage import archive, exports
from sem_nerf_ros.storage.files import check_outputs, resolve_path, translate_os_errors
from sem_nerf_ros.storage.map_file import check_writable

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

VIEW_IMAGE_NAMES = ("labels", "depth", "color", "image", "overlay", "uncertainty")


def run_render(arguments: Namespace) -> None:
    requested_poses = read_poses(arguments.poses) if arguments.poses else None
    mapper = load_map(arguments.map, arguments.device)
    viewpoints = _select_viewpoints(arguments, mapper, requested_poses)
    image_paths = {
        (name, number): arguments.output / f"{name}_{number:06}.png"
        for number in viewpoints
        for name in VIEW_IMAGE_NAMES
    }
    legend_path = arguments.output / "classes.json"
    check_outputs(image_paths.values(), arguments.overwrite)
    exports.check_legend(legend_path, mapper.classes, arguments.overwrite, "--overwrite")
    palette = mapper.classes.build_palette()
    with translate_os_errors(f"write to {arguments.output}"):
        arguments.output.mkdir(parents=True, exist_ok=True)
        for number in create_progress_bar(viewpoints, "Rendering", unit="view"):
            camera, pose = viewpoints[number]
            camera = camera.resized(arguments.width or camera.width)
            view = mapper.render(camera, pose, level=arguments.level)
            for name, image in _create_view_images(view, palette).items():
                write_png(image_paths[name, number], image)
        legend_path.write_bytes(exports.encode_legend(mapper.classes))
    print(f"Wrote {len(viewpoints)} views to {arguments.output}.")


def run_export(arguments: Namespace) -> None:
    exports.check_suffix(arguments.output, arguments.mesh)
    check_is_not_source(arguments.output, arguments.map)
    check_is_not_source(exports.get_sidecar_path(arguments.output), arguments.map)
    check_outputs([arguments.output], arguments.overwrite)
    mapper = load_map(arguments.map, arguments.device)
    exports.check_export(
        arguments.output, arguments.mesh, mapper.classes, arguments.overwrite, "--overwrite"
    )
    point_count = export_map(
        mapper,
        arguments.output,
        mesh=arguments.mesh,
        level=arguments.level,
        min_confidence=arguments.min_confidence,
        spacing=arguments.spacing,
        photo=arguments.photo,
        overwrite=arguments.overwrite,
    )
    print(f"Wrote {arguments.output}: {point_count} {'vertices' if arguments.mesh else 'points'}.")


def run_copy(arguments: Namespace) -> None:
    check_is_not_source(arguments.output, arguments.map)
    check_outputs([arguments.output], arguments.overwrite)
    check_writable(arguments.output, arguments.overwrite)
    mapper = load_map(arguments.map, "cpu")
    mapper.save(arguments.output, overwrite=arguments.overwrite, images=arguments.images)
    print(f"Wrote {arguments.output}, {'with' if arguments.images else 'without'} camera images.")


def load_map(path: Path, device: str) -> Mapper:
    archive.read_meta(resolve_path(path))  # rejects an invalid file before the slow import
    return sem_nerf_ros.Mapper.load(path, device=device)


def _select_viewpoints(
    arguments: Namespace, mapper: Mapper, requested_poses: np.ndarray | None
) -> dict[int, tuple[Camera, np.ndarray]]:
    """Return each camera and (4, 4) pose to render, by the number in its file names."""
    keyframes = mapper.keyframes
    if not keyframes:
        raise InputError(f"{arguments.map} has no keyframes yet")
    if requested_poses is not None:
        camera = next(iter(keyframes.values())).camera
        return {index: (camera, pose) for index, pose in enumerate(requested_poses)}
    keyframe_ids = arguments.keyframes or list(keyframes)
    if unknown_ids := set(keyframe_ids) - keyframes.keys():
        raise InputError(
            f"{arguments.map} has no keyframe {min(unknown_ids)}; sem-nerf info --json lists them"
        )
    selected_keyframes = [keyframes[keyframe_id] for keyframe_id in keyframe_ids]
    return {keyframe.id: (keyframe.camera, keyframe.pose) for keyframe in selected_keyframes}


def _create_view_images(view: View, palette: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "labels": view.labels,
        "depth": to_millimetres(view.depth),
        "color": view.color,
        "image": visualization.colorize_labels(view.labels, palette),
        "overlay": visualization.draw_overlay(view.color, view.labels, view.confidence, palette),
        "uncertainty": visualization.draw_uncertainty(view),
    }


def check_is_not_source(output_path: Path, map_path: Path) -> None:
    if resolve_path(output_path) == resolve_path(map_path):
        raise InputError(f"{output_path} is the map itself; choose another path")
