"""Time the frame pipeline for each kind of camera, and each `sem-nerf` command on each scene.

scripts/run python benchmarks/input.py [SCENE ...]
"""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import create_parser, measure_call, measure_ms, print_table

from sem_nerf_ros.core.geometry.poses import from_quaternion
from sem_nerf_ros.datasets.bag_messages import create_transform_message
from sem_nerf_ros.datasets.recording import OPTICAL_FRAME, generate_messages
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.sensors.frame_pipeline import FramePipeline
from sem_nerf_ros.sensors.settings import SensorSettings

FRAME_COUNT = 20
TRAJECTORY_FRAME_COUNT = 600  # as at 30 Hz, where few frames are tested for consistency
IMAGE_WIDTHS_PX = (320, 640, 1280)
DISTORTION = np.array([-0.1, 0.02, 0, 0, 0])
COLOR_FRAME = "rgb"
T_DEPTH_COLOR = from_quaternion((0.03, 0, 0), (0, 0, 0, 1))
COMMANDS = (
    "--help",
    "check SCENE",
    "bag SCENE -o bag",
    "check bag",
    "map SCENE -o a.map --seconds 0",
    "map bag -o b.map --seconds 0",
    "info a.map",
    "render a.map -o views",
    "export a.map -o cloud.ply",
    "export a.map -o mesh.ply --mesh",
)


def add_distortion(records):
    for topic, stamp, message in records:
        if topic.endswith("camera_info"):
            message = replace(message, d=DISTORTION)
        yield topic, stamp, message


def move_color_camera(records):
    for topic, stamp, message in records:
        if topic.startswith(("/color", "/labels")):
            message = replace(message, header=replace(message.header, frame_id=COLOR_FRAME))
        yield topic, stamp, message


def time_frames(records):
    """Return a frame's median milliseconds in the callbacks and on the mapper's thread, as text."""
    pipeline = FramePipeline(SensorSettings(), is_live=False)
    pipeline.add_message(
        "/tf_static", create_transform_message(0, OPTICAL_FRAME, COLOR_FRAME, T_DEPTH_COLOR)
    )
    callback_ms = [0.0]
    decoding_ms = []
    for topic, _, message in records:
        if not topic.startswith("/tf"):
            topic = topic.removeprefix("/").partition("/compressed")[0]
        callback_ms[-1] += measure_ms(pipeline.add_message, topic, message)
        if topic == "color/image":  # the last message of a frame
            frame, duration_ms = measure_call(pipeline.take_frame)
            assert frame, pipeline.create_report()
            decoding_ms.append(duration_ms)
            callback_ms.append(0.0)
    return f"{np.median(callback_ms[:-1]):.2f} + {np.median(decoding_ms):.1f}"


def time_pipeline(width):
    dataset = create_room_dataset(TRAJECTORY_FRAME_COUNT, width).select_frames(
        np.arange(FRAME_COUNT)
    )
    records = list(generate_messages(dataset))
    return {
        "ms a frame, callbacks + decoding": f"{width}x{dataset.camera.height} with labels",
        "Aligned": time_frames(records),
        "Distorted": time_frames(add_distortion(records)),
        "Unaligned": time_frames(move_color_camera(records)),
        "JPEG and PNG": time_frames(generate_messages(dataset, compressed=True)),
    }


def time_commands(scene):
    """Yield a table row for each of `COMMANDS`."""
    with tempfile.TemporaryDirectory() as directory:
        for command in COMMANDS:
            arguments = [scene.resolve() if word == "SCENE" else word for word in command.split()]
            duration_ms = measure_ms(
                subprocess.run,
                ["sem-nerf", *arguments],
                cwd=directory,
                check=True,
                capture_output=True,
            )
            yield {scene.name: f"`sem-nerf {command}`", "Seconds": f"{duration_ms / 1000:.1f}"}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("scenes", nargs="*", type=Path, metavar="SCENE")
    options = parser.parse_args()
    print_table([time_pipeline(width) for width in IMAGE_WIDTHS_PX])
    for scene in options.scenes:
        print_table(list(time_commands(scene)))


if __name__ == "__main__":
    main()
