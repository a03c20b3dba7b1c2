"""Reused label ids, conflicting class names and arguments of the wrong type."""

import numpy as np
import pytest
from box_maps import OBJECT_POINTS, TEST, TRAIN, copy_map, create_x_translation

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points

CAMERA = TEST.camera
POSE = TEST.poses[1]
PIXEL = np.rint(
    CAMERA.project(transform_points(invert_pose(POSE), np.array(OBJECT_POINTS["step"])))
)


def test_reused_id_with_other_content_is_rejected(blank):
    blank.add_label(OBJECT_POINTS["crate"], "crate", "point")
    blank.add_pixel_label(CAMERA, POSE, PIXEL, "step", "pixel")
    serial = blank.edit_serial
    with pytest.raises(InputError, match="'point' belongs to a label of the class 'crate'"):
        blank.add_label(OBJECT_POINTS["crate"], "step", "point")
    for points in (OBJECT_POINTS["step"], [OBJECT_POINTS["crate"], OBJECT_POINTS["step"]]):
        with pytest.raises(InputError, match="'point' belongs to a label at another position"):
            blank.add_label(points, "crate", "point")
    for pose, pixel in ((POSE, PIXEL + 2), (TEST.poses[2], PIXEL)):
        with pytest.raises(InputError, match="'pixel' belongs to a label at another position"):
            blank.add_pixel_label(CAMERA, pose, pixel, "step", "pixel")
    assert blank.edit_serial == serial


def test_repeat_is_idempotent_after_loop_closure_rename_and_reload(blank):
    blank.add_label(OBJECT_POINTS["crate"], "crate", "point")
    blank.add_pixel_label(CAMERA, POSE, PIXEL, "step", "pixel")
    shift = create_x_translation(0.5)
    blank.correct_poses(TRAIN.stamps, shift @ TRAIN.poses)
    blank.rename_class("crate", "box")
    blank.merge_classes("step", "box")
    mapper = copy_map(blank)
    for motion, point_name, pixel_name in ((np.eye(4), "crate", "step"), (shift, "box", "box")):
        point = transform_points(motion, np.array(OBJECT_POINTS["crate"]))
        assert mapper.add_label(point, point_name, "point") is mapper.labels["point"]
        label = mapper.add_pixel_label(CAMERA, motion @ POSE, PIXEL, pixel_name, "pixel")
        assert label is mapper.labels["pixel"]
    assert mapper.edit_serial == blank.edit_serial
    assert len(mapper.classes) == 1


@pytest.mark.parametrize("is_format_1", [False, True])
def test_operator_name_overrides_segmenter_name(is_format_1):
    mapper = Mapper(device="cpu")
    mapper.name_classes({1: "floor", 2: "wall"})
    mapper.rename_class("floor", "mat")
    snapshot = mapper.snapshot()
    if is_format_1:
        del snapshot.meta["operator_named_ids"]
    for tested in (mapper, Mapper.restore(snapshot, "cpu")):
        tested.name_classes({1: "ground", 2: "partition"})
        assert [entry.name for entry in tested.classes] == ["mat", "partition"]


def test_segmenter_names_preserve_merges_and_nesting():
    mapper = Mapper(device="cpu")
    mapper.name_classes({1: "floor", 2: "rug", 3: "mat", 4: "cable"})
    mapper.merge_classes("rug", "mat")
    mapper.rename_class("cable", "floor/cable")
    mapper.name_classes({1: "a", 2: "b", 3: "c", 4: "d"})
    names = [mapper.classes[class_id].name for class_id in range(1, 5)]
    assert names == ["floor", "mat", "mat", "floor/cable"]


def test_rename_to_existing_name_is_rejected_but_old_records_replay():
    mapper = Mapper(device="cpu")
    mapper.name_classes({1: "floor", 2: "mat"})
    with pytest.raises(InputError, match=r"'floor' exists already.*merge_classes"):
        mapper.rename_class("mat", "Floor")
    mapper.rename_class("mat", "Mat")
    assert [entry.name for entry in mapper.classes] == ["floor", "Mat"]
    mapper.apply_edit(
        {"kind": "rename", "name": "Mat", "to": "floor", "image_ids": [], "token": "a"}
    )
    assert mapper.classes[2] == mapper.classes[1]
    mapper.apply_edit({"kind": "names", "names": [[2, "rug"]], "image_ids": [], "token": "b"})
    assert mapper.classes[2].name == "rug"


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("remove_label", [[1]], "id must be text"),
        ("answer", [[1], "mat"], "id must be text"),
        ("add_label", [(0, 0, 0), "mat", np.arange(2)], "id must be text"),
        ("add_label", [(10**400, 0, 0), "mat"], "points"),
        ("add_pixel_label", [None, POSE, PIXEL, "mat"], "camera"),
        ("add_pixel_label", [CAMERA, POSE, PIXEL, "mat", [1]], "id must be text"),
        ("requests", ["3"], "count"),
        ("requests", [1.5], "count"),
        ("add_class", [["mat"]], "name must be text"),
        ("add_class", ["mat", (1, (2, 3), 4)], "color"),
        ("name_classes", [["mat"]], "names"),
        ("name_classes", [{"1": "mat"}], "in names"),
        ("name_classes", [{1.5: "mat"}], "in names"),
        ("name_classes", [{0: "wall"}], "0 means unlabelled"),
        ("rename_class", [["mat"], "rug"], "name or id"),
        ("merge_classes", [{}, "rug"], "name or id"),
        ("add_keepout_classes", [3], "names"),
        ("set_keepout_classes", [["mat", ""]], "name is empty"),
        ("compute_keepout_mask", [0], "resolution"),
        ("apply_edit", [None], "edit"),
        ("apply_edit", [{"kind": "label"}], "edit"),
    ],
)
def test_invalid_argument_is_named_in_the_error(method, arguments, message):
    mapper = Mapper(device="cpu")
    with pytest.raises(InputError, match=message):
        getattr(mapper, method)(*arguments)
    assert mapper.edit_serial == 0
