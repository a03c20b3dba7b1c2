"""The scene of the maps in test/storage/maps, and a writer for a map of the current format.

After a change of the format, add a map with: scripts/run python test/support/released_maps.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from sem_nerf_ros import Camera, Config, Mapper
from sem_nerf_ros.mapping.persistence import MapStore, StoreSettings
from sem_nerf_ros.storage.journal import get_journal_path
from sem_nerf_ros.storage.migrations import VERSION

MAP_DIRECTORY = Path(__file__).parents[1] / "storage" / "maps"
# This strategy has a request even when every surface is labelled.
CONFIG = Config(voxel_size=0.04, request_strategy="entropy")
CAMERA = Camera(64, 48, 60.0, 60.0, 31.5, 23.5)
POSE = np.array([[1.0, 0, 0, 500_000], [0, 1, 0, -20], [0, 0, 1, 3], [0, 0, 0, 1]])
# Pixels are (u, v).
WALL_PIXEL = (32, 8)
BOX_PIXEL = (12, 32)
POSTER_PIXEL = (52, 32)
WALL_ID = 7
POSTER_COLOR = (200, 40, 40)


def create_images():
    """Return a labelled grey wall, with an unlabelled box before it and a poster on it."""
    box = np.s_[22:42, 3:22]
    poster = np.s_[22:42, 42:62]
    depth = np.full(CAMERA.shape, 1.5, np.float32)
    depth[box] = 1.0
    color = np.full((*CAMERA.shape, 3), 180, np.uint8)
    color[box] = (40, 60, 160)
    color[poster] = POSTER_COLOR
    labels = np.full(CAMERA.shape, WALL_ID)
    labels[box] = labels[poster] = 0
    return {"depth": depth, "color": color, "labels": labels}


def render_class_names(mapper, pose, pixels):
    labels = mapper.render(CAMERA, pose).labels
    return [mapper.classes[int(labels[v, u])].name for u, v in pixels]


def write_crashed_map(path):
    """Write a map as a crash leaves it: the last three edits are only in its journal."""
    with tempfile.TemporaryDirectory() as directory:
        settings = StoreSettings(f"{directory}/a.map", autosave_interval=0.0)
        store = MapStore(settings, lambda: Mapper(CONFIG, device="cpu"))
        mapper = store.mapper
        mapper.frame_id = "utm"
        mapper.add_frame(CAMERA, POSE, 12.5, source="front", **create_images())
        mapper.name_classes({WALL_ID: "wall"})
        mapper.train(steps=10)
        mapper.answer(mapper.requests(1)[0].id, None)
        mapper.add_pixel_label(CAMERA, POSE, [BOX_PIXEL, (14, 32)], "furniture/box", "stroke")
        mapper.add_pixel_label(CAMERA, POSE, WALL_PIXEL, "wall", "click")
        mapper.add_pixel_label(CAMERA, POSE, WALL_PIXEL, "furniture/box", "mistake")
        mapper.remove_label("mistake")
        mapper.add_keepout_classes(["furniture/box"])
        mapper.requests(1)
        store.save().result()
        mapper.add_pixel_label(CAMERA, POSE, POSTER_PIXEL, "poster", "journalled")
        mapper.recolor_class("poster", (1, 2, 3))
        mapper.add_keepout_classes(["poster"])
        path.parent.mkdir(exist_ok=True)
        shutil.copy(store.path, path)
        shutil.copy(get_journal_path(store.path), get_journal_path(path))
        store.close()
    return path


if __name__ == "__main__":
    print("Wrote", write_crashed_map(MAP_DIRECTORY / f"format_{VERSION}.map"))
