"""The synthetic room, saved in each data set layout."""

import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from sem_nerf_ros.core.geometry.poses import to_quaternion
from sem_nerf_ros.datasets.room import create_room_dataset

# The file names of depth, colour and labels, by layout.
IMAGE_NAMES = {
    "semantic_nerf": (
        "depth/depth_{}.png",
        "rgb/rgb_{}.png",
        "semantic_class/semantic_class_{}.png",
    ),
    "nice_slam": ("results/depth{:06}.png", "results/frame{:06}.jpg"),
    "seven_scenes": ("frame-{:06}.depth.png", "frame-{:06}.color.png"),
    "tum": ("depth/{}.png", "rgb/{}.png"),
}
DEPTH_SCALES = {"semantic_nerf": 1000, "nice_slam": 6553.5, "seven_scenes": 1000, "tum": 5000}
TUM_START_S = 1305031100
TUM_STAMP_OFFSETS_S = {"depth": 0, "rgb": -0.012}


@cache
def render_room(frames=24, width=80, first=None):
    """Return the `first` of the room's `frames`, by default all, with their images in memory."""
    dataset = create_room_dataset(frames, width).select_frames(np.arange(first or frames))
    all_images = [dataset.read_images(index) for index in range(len(dataset))]
    readers = {}
    for stream in dataset.streams:
        stream_images = [getattr(images, stream) for images in all_images]
        readers[stream] = stream_images.__getitem__
    return replace(dataset, readers=readers)


def save_dataset(dataset, directory, layout="semantic_nerf"):
    _save_images(dataset, directory, layout)
    np.savetxt(directory / "intrinsics.txt", dataset.camera.matrix)
    if layout == "seven_scenes":
        for index, pose in enumerate(dataset.poses):
            np.savetxt(directory / f"frame-{index:06}.pose.txt", pose)
    elif layout == "tum":
        _save_tum_tables(dataset, directory)
    elif layout == "nice_slam":
        np.savetxt(directory / "traj.txt", dataset.poses.reshape(-1, 16))
    else:
        np.savetxt(directory / "traj_w_c.txt", dataset.poses.reshape(-1, 16))
        classes = [{"id": class_id, "name": name} for class_id, name in dataset.names.items()]
        (directory / "info_semantic.json").write_text(json.dumps({"classes": classes}))
    return directory


def _save_images(dataset, directory, layout):
    for index in range(len(dataset)):
        images = dataset.read_images(index)
        depth = np.rint(images.depth * DEPTH_SCALES[layout]).astype(np.uint16)
        bgr = images.color[..., ::-1]
        for name, image in zip(IMAGE_NAMES[layout], (depth, bgr, images.labels)):
            path = directory / name.format(index)
            path.parent.mkdir(parents=True, exist_ok=True)
            assert cv2.imwrite(str(path), image)


def _save_tum_tables(dataset, directory):
    stamps = TUM_START_S + dataset.stamps
    for stream, offset_s in TUM_STAMP_OFFSETS_S.items():
        lines = [
            f"{stamp + offset_s:.6f} {stream}/{index}.png" for index, stamp in enumerate(stamps)
        ]
        (directory / f"{stream}.txt").write_text("\n".join(["# timestamp filename", *lines]))
    rows = [np.hstack([stamp, *to_quaternion(pose)]) for stamp, pose in zip(stamps, dataset.poses)]
    np.savetxt(directory / "groundtruth.txt", rows, "%.6f", header="timestamp tx ty tz qx qy qz qw")
