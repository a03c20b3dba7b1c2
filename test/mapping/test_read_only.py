"""A read-only map localises and answers, refuses edits by name, and leaves its files unchanged."""

import shutil
from functools import partial

import pytest
from released_maps import CAMERA, MAP_DIRECTORY, POSE, WALL_PIXEL, create_images
from storage_faults import read_directory

from sem_nerf_ros import InputError, Mapper
from sem_nerf_ros.mapping.persistence import MapStore, StoreSettings

EDIT_ARGUMENTS = {
    "add_label": ((0, 0, 1), "wall"),
    "add_pixel_label": (CAMERA, POSE, WALL_PIXEL, "wall"),
    "remove_label": ("journalled",),
    "revise_label": ("journalled", "door"),
    "unskip_request": ("request",),
    "answer": ("request", "wall"),
    "add_class": ("door",),
    "name_classes": ({1: "door"},),
    "recolor_class": ("wall", (1, 2, 3)),
    "rename_class": ("wall", "door"),
    "merge_classes": ("wall", "door"),
    "import_classes": (b"",),
    "load_classes": ("site.classes",),
    "add_keepout_classes": (["wall"],),
    "set_keepout_classes": (["wall"],),
    "remove_keepout_class": ("wall",),
    "correct_poses": ([1.0], [POSE]),
    "apply_edit": ({},),
}


@pytest.fixture
def map_path(tmp_path):
    """A format 1 map with a journal, which a writable store would rewrite at once."""
    for name in ("format_1.map", "format_1.map.journal"):
        shutil.copy(MAP_DIRECTORY / name, tmp_path)
    return tmp_path / "format_1.map"


def open_store(path, **settings):
    return MapStore(StoreSettings(map_path=str(path), **settings), Mapper, "cpu")


def test_edits_are_refused_by_name(map_path):
    mapper = Mapper.load(map_path, "cpu", read_only=True)
    revision = mapper.revision
    for name, arguments in (EDIT_ARGUMENTS | {"save": (map_path,)}).items():
        with pytest.raises(InputError, match=f"^{name} is refused.*read_only"):
            getattr(mapper, name)(*arguments)
    assert mapper.revision == revision
    assert "journalled" in mapper.labels


def test_stores_share_a_file_and_write_nothing(map_path):
    expected_files = read_directory(map_path.parent)
    stores = [open_store(map_path, read_only=True) for _ in range(2)]
    for store in stores:
        mapper = store.mapper
        keyframe_ids = list(mapper.keyframes)
        added = mapper.add_frame(CAMERA, POSE, 9.0, **create_images())
        mapper.train(steps=1)
        assert added.pose == pytest.approx(POSE, abs=0.02)
        assert list(mapper.keyframes) == keyframe_ids
        assert mapper.render(CAMERA, added.pose).labels.any()
        for request_write in (store.save, store.reset, partial(store.load, "other.map")):
            with pytest.raises(InputError, match="read_only"):
                request_write()
        store.request_autosave()
        store.autosave_if_due()
        assert not store.get_status().unsaved
    for store in stores:
        store.close()
    assert read_directory(map_path.parent) == expected_files


def test_a_read_only_store_opens_a_map_that_another_store_writes(map_path):
    writer = open_store(map_path)
    open_store(map_path, read_only=True).close()
    writer.close()


def test_read_only_needs_a_stored_map(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_store(tmp_path / "missing.map", read_only=True)
    with pytest.raises(InputError, match="new_map"):
        StoreSettings(read_only=True, new_map=True)
    assert not read_directory(tmp_path)
