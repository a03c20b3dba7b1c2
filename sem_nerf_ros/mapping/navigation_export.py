"""Export of grids for Nav2's map_server, of the scene graph, and of a training set."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.core.results import Images, View
from sem_nerf_ros.core.slices import Slices, run_slices
from sem_nerf_ros.core.validation import validate_number, validate_type
from sem_nerf_ros.navigation.grid import Mask
from sem_nerf_ros.navigation.instance_images import NO_OBJECT, InstanceFinder
from sem_nerf_ros.navigation.results import MapObject
from sem_nerf_ros.navigation.scene import Scene
from sem_nerf_ros.storage.exports import FilePath
from sem_nerf_ros.storage.map_server import write_map_server_files
from sem_nerf_ros.storage.small_files import write_small_file
from sem_nerf_ros.storage.training_set import (
    AnnotatedImage,
    InstanceMask,
    check_empty_directory,
    write_training_set_in_slices,
)

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

MIN_MASK_PIXEL_COUNT = 25
DEPTH_TOLERANCE_M = 0.05  # between the measured and the rendered depth of a pixel
DEPTH_TOLERANCE_FRACTION = 0.04
MIN_AGREEING_FRACTION = 0.5  # of a frame's measured pixels; with fewer, its pose does not fit
MAX_KEYFRAME_COLOR_ERROR = 2.0  # mean grey levels between a keyframe and its recorded frame


@dataclass(frozen=True)
class PosedFrame:
    camera: Camera
    pose: np.ndarray  # (4, 4) camera to map
    stamp: float
    images: Images
    source: str = ""


def export_grid(mask: Mask, path: FilePath, overwrite: bool = False) -> None:
    """Write an obstacle grid or a mask to the YAML file `path`, and to a PGM image beside it."""
    validate_type("mask", mask, Mask)
    write_map_server_files(
        path, mask.cells, mask.origin, mask.resolution, mask.T_map_level, overwrite
    )


def export_scene_graph(
    mapper: Mapper, path: FilePath, level: int | None = None, overwrite: bool = False
) -> None:
    graph = mapper.collect_scene(level).compute_scene_graph()
    text = json.dumps({"frame_id": mapper.frame_id, **graph.to_json()}, ensure_ascii=False)
    write_small_file(path, f"{text}\n".encode(), overwrite)


def export_training_set(
    mapper: Mapper,
    output_directory: FilePath,
    frames: Iterable[PosedFrame] | None = None,
    level: int | None = None,
    min_confidence: float | None = None,
) -> tuple[int, int]:
    """Write `frames`, or else the keyframes, with a mask for each object in view.

    Return the numbers of images and of masks.
    """
    check_empty_directory(output_directory)
    scene = mapper.collect_scene(level)
    return run_slices(
        export_training_set_in_slices(
            mapper, scene, output_directory, frames, level, min_confidence
        )
    )


def export_training_set_in_slices(
    mapper: Mapper,
    scene: Scene,
    output_directory: FilePath,
    frames: Iterable[PosedFrame] | None = None,
    level: int | None = None,
    min_confidence: float | None = None,
) -> Slices[tuple[int, int]]:
    """Write the objects of `scene`, which is at `level`, and yield after each image."""
    if min_confidence is None:
        min_confidence = mapper.config.min_confidence
    min_confidence = validate_number("min_confidence", min_confidence, 0, 1)
    objects = scene.find_objects()
    if not objects:
        raise InputError("the map has no objects; label some first")
    finder = InstanceFinder(scene)

    def annotate_frames(frames: Iterable[PosedFrame]) -> Iterator[AnnotatedImage]:
        for frame in frames:
            if frame.images.color is None:
                continue
            view = mapper.render(frame.camera, frame.pose, level)
            is_visible = _find_visible_pixels(view, frame.images)
            if is_visible is not None:
                indices = finder.find_object_indices(view, frame.camera, frame.pose)
                indices[~is_visible | (view.confidence < min_confidence)] = NO_OBJECT
                color = np.ascontiguousarray(frame.images.color[..., :3])
                yield AnnotatedImage(color, frame.stamp, _create_masks(indices, view, objects))

    frames = _read_keyframes(mapper) if frames is None else _follow_keyframes(mapper, frames)
    class_names = dict(sorted((item.class_id, item.class_name) for item in objects))
    images = annotate_frames(frames)
    return (yield from write_training_set_in_slices(output_directory, images, class_names))


def _read_keyframes(mapper: Mapper) -> Iterator[PosedFrame]:
    for keyframe in filter(None, map(mapper.keyframes.get, list(mapper.keyframes))):
        images = mapper.keyframe_images(keyframe.id)
        yield PosedFrame(keyframe.camera, keyframe.pose, keyframe.stamp, images, keyframe.source)


def _follow_keyframes(mapper: Mapper, frames: Iterable[PosedFrame]) -> Iterator[PosedFrame]:
    """Give each frame the correction that the last keyframe among `frames` has had in the map."""
    keyframes = {(item.source, item.stamp): item for item in mapper.keyframes.values()}
    corrections: dict[str, np.ndarray] = {}
    for frame in frames:
        keyframe = keyframes.get((frame.source, frame.stamp))
        if keyframe and _has_same_color(frame.images, mapper.keyframe_images(keyframe.id)):
            corrections[frame.source] = keyframe.pose @ invert_pose(frame.pose)
        yield replace(frame, pose=corrections.get(frame.source, np.eye(4)) @ frame.pose)


def _has_same_color(first: Images, second: Images) -> bool:
    """Another recording may have the same stamps."""
    if first.color is None or second.color is None:
        return False
    if first.color.shape[:2] != second.color.shape[:2]:
        return False
    errors = np.abs(first.color[..., :3].astype(np.int16) - second.color[..., :3])
    return bool(errors.mean() <= MAX_KEYFRAME_COLOR_ERROR)


def _find_visible_pixels(view: View, images: Images) -> np.ndarray | None:
    """Return the (h, w) pixels at which the image shows the map, or None if its pose is wrong.

    Something that the map lacks, such as a passing person, has another depth.
    """
    assert images.color is not None
    is_visible = (images.color[..., 3:] > 0).all(axis=2)
    if images.depth is None:
        return is_visible
    is_measured = images.depth > 0
    tolerances_m = DEPTH_TOLERANCE_M + DEPTH_TOLERANCE_FRACTION * images.depth
    is_agreeing = is_measured & (np.abs(view.depth - images.depth) <= tolerances_m)
    if is_agreeing.sum() < MIN_AGREEING_FRACTION * is_measured.sum():
        return None
    return is_visible & (is_agreeing | ~is_measured)


def _create_masks(indices: np.ndarray, view: View, objects: list[MapObject]) -> list[InstanceMask]:
    pixel_counts = np.bincount(indices[indices != NO_OBJECT])
    instances = []
    for index in np.flatnonzero(pixel_counts >= MIN_MASK_PIXEL_COUNT):
        mask = indices == index
        confidence = float(view.confidence[mask].mean())
        instances.append(InstanceMask(objects[index].id, objects[index].class_id, mask, confidence))
    return instances
