"""Bad input is rejected in one line that names the cause, and leaves the map unchanged."""

from dataclasses import replace

import numpy as np
import pytest
from box_maps import (
    OBJECT_POINTS,
    TRAIN,
    assert_same_view,
    copy_map,
    create_x_translation,
    render_view,
)

from sem_nerf_ros import Camera, Config, InputError, Mapper
from sem_nerf_ros.core.geometry.poses import look_at

CAMERA = TRAIN.camera
POSE = look_at((0, 0, 1.5), (1, 0, 2.5))
IMAGES = TRAIN.read_images(0)


def prepare_add_frame(pose=POSE, camera=CAMERA, **changes):
    return lambda mapper: mapper.add_frame(
        camera, pose, **{"stamp": 9.0, **vars(IMAGES), **changes}
    )


INVALID_CALLS = {
    "NaN pose": (prepare_add_frame(POSE * np.nan), "pose.*NaN"),
    "3x3 pose": (prepare_add_frame(np.eye(3)), "pose.*4x4"),
    "scaled pose": (prepare_add_frame(np.diag([2.0, 2, 2, 1])), "pose"),
    "mirrored pose": (prepare_add_frame(np.diag([-1.0, 1, 1, 1])), "pose"),
    "distant pose": (prepare_add_frame(create_x_translation(1e6)), "from where the map began"),
    "NaN stamp": (prepare_add_frame(stamp=np.nan), "stamp"),
    "text stamp": (prepare_add_frame(stamp="noon"), "stamp"),
    "no image": (prepare_add_frame(depth=None, color=None, labels=None), "at least one"),
    "transposed depth": (prepare_add_frame(depth=IMAGES.depth.T), "depth has the shape"),
    "millimetres": (prepare_add_frame(depth=(1000 * IMAGES.depth).astype(np.uint16)), "metres"),
    "grey": (prepare_add_frame(color=IMAGES.color[..., 0]), "color has the shape"),
    "float colour": (prepare_add_frame(color=IMAGES.color / 255), "uint8"),
    "float labels": (prepare_add_frame(labels=IMAGES.labels / 1), "whole class ids"),
    "negative id": (prepare_add_frame(labels=IMAGES.labels.astype(int) - 9), "ids run from 0"),
    "large id": (prepare_add_frame(labels=IMAGES.labels + 40000), "ids run from 0"),
    "too many ids": (
        prepare_add_frame(labels=np.arange(IMAGES.labels.size).reshape(CAMERA.shape)),
        "limit",
    ),
    "huge stamp": (prepare_add_frame(stamp=10**400), "stamp"),
    "ragged pose": (prepare_add_frame([[1, 0, 0, 0], [0, 1]]), "pose"),
    "text pose": (prepare_add_frame("identity"), "pose"),
    "ragged depth": (prepare_add_frame(depth=[[1.0, 1.0], [1.0]]), "depth"),
    "number for a source": (prepare_add_frame(source=np.int64(3)), "source"),
    "matrix for a camera": (
        lambda mapper: mapper.add_frame(CAMERA.matrix, POSE, 9.0, IMAGES.depth),
        "camera",
    ),
    "focal length in metres": (
        prepare_add_frame(camera=replace(CAMERA, fx=0.001)),
        "fx=0.001.*field of view",
    ),
    "distant principal point": (
        prepare_add_frame(camera=replace(CAMERA, cy=1e5)),
        "cy=100000.*field of view",
    ),
    "list for a path's source": (lambda mapper: mapper.correct_poses([0.0], [POSE], []), "source"),
    "path on another clock": (
        lambda mapper: mapper.correct_poses([50.0, 60.0], [POSE, POSE]),
        "50.000 to 60.000 s.*0.000 to",
    ),
    "text seconds": (lambda mapper: mapper.train(seconds="1"), "seconds"),
    "infinite steps": (lambda mapper: mapper.train(steps=np.inf), "steps"),
    "no camera": (lambda mapper: mapper.render(None, POSE), "camera"),
    "huge spacing": (lambda mapper: mapper.cloud(1e9), "spacing"),
    "text max_points": (lambda mapper: mapper.cloud(max_points="all"), "max_points"),
    "text confidence": (lambda mapper: mapper.mesh(min_confidence="high"), "min_confidence"),
    "list for a keyframe": (lambda mapper: mapper.keyframe_images([0]), "keyframe id"),
    "dict for a config": (lambda mapper: setattr(mapper, "config", {}), "config"),
    "number for a path": (lambda mapper: mapper.save(3), "path"),
    "no limit": (lambda mapper: mapper.train(), "seconds or steps"),
    "NaN seconds": (lambda mapper: mapper.train(seconds=np.nan), "seconds"),
    "part of a step": (lambda mapper: mapper.train(seconds=1, steps=2.5), "steps"),
    "NaN view": (lambda mapper: mapper.render(CAMERA, POSE * np.nan), "pose"),
    "level 0": (lambda mapper: mapper.render(CAMERA, POSE, level=0), "level"),
    "flat points": (lambda mapper: mapper.query(np.zeros((4, 2))), "shape"),
    "ragged points": (lambda mapper: mapper.query([(0, 0, 0), (0, 0)]), "points"),
    "no spacing": (lambda mapper: mapper.cloud(spacing=0), "spacing"),
    "confidence in percent": (lambda mapper: mapper.cloud(min_confidence=30), "min_confidence"),
    "unknown keyframe": (lambda mapper: mapper.keyframe_images(99), "no keyframe"),
    "empty name": (lambda mapper: mapper.add_label(OBJECT_POINTS["step"], "  "), "empty"),
    "empty part": (lambda mapper: mapper.add_label(OBJECT_POINTS["step"], "a//b"), "empty part"),
    "long name": (lambda mapper: mapper.add_label(OBJECT_POINTS["step"], "x" * 1000), "limit"),
    "number for a name": (lambda mapper: mapper.add_label(OBJECT_POINTS["step"], 3), "text"),
    "click in the air": (
        lambda mapper: mapper.add_label((0.8, 0.8, 1.0), "new"),
        "no measured surface",
    ),
    "click far away": (lambda mapper: mapper.add_label((1e30, 0, 0), "new"), "no measured surface"),
    "NaN click": (lambda mapper: mapper.add_label((np.nan, 0, 0), "new"), "NaN"),
    "endless stroke": (lambda mapper: mapper.add_label(np.zeros((10**5, 3)), "new"), "4096"),
    "pixel outside": (
        lambda mapper: mapper.add_pixel_label(CAMERA, TRAIN.poses[0], (-5, 3), "new"),
        "outside",
    ),
    "pixel on nothing": (
        lambda mapper: mapper.add_pixel_label(CAMERA, POSE, (80, 10), "new"),
        "no surface",
    ),
    "unknown label": (lambda mapper: mapper.remove_label("nope"), "no label"),
    "unknown request": (lambda mapper: mapper.answer("nope", "new"), "no request"),
    "empty answer": (lambda mapper: mapper.answer(mapper.requests(1)[0].id, ""), "empty"),
    "unknown class": (lambda mapper: mapper.merge_classes("crate", "nope"), "no class"),
    "class inside itself": (
        lambda mapper: mapper.rename_class("crate", "crate/lid"),
        "inside itself",
    ),
    "bad colour": (lambda mapper: mapper.add_class("new", (0, 0, 256)), "colour"),
    "fixed setting": (
        lambda mapper: setattr(mapper, "config", Config(voxel_size=0.05)),
        "voxel_size",
    ),
}


@pytest.fixture(scope="module")
def labelled_map(trained):
    mapper = copy_map(trained[False])
    mapper.add_label(OBJECT_POINTS["crate"], "crate")
    return mapper


def get_state(mapper):
    return (
        mapper.revision,
        mapper.config,
        list(mapper.keyframes),
        list(mapper.labels),
        list(mapper.classes),
    )


@pytest.mark.parametrize("case", INVALID_CALLS)
def test_rejected_call_changes_nothing(labelled_map, case):
    call, message = INVALID_CALLS[case]
    initial_state = get_state(labelled_map)
    view = render_view(labelled_map)
    with pytest.raises(InputError, match=message) as error:
        call(labelled_map)
    assert "\n" not in str(error.value)
    assert len(str(error.value)) < 200
    assert get_state(labelled_map) == initial_state
    assert_same_view(render_view(labelled_map), view)


def test_all_invalid_settings_are_reported_together():
    with pytest.raises(InputError, match="did you mean 'voxel_size'.*max_depth.*backbone"):
        Config.from_dict({"voxelsize": 0.02, "max_depth": -1, "backbone": "tsdf"})


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Config(min_depth=5, max_depth=2), "min_depth"),
        (lambda: Camera(640, 480, 0, 525, 319.5, 239.5), "fx and fy"),
        (lambda: Mapper(device="gpu"), "auto, cpu, cuda"),
        (lambda: Camera(640, 480, "525", 525, 319.5, 239.5), "fx"),
        (lambda: Mapper({"voxel_size": 0.02}), "config"),
        (lambda: Mapper(device=0), "device"),
        (lambda: Mapper.warm_up(["cpu"]), "device"),
        (lambda: Mapper.restore({}), "snapshot"),
        (lambda: Mapper.load(None), "path"),
        (lambda: Mapper(seed=-1), "seed"),
        (lambda: Mapper.load("no such.map"), "no such.map"),
    ],
)
def test_invalid_construction_names_the_cause(create, message):
    with pytest.raises(InputError, match=message):
        create()
