"""The settings of the sensor input: topics, frames, units and tolerances."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sem_nerf_ros.core.classes import MAX_IMAGE_ID
from sem_nerf_ros.core.config import Settings, define_setting
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.sensors.color_registration import ColorRegistration

STREAMS = ("depth", "color", "labels")
MAX_CAMERAS = 16
_TRANSPORT_SUFFIX = re.compile(r"/(compressed|compressedDepth|zstd)$")
_PALETTE_ENTRY = re.compile(
    r"(?P<id>\d{1,5})\s*[=:]\s*"
    r"(?:#?(?P<hex>[0-9a-f]{6})|(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3}))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SensorSettings(Settings):
    map_frame: str = define_setting("map", "The fixed frame that the map is built in")
    pose_source: str = define_setting(
        "tf",
        "Where poses come from: TF, the pose topic, the odom topic, "
        "or tracking the camera against the map",
        choices=("tf", "pose", "odom", "track"),
    )
    use_depth: bool = define_setting(True, "Whether frames have depth")
    use_color: bool = define_setting(
        True, "Whether frames have colour. With neither, label images alone make the map"
    )
    cameras: tuple[str, ...] = define_setting(
        ("",), "A namespace for each camera or robot, put before every relative topic below"
    )
    color_topic: str = define_setting(
        "color/image", "Colour images; a name that ends in /compressed is a CompressedImage"
    )
    depth_topic: str = define_setting(
        "depth/image", "Depth images; a name that ends in /compressedDepth is a CompressedImage"
    )
    labels_topic: str = define_setting(
        "labels/image", "Label images; a name that ends in /compressed is a PNG CompressedImage"
    )
    color_info_topic: str = define_setting(
        "", "The colour images' CameraInfo; empty means camera_info beside them"
    )
    depth_info_topic: str = define_setting(
        "", "The depth images' CameraInfo; empty means camera_info beside them"
    )
    labels_info_topic: str = define_setting(
        "", "The label images' CameraInfo; empty means camera_info beside them, else the colour's"
    )
    names_topic: str = define_setting("labels/info", "Names for the ids in label images")
    tf_topic: str = define_setting("/tf", "Dynamic transforms, for all cameras")
    tf_static_topic: str = define_setting(
        "", "Static transforms; empty means tf_topic followed by _static"
    )
    pose_topic: str = define_setting(
        "pose", "PoseStamped or PoseWithCovarianceStamped, for pose_source pose"
    )
    odom_topic: str = define_setting("odom", "Odometry, for pose_source odom")
    path_topic: str = define_setting("corrected_path", "A SLAM system's corrected trajectory")
    slam_system: str = define_setting(
        "none",
        "The SLAM system whose loop closures move the map",
        choices=("none", "rtabmap", "slam_toolbox", "cartographer", "isaac"),
    )
    slam_namespace: str = define_setting(
        "", "The namespace of its node; empty means /rtabmap for RTAB-Map, else the mapper's"
    )
    pose_frame: str = define_setting(
        "",
        "Whose poses the pose topic and the corrected path give; "
        "empty means the odometry's child frame, else the camera",
    )
    camera_axes: str = define_setting(
        "optical",
        "The axes of the frame that images are stamped in: z forward, or x forward",
        choices=("optical", "body"),
    )
    rectified: str = define_setting(
        "auto",
        "Whether images are rectified already; auto says so of topics with 'rect' in their name",
        choices=("auto", "always", "never"),
    )
    depth_scale: float = define_setting(
        0.0,
        "Depth values in a metre; 0 means 1000 for integers and 1 for floats",
        "1/m",
        (0.0, 1e6),
    )
    time_offset: float = define_setting(
        0.0, "Added to an image's stamp to look up its pose", "s", (-10.0, 10.0)
    )
    color_registration: str = define_setting(
        "",
        "A correction of the colour camera, as sem-nerf check estimates it: focal length ratio, "
        "principal point shift x and y in focal lengths, position x and y in metres",
    )
    pair_tolerance: float = define_setting(
        0.02, "How far apart the stamps of one frame's images may be", "s", (0.0, 1.0)
    )
    max_wait: float = define_setting(
        3.0, "How long an image waits for its pose, its partner or its labels", "s", (0.1, 30.0)
    )
    max_pose_gap: float = define_setting(
        0.5, "A moving pose is not interpolated across a longer gap", "s", (0.001, 60.0)
    )
    ignore_label: int = define_setting(
        -1, "A value in label images that means unlabelled, as 0 does", limits=(-(2**31), 2**31 - 1)
    )
    label_zero_as: int = define_setting(
        0, "The class id for a segmenter's 0, where that is a real class", limits=(0, MAX_IMAGE_ID)
    )
    label_colors: tuple[str, ...] = define_setting(
        (),
        "The palette of label images in colour, as entries such as '7=ff8000'; "
        "other colours are unlabelled",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "cameras", self.cameras or ("",))
        self._check_cameras()
        self._check_required_names()
        if self.pose_source == "track" and not self.use_depth:
            raise InputError("pose_source is 'track', which needs depth, but use_depth is false")
        if self.pose_source == "track" and self.slam_system != "none":
            raise InputError(
                f"slam_system is {self.slam_system!r}, which needs that system's poses, "
                "but pose_source is 'track'"
            )
        _parse_palette(self.label_colors)  # reject bad entries now, not at the first label image
        ColorRegistration.parse_setting(self.color_registration)

    @property
    def streams(self) -> tuple[str, ...]:
        """The streams that every frame needs."""
        is_used = {"depth": self.use_depth, "color": self.use_color}
        return tuple(stream for stream in is_used if is_used[stream]) or ("labels",)

    @property
    def primary_stream(self) -> str:
        """The stream that gives a frame its stamp and its camera."""
        return self.streams[0]

    @property
    def time_offset_ns(self) -> int:
        return round(self.time_offset * NANOSECONDS_PER_SECOND)

    @cached_property
    def palette(self) -> dict[int, int]:
        """The segmenter's id for each colour 0xRRGGBB."""
        return _parse_palette(self.label_colors)

    @cached_property
    def registration(self) -> ColorRegistration:
        return ColorRegistration.parse_setting(self.color_registration)

    @property
    def tf_topics(self) -> tuple[str, str]:
        """The topics of the dynamic and of the static transforms."""
        return self.tf_topic, self.tf_static_topic or f"{self.tf_topic}_static"

    def get_topic(self, role: str, camera: str) -> str:
        """Return the topic of the setting `<role>_topic` for one of `cameras`."""
        topic = getattr(self, f"{role}_topic")
        if not topic and role.endswith("_info"):
            return get_default_info_topic(self.get_topic(role.removesuffix("_info"), camera))
        return posixpath.join(camera, topic)

    def is_rectified(self, stream: str, resolve_topic: Callable[[str], str] = str) -> bool:
        """`resolve_topic` applies the node's remappings."""
        if self.rectified != "auto":
            return self.rectified == "always"
        if re.search(r"(^|[/_])rect", resolve_topic(getattr(self, f"{stream}_topic"))):
            return True
        # A segmenter's output has the geometry of the colour image.
        return stream == "labels" and self.is_rectified("color", resolve_topic)

    def _check_cameras(self) -> None:
        are_names = all(isinstance(name, str) for name in self.cameras)
        if len(self.cameras) > MAX_CAMERAS or not are_names:
            raise InputError(
                f"cameras is {list(self.cameras)} but must hold at most {MAX_CAMERAS} names"
            )
        topics = {self.get_topic(self.primary_stream, camera) for camera in self.cameras}
        if len(topics) < len(self.cameras):
            raise InputError(
                f"cameras need different names and a relative {self.primary_stream}_topic, "
                "or they share one topic"
            )

    def _check_required_names(self) -> None:
        roles = ("color", "depth", "labels", "names", "pose", "odom", "path", "tf")
        names = ["map_frame", *(f"{role}_topic" for role in roles)]
        if empty_names := [name for name in names if not getattr(self, name).strip("/ ")]:
            raise InputError(f"{' and '.join(empty_names)} must not be empty")


def is_compressed(topic: str) -> bool:
    return bool(_TRANSPORT_SUFFIX.search(topic))


def get_base_topic(image_topic: str) -> str:
    """Return `image_topic` without its transport suffix."""
    return _TRANSPORT_SUFFIX.sub("", image_topic)


def get_default_info_topic(image_topic: str) -> str:
    """Return the camera_info topic in the namespace of `image_topic`."""
    namespace = posixpath.dirname(get_base_topic(image_topic))
    return posixpath.join(namespace, "camera_info")


def _parse_palette(entries: tuple[str, ...]) -> dict[int, int]:
    palette: dict[int, int] = {}
    for entry in filter(None, entries):
        color, class_id = _parse_palette_entry(entry)
        if palette.setdefault(color, class_id) != class_id:
            raise InputError(
                f"label_colors gives the colour {color:06x} to both {palette[color]} and {class_id}"
            )
    return palette


def _parse_palette_entry(entry: str) -> tuple[int, int]:
    """Return the colour as 0xRRGGBB, and the id."""
    match = _PALETTE_ENTRY.fullmatch(str(entry).strip())
    if match and int(match["id"]) <= MAX_IMAGE_ID:
        if match["hex"]:
            return int(match["hex"], 16), int(match["id"])
        channels = [int(match[channel]) for channel in "rgb"]
        if max(channels) <= 255:
            return int.from_bytes(channels, "big"), int(match["id"])
    raise InputError(
        f"label_colors holds {entry!r}; write an id and its colour as '7=ff8000' or '7=255 128 0'"
    )
