"""Keep-out and speed zones through the Python API."""

import json

import numpy as np
import pytest
from box_maps import OBJECT_POINTS, TRAIN, copy_map, create_x_translation

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN


def get_cell(mask, point):
    position = transform_points(invert_pose(mask.T_map_level), np.array(point, float))[:2]
    column, row = np.floor((position - mask.origin) / mask.resolution).astype(int)
    return mask.cells[row, column]


def get_cells(mapper, *object_names):
    mask = mapper.compute_keepout_mask(margin=0)
    return [get_cell(mask, OBJECT_POINTS[name]) for name in object_names]


@pytest.fixture
def named_map(taught):
    taught.name_classes(dict(enumerate(OBJECT_POINTS, start=1)))
    return taught


EDITS = {
    "rename": lambda mapper: mapper.rename_class("step", "stair"),
    "nest": lambda mapper: mapper.rename_class("step", "hazard/stair"),
    "merge": lambda mapper: mapper.merge_classes("step", "crate"),
    "merge into it": lambda mapper: mapper.merge_classes("crate", "step"),
    "segmenter's rename": lambda mapper: mapper.name_classes({5: "stair"}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_zone_survives_class_edits_in_snapshot_and_journal(named_map, edit):
    replayed = copy_map(named_map)
    journal = []
    named_map.on_edit = journal.append
    named_map.add_keepout_classes(["step"])
    EDITS[edit](named_map)
    for record in json.loads(json.dumps(journal)):
        replayed.apply_edit(record)
    for mapper in (named_map, replayed, copy_map(named_map)):
        serial = mapper.edit_serial
        mapper.add_keepout_classes(["Step"])
        assert mapper.edit_serial == serial
        assert mapper.keepout_classes == (mapper.classes[5].name,)
        assert get_cells(mapper, "step", "floor") == [OCCUPIED, FREE]


def test_zone_keeps_former_children_and_gains_new_ones(named_map):
    named_map.rename_class("step", "hazard/step")
    named_map.add_keepout_classes(["hazard"])
    named_map.rename_class("hazard/step", "step")
    named_map.rename_class("hazard", "danger")
    named_map.rename_class("crate", "danger/crate")
    assert set(named_map.keepout_classes) == {"danger", "step"}
    named_map.remove_keepout_class("step")
    assert get_cells(named_map, "step", "crate") == [UNKNOWN, OCCUPIED]


def test_setting_current_names_keeps_the_old_name_bound(named_map):
    named_map.set_keepout_classes(["step", "crate"])
    named_map.rename_class("step", "stair")
    named_map.set_keepout_classes(["stair"])
    named_map.add_keepout_classes(["step"])
    assert named_map.keepout_classes == ("stair",)
    named_map.remove_keepout_class("step")
    assert named_map.keepout_classes == ()
    assert OCCUPIED not in named_map.compute_keepout_mask().cells
    with pytest.raises(InputError, match="'step' is not in keepout_classes"):
        named_map.remove_keepout_class("step")


def test_no_cell_is_free_until_every_name_has_a_class(named_map, tmp_path):
    named_map.add_keepout_classes(["crate", "cable"])
    named_map.save(tmp_path / "room.map")
    mapper = Mapper.load(tmp_path / "room.map", "cpu")
    assert mapper.unresolved_keepout_classes == ("cable",)
    assert set(mapper.compute_keepout_mask().cells.flat) == {OCCUPIED, UNKNOWN}
    mapper.add_label(OBJECT_POINTS["step"], "hazard/cable")
    assert mapper.unresolved_keepout_classes == ()
    assert get_cells(mapper, "crate", "step", "floor") == [OCCUPIED, OCCUPIED, FREE]


def test_ground_of_uncertain_class_is_unknown(blank):
    blank.add_label(OBJECT_POINTS["crate"], "crate")
    blank.add_keepout_classes(["crate"])
    assert get_cells(blank, "crate", "floor") == [OCCUPIED, UNKNOWN]
    blank.add_label(OBJECT_POINTS["floor"], "floor")
    assert get_cells(blank, "crate", "floor") == [OCCUPIED, FREE]


def test_mask_is_rejected_during_a_rebuild(named_map):
    named_map.correct_poses(TRAIN.stamps, create_x_translation(0.3) @ TRAIN.poses)
    with pytest.raises(InputError, match="being rebuilt"):
        named_map.compute_keepout_mask()


@pytest.mark.parametrize("edit", EDITS)
def test_speed_limit_survives_class_edits_in_snapshot_and_journal(named_map, edit):
    replayed = copy_map(named_map)
    journal = []
    named_map.on_edit = journal.append
    named_map.set_speed_limit("step", 0.2)
    EDITS[edit](named_map)
    for record in json.loads(json.dumps(journal)):
        replayed.apply_edit(record)
    for mapper in (replayed, copy_map(named_map)):
        serial = mapper.edit_serial
        mapper.set_speed_limits({"Step": 0.2})
        assert mapper.edit_serial == serial
        assert mapper.speed_limits == {mapper.classes[5].name: 0.2}
        mask = mapper.compute_speed_mask(margin=0)
        assert [get_cell(mask, OBJECT_POINTS[name]) for name in ("step", "floor")] == [10, 0]


def test_speed_and_keepout_zones_of_one_class_are_independent(named_map):
    named_map.set_speed_limits({"step": 0.2, "crate": 0.5, "cable": 1})
    named_map.set_keepout_classes(["step"])
    named_map.set_speed_limit("crate", None)
    assert named_map.keepout_classes == ("step",)
    named_map.remove_keepout_class("step")
    assert named_map.speed_limits == {"step": 0.2, "cable": 1}
    assert named_map.unresolved_speed_classes == ("cable",)
    named_map.set_speed_limits({"crate": 0.4})
    assert named_map.speed_limits == {"crate": 0.4}


@pytest.mark.parametrize("limit", [0, -1, 2.5, float("nan"), "slow"])
def test_invalid_speed_limit_changes_nothing(named_map, limit):
    named_map.set_speed_limit("step", 0.2)
    with pytest.raises(InputError, match="the speed limit of 'pillar'"):
        named_map.set_speed_limits({"crate": 0.5, "pillar": limit})
    assert named_map.speed_limits == {"step": 0.2}
