"""A simulated robot that sends real message objects to a frame pipeline, on a manual clock."""

import struct
from dataclasses import replace

import cv2
import numpy as np

from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets.bag_messages import (
    create_header,
    create_image_message,
    create_info_message,
    create_message,
    create_transform_message,
)
from sem_nerf_ros.datasets.recording import START_TIME_S
from sem_nerf_ros.sensors.frame_pipeline import FramePipeline
from sem_nerf_ros.sensors.settings import SensorSettings

CAMERA = Camera(64, 48, 60.0, 60.0, 31.5, 23.5)
WALL = np.full(CAMERA.shape, 2000, np.uint16)  # depth in millimetres
COLOR = np.random.default_rng(0).integers(0, 256, (*CAMERA.shape, 3), np.uint8)
T_BODY_OPTICAL = poses.from_quaternion((0, 0, 0), (-0.5, 0.5, -0.5, 0.5))


def seconds_to_ns(time_s):
    """Return the Unix stamp of a time relative to the start of the simulation."""
    return START_TIME_S * 10**9 + round(time_s * 1e9)


def create_pose(x=0.0, y=0.0, z=0.0, yaw=0.0):
    return poses.from_quaternion((x, y, z), (0, 0, np.sin(yaw / 2), np.cos(yaw / 2)))


def get_trajectory_pose(time_s):
    return create_pose(x=1 + 0.5 * time_s, yaw=0.4 * time_s)


def create_raw_image(image, encoding, time_s=0.0, frame="camera", **fields):
    return replace(create_image_message(seconds_to_ns(time_s), frame, image, encoding), **fields)


def create_compressed_image(data, image_format, time_s=0.0):
    header = create_header(seconds_to_ns(time_s), "camera")
    data = np.frombuffer(bytes(data), np.uint8)
    return create_message("sensor_msgs/CompressedImage", header, image_format, data)


def encode_image(image, suffix=".png"):
    return cv2.imencode(suffix, image)[1].tobytes()


def encode_rvl(image):
    """An encoder written from the description of the format, independently of the decoder."""
    values = image.ravel().tolist()
    nibbles = []

    def append_number(number):
        while number > 7:
            nibbles.append(8 + number % 8)  # the continuation flag, and the low 3 bits
            number //= 8
        nibbles.append(number)

    index = 0
    previous_value = 0
    while index < len(values):
        start = next((i for i in range(index, len(values)) if values[i]), len(values))
        end = next((i for i in range(start, len(values)) if not values[i]), len(values))
        append_number(start - index)
        append_number(end - start)
        for value in values[start:end]:
            difference = value - previous_value
            append_number(2 * difference if difference >= 0 else -2 * difference - 1)
            previous_value = value
        index = end
    nibbles += [0] * (-len(nibbles) % 8)
    digits = "".join(f"{nibble:x}" for nibble in nibbles)
    words = np.frombuffer(bytes.fromhex(digits), ">u4").astype("<u4")
    height, width = image.shape
    return struct.pack("<II", width, height) + words.tobytes()


def create_camera_info(camera=CAMERA, time_s=0.0, frame="camera", **fields):
    return replace(create_info_message(seconds_to_ns(time_s), frame, camera), **fields)


def create_pose_stamped(time_s, pose, frame="map"):
    """A `pose` of None gives all zeros, which is how trackers report a loss of tracking."""
    position, xyzw = ((0.0,) * 3, (0.0,) * 4) if pose is None else poses.to_quaternion(pose)
    point = create_message("geometry_msgs/Point", *position)
    quaternion = create_message("geometry_msgs/Quaternion", *xyzw)
    pose_message = create_message("geometry_msgs/Pose", point, quaternion)
    header = create_header(seconds_to_ns(time_s), frame)
    return create_message("geometry_msgs/PoseStamped", header, pose_message)


def create_odometry(time_s, pose, frame="odom", child="base_link"):
    pose_stamped = create_pose_stamped(time_s, pose, frame)
    zero = create_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    twist = create_message("geometry_msgs/Twist", zero, zero)
    covariance = np.zeros(36)
    return create_message(
        "nav_msgs/Odometry",
        header=pose_stamped.header,
        child_frame_id=child,
        pose=create_message("geometry_msgs/PoseWithCovariance", pose_stamped.pose, covariance),
        twist=create_message("geometry_msgs/TwistWithCovariance", twist, covariance),
    )


def create_path(times_and_poses):
    pose_messages = [create_pose_stamped(time_s, pose) for time_s, pose in times_and_poses]
    return create_message("nav_msgs/Path", create_header(seconds_to_ns(0), "map"), pose_messages)


class Robot:
    def __init__(self, **settings):
        self.now_s = 0.0
        self.pipeline = FramePipeline(SensorSettings(**settings), clock=lambda: self.now_s)

    @property
    def drops(self):
        return self.pipeline.create_report().drop_counts

    @property
    def problems(self):
        return "\n".join(self.pipeline.create_report().problems)

    def send_message(self, topic, message):
        self.pipeline.add_message(topic, message)

    def send_transform(self, time_s, pose, parent="map", child="camera"):
        message = create_transform_message(seconds_to_ns(time_s), parent, child, pose)
        self.send_message("/tf", message)

    def send_static_transform(self, parent, child, pose):
        self.send_message("/tf_static", create_transform_message(0, parent, child, pose))

    def send_image(
        self,
        stream,
        image,
        encoding,
        time_s=0.0,
        camera=CAMERA,
        frame="camera",
        namespace="",
        **calibration,
    ):
        """Send an image, and its CameraInfo unless `camera` is None."""
        message = create_raw_image(image, encoding, time_s, frame)
        self.send_message(f"{namespace}{stream}/image", message)
        if camera:
            camera_info = create_camera_info(camera, time_s, frame, **calibration)
            self.send_message(f"{namespace}{stream}/camera_info", camera_info)

    def send_rgbd(self, time_s=0.0, depth=WALL, color=COLOR, **options):
        depth_encoding = "16UC1" if depth.dtype == np.uint16 else "32FC1"
        self.send_image("color", color, "rgb8", time_s, **options)
        self.send_image("depth", depth, depth_encoding, time_s, **options)

    def capture_frames(self, time_s=0.0, pose=None, **options):
        """Send a pose, colour and depth, and return the frames that the pipeline outputs."""
        self.send_transform(time_s, np.eye(4) if pose is None else pose)
        self.send_rgbd(time_s, **options)
        return self.take_frames(delay_s=0.1)

    def take_frames(self, delay_s=0.0):
        self.now_s += delay_s
        return list(iter(self.pipeline.take_frame, None))
