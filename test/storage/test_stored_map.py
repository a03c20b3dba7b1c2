"""A map of every format opens whole. A failure means a changed layout: see docs/map-format.md."""

import numpy as np
import pytest
from released_maps import (
    BOX_PIXEL,
    CAMERA,
    MAP_DIRECTORY,
    POSE,
    POSTER_COLOR,
    POSTER_PIXEL,
    WALL_ID,
    WALL_PIXEL,
    create_images,
    render_class_names,
    write_crashed_map,
)

from sem_nerf_ros import InputError, Mapper
from sem_nerf_ros.storage.archive import read_meta, read_version
from sem_nerf_ros.storage.migrations import READABLE_VERSIONS

PIXELS = (WALL_PIXEL, BOX_PIXEL, POSTER_PIXEL)
EXPECTED_NAMES = ["wall", "furniture/box", "poster"]


@pytest.fixture(params=["new", *(f"format_{version}.map" for version in READABLE_VERSIONS)])
def path(request, tmp_path):
    if request.param == "new":
        return write_crashed_map(tmp_path / "new.map")
    return MAP_DIRECTORY / request.param


def test_settings_and_keyframes_are_restored(path):
    mapper = Mapper.load(path)
    assert mapper.frame_id == "utm"
    assert mapper.config.voxel_size == 0.04
    assert mapper.status().steps == 10
    (keyframe,) = mapper.keyframes.values()
    assert (keyframe.camera, keyframe.stamp, keyframe.source) == (CAMERA, 12.5, "front")
    assert np.array_equal(keyframe.pose, POSE)
    expected_images = create_images()
    for stream, image in vars(mapper.keyframe_images(keyframe.id)).items():
        np.testing.assert_allclose(image, expected_images[stream], atol=1e-3)


def test_labels_classes_and_surface_are_restored(path):
    mapper = Mapper.load(path)
    point_counts = {label_id: len(label.points) for label_id, label in mapper.labels.items()}
    assert point_counts == {"stroke": 2, "click": 1, "journalled": 1}
    assert mapper.classes["wall"].id == WALL_ID
    assert mapper.classes["poster"].color == (1, 2, 3)
    assert len(mapper.skipped) == 1
    expected_zones = ("furniture/box", "poster") if read_version(path) >= 2 else ()
    assert mapper.keepout_classes == expected_zones

    view = mapper.render(CAMERA, POSE)
    assert render_class_names(mapper, POSE, PIXELS) == EXPECTED_NAMES
    assert np.median(np.abs(view.depth - create_images()["depth"])) < 0.01
    assert view.color[POSTER_PIXEL[::-1]] == pytest.approx(POSTER_COLOR, abs=20)


def test_training_and_labelling_continue_after_loading(path):
    mapper = Mapper.load(path)
    with pytest.raises(InputError, match="was removed"):
        mapper.add_pixel_label(CAMERA, POSE, WALL_PIXEL, "furniture/box", "mistake")
    assert mapper.train(steps=5) == 5
    assert render_class_names(mapper, POSE, PIXELS) == EXPECTED_NAMES
    assert mapper.answer(read_meta(path)["open_requests"][0], "wall").id in mapper.labels
    for label_id in list(mapper.labels):
        mapper.remove_label(label_id)
    # The field has learned this class from the label image.
    assert mapper.render(CAMERA, POSE).labels[WALL_PIXEL[::-1]] == WALL_ID
