"""Rendering and compression of replies. The page blends the separate colour and class parts."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from sem_nerf_ros.console.anchors import Anchor, AnchoredPose, encode_anchors
from sem_nerf_ros.console.protocol import Reply
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Cloud, Keyframe, QueryResult, View
from sem_nerf_ros.navigation.ground import find_ground

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

MAX_PHOTO_PIXEL_COUNT = 960 * 720
THUMBNAIL_WIDTH_PX = 160
THUMBNAIL_PIXEL_COUNT = 160 * 120
JPEG_QUALITY = 82
ZLIB_LEVEL = 1

# Coarse quantisation is not visible, and compresses far better.
CONFIDENCE_STEP = 8  # of 255
NORMAL_LEVELS = 7  # on each side of zero
NORMAL_STEP = 127 // NORMAL_LEVELS
COLOR_MASK = 0b11111100
MAX_POSITION_STEPS = 65535
MIN_CLOUD_EXTENT_M = 1.0
MIN_DEPTH_M = 0.1
DEPTH_LEVEL_RATIO = 1.04

MAX_STROKE_POINTS = 48
OCCLUSION_TOLERANCE_M = 0.08  # a label further behind the visible surface is hidden
MIN_HEADING_LENGTH = 0.2  # the mean direction of cameras that face all ways is shorter

AMBIENT_LIGHT = 0.2
LIGHT_DIRECTION = np.array([0.36, 0.48, 0.8], np.float32)  # in the camera's frame
MAP_COLOR_WEIGHT = 0.55


def render_image(
    mapper: Mapper,
    camera: Camera,
    anchored_pose: AnchoredPose,
    photo: np.ndarray | None,
    pixel_count: int,
    with_color: bool,
) -> Reply:
    """Render about `pixel_count` pixels. The colour part is `photo`, or else the map's colour."""
    width = round(math.sqrt(pixel_count * camera.width / camera.height))
    camera = camera.resized(max(1, width))
    view = mapper.render(camera, anchored_pose.pose)
    parts = {
        "classes": _encode_class_planes(view, view.depth > 0),
        "depth": _encode_depth(view.depth),
    }
    if with_color:
        color = _shade_surface(camera, view) if photo is None else photo
        parts["color"] = _encode_jpeg(color, MAX_PHOTO_PIXEL_COUNT)
    header = {
        "camera": _encode_camera(camera),
        **anchored_pose.to_json(),
        "marks": _project_visible_labels(mapper, camera, anchored_pose.pose, view.depth),
        "colors": _get_class_colors(mapper, view.labels),
    }
    return Reply(header, parts)


def render_thumbnail(mapper: Mapper, keyframe: Keyframe) -> Reply:
    color = mapper.keyframe_images(keyframe.id).color
    if color is None:
        view = mapper.render(keyframe.camera.resized(THUMBNAIL_WIDTH_PX), keyframe.pose)
        color = view.color // 2 + mapper.classes.build_palette()[view.labels] // 2
    return Reply({}, {"color": _encode_jpeg(color, THUMBNAIL_PIXEL_COUNT)})


def encode_cloud_geometry(mapper: Mapper, cloud: Cloud, anchors: Sequence[Anchor]) -> Reply:
    """Encode (3, n) planes of uint16 position deltas, int8 normals and uint8 colours.

    position = low + step * (cumulative sum of the deltas, modulo 2^16). Positions relative to
    `low` keep their precision in the page's float32, however far the map is from the origin.
    """
    points = cloud.points if len(cloud.points) else np.zeros((1, 3))
    origin = points.min(axis=0)
    extent_m = max(float(np.ptp(points, axis=0).max()), MIN_CLOUD_EXTENT_M)
    step_m = extent_m / MAX_POSITION_STEPS
    positions = np.rint((cloud.points - origin) / step_m).astype("<u2").T
    position_deltas = np.diff(positions, axis=1, prepend=np.uint16(0))
    normals = (np.rint(cloud.normals.T * NORMAL_LEVELS) * NORMAL_STEP).astype(np.int8)
    colors = cloud.color.T & COLOR_MASK
    planes = position_deltas.tobytes() + normals.tobytes() + colors.tobytes()
    header = {
        "count": len(cloud.points),
        "low": origin.tolist(),
        "step": step_m,
        "spacing": cloud.spacing,
        **_estimate_orientation(mapper, cloud),
    }
    parts = {
        "geometry": zlib.compress(planes, ZLIB_LEVEL),
        "anchors": np.array(encode_anchors(anchors), "<f8").tobytes(),
    }
    return Reply(header, parts)


def encode_cloud_classes(mapper: Mapper, cloud: Cloud, live_pose: np.ndarray | None) -> Reply:
    result = mapper.query(cloud.points)
    marks = [
        {
            "id": label.id,
            "class": label.class_id,
            "points": _subsample_stroke(label.points).tolist(),
        }
        for label in mapper.labels.values()
    ]
    header = {
        "colors": _get_class_colors(mapper, result.labels),
        "marks": marks,
        "path": [keyframe.pose[:3, 3].round(3).tolist() for keyframe in mapper.keyframes.values()],
        "pose": None if live_pose is None else live_pose.tolist(),
    }
    has_surface = np.ones(len(cloud.points), bool)
    return Reply(header, {"classes": _encode_class_planes(result, has_surface)})


def _encode_camera(camera: Camera) -> dict[str, float]:
    return {
        "width": camera.width,
        "height": camera.height,
        "fx": camera.fx,
        "fy": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
    }


def _encode_class_planes(result: View | QueryResult, has_surface: np.ndarray) -> bytes:
    """Compress uint16 class ids, then uint8 confidence: 1 to 249, or 0 where no surface is."""
    levels = (result.confidence * (255 // CONFIDENCE_STEP) + 0.5).astype(np.uint8)
    confidence = levels * np.uint8(CONFIDENCE_STEP) + np.uint8(1)
    confidence[~has_surface] = 0
    return zlib.compress(result.labels.astype("<u2").tobytes() + confidence.tobytes(), ZLIB_LEVEL)


def _get_class_colors(mapper: Mapper, class_ids: np.ndarray) -> dict[int, list[int]]:
    """Return RGB by class id, for `class_ids` and for the classes of the operators' labels."""
    rendered_ids = np.flatnonzero(np.bincount(class_ids.ravel()))
    labelled_ids = [label.class_id for label in mapper.labels.values()]
    used_ids = np.union1d(rendered_ids, labelled_ids).astype(int)
    colors = mapper.classes.build_palette()[used_ids]
    return dict(zip(used_ids.tolist(), colors.tolist(), strict=True))


def _encode_jpeg(rgb: np.ndarray, max_pixel_count: int) -> bytes:
    image = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)  # this also drops a fourth channel
    height, width = image.shape[:2]
    scale = math.sqrt(max_pixel_count / (height * width))
    if scale < 1:
        size = math.ceil(width * scale), math.ceil(height * scale)
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return jpeg.tobytes()


def _subsample_stroke(points: np.ndarray) -> np.ndarray:
    """Return at most `MAX_STROKE_POINTS` of the (n, 3) points, rounded to millimetres."""
    stride = math.ceil(len(points) / MAX_STROKE_POINTS)
    return points[::stride].round(3)


def _project_visible_labels(
    mapper: Mapper, camera: Camera, pose: np.ndarray, depth: np.ndarray
) -> list[dict[str, Any]]:
    """Return the class and pixels of each label that the (h, w) `depth` does not occlude."""
    labels = list(mapper.labels.values())
    if not labels:
        return []
    strokes = [_subsample_stroke(label.points) for label in labels]
    label_indices = np.repeat(np.arange(len(labels)), [len(stroke) for stroke in strokes])
    camera_points = transform_points(invert_pose(pose), np.concatenate(strokes))
    pixels = camera.project(camera_points)
    in_image = np.flatnonzero(camera.contains(pixels))
    columns, rows = np.floor(pixels[in_image] + 0.5).astype(int).T
    surface_depths = depth[rows, columns]
    is_in_front = camera_points[in_image, 2] < surface_depths + OCCLUSION_TOLERANCE_M
    visible = in_image[(surface_depths == 0) | is_in_front]
    marks = []
    for index in np.unique(label_indices[visible]):
        label_pixels = pixels[visible[label_indices[visible] == index]]
        label = labels[index]
        marks.append(
            {"id": label.id, "class": label.class_id, "pixels": label_pixels.round(1).tolist()}
        )
    return marks


def _estimate_orientation(mapper: Mapper, cloud: Cloud) -> dict[str, list[float]]:
    """Return the unit vector `up`, and `forward`, the cameras' horizontal viewing direction.

    Up is z on a robot, but a tracked map has the axes of its first camera.
    """
    rotations = mapper.get_camera_rotations()
    if not len(rotations):
        return {"up": [0, 0, 1], "forward": [1, 0, 0]}
    ground = find_ground(cloud, rotations)
    up = ground.up if ground else -rotations[:, :, 1].sum(axis=0)  # a camera's y axis points down
    right = rotations[:, :, 0].mean(axis=0)  # horizontal at any pitch, unlike the optical axis
    for direction in (right, rotations[0, :, 0], rotations[0, :, 1]):
        forward = np.cross(up, direction)
        if np.linalg.norm(forward) > MIN_HEADING_LENGTH * np.linalg.norm(up):
            break
    return {"up": _normalize(up).tolist(), "forward": _normalize(forward).tolist()}


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _shade_surface(camera: Camera, view: View) -> np.ndarray:
    """Return the map's (h, w, 3) uint8 colour, paler and shaded, so that its shape shows."""
    if min(camera.shape) < 2:
        return view.color
    points = camera.unproject(view.depth).astype(np.float32)
    normals = _normalize(np.cross(*np.gradient(points, axis=(0, 1))))
    brightness = AMBIENT_LIGHT + (1 - AMBIENT_LIGHT) * np.abs(normals @ LIGHT_DIRECTION)
    brightness[view.depth == 0] = 0
    albedo = MAP_COLOR_WEIGHT * view.color + (1 - MAP_COLOR_WEIGHT) * 255
    return (albedo * brightness[..., None]).astype(np.uint8)


def _encode_depth(depth: np.ndarray) -> bytes:
    """Compress uint8 levels: depth = MIN_DEPTH_M * DEPTH_LEVEL_RATIO ** level, rounded up."""
    levels = np.log(np.maximum(depth / MIN_DEPTH_M, 1)) / math.log(DEPTH_LEVEL_RATIO)
    return zlib.compress(np.ceil(levels).clip(0, 255).astype(np.uint8).tobytes(), ZLIB_LEVEL)
