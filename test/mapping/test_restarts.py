"""What a start-up does with a stored map: the default path, `new_map`, backups and recovery."""

import os
import shutil
import stat
from types import SimpleNamespace

import numpy as np
import pytest
from released_maps import CAMERA, CONFIG, MAP_DIRECTORY, POSE, WALL_PIXEL, create_images
from storage_faults import read_directory

from sem_nerf_ros import InputError, Mapper
from sem_nerf_ros.mapping import persistence
from sem_nerf_ros.mapping.persistence import MapStore, StoreSettings
from sem_nerf_ros.storage.archive import read_version
from sem_nerf_ros.storage.backups import list_backups
from sem_nerf_ros.storage.files import open_atomic
from sem_nerf_ros.storage.journal import get_journal_path
from sem_nerf_ros.storage.locations import get_default_map_path
from sem_nerf_ros.storage.migrations import VERSION

FORMAT_1_PATH = MAP_DIRECTORY / "format_1.map"


@pytest.fixture(autouse=True)
def map_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    return tmp_path / "sem_nerf_ros"


def open_store(node_name="/semantic_mapper", **settings):
    settings = StoreSettings(autosave_interval=0.0, **settings)
    return MapStore(settings, lambda: Mapper(CONFIG, device="cpu"), "cpu", node_name)


def add_label(mapper, label_id):
    if not mapper.keyframes:
        mapper.add_frame(CAMERA, POSE, 1.0, **create_images())
        mapper.train(seconds=0)
    mapper.add_pixel_label(CAMERA, POSE, WALL_PIXEL, "wall", label_id)


def run_and_label(label_id, **settings):
    store = open_store(**settings)
    add_label(store.mapper, label_id)
    store.close()
    return store


def install_crashed_map():
    """Put a format 1 map at the default path, with the label `journalled` in its journal only."""
    path = get_default_map_path("/semantic_mapper")
    path.parent.mkdir()
    shutil.copy(FORMAT_1_PATH, path)
    shutil.copy(get_journal_path(FORMAT_1_PATH), get_journal_path(path))
    return path


def load_label_ids(path):
    return list(Mapper.load(path, "cpu").labels)


def test_each_node_resumes_its_own_default_map(map_directory):
    open_store().close()
    assert not read_directory(map_directory)  # a run without frames or edits writes no file
    run_and_label("first")
    other = run_and_label("other", node_name="/robot1/semantic_mapper")
    assert other.path == map_directory / "robot1-semantic_mapper.map"
    assert list(other.mapper.labels) == ["other"]
    assert list(run_and_label("second").mapper.labels) == ["first", "second"]


def test_node_names_give_distinct_and_safe_file_names(map_directory):
    long_name = "/" + "a" * 400
    names = ["/a/b", "/a_b", "/a-b", "/a/_b", "/a_/b", "/../a", "/", long_name, long_name + "a"]
    paths = {get_default_map_path(name) for name in names}
    assert len(paths) == len(names)
    assert all(path.parent == map_directory and len(path.name) < 150 for path in paths)


def test_timestamped_map_is_reported_and_unchanged(map_directory):
    map_directory.mkdir()
    earlier = shutil.copy(FORMAT_1_PATH, map_directory / "2027-01-04_120000_3fa9.map")
    store = run_and_label("first")
    assert f"map_path:={earlier}" in store.startup_message
    assert list(store.mapper.labels) == ["first"]
    assert earlier.read_bytes() == FORMAT_1_PATH.read_bytes()


def test_new_map_keeps_previous_maps_with_journals_and_warns(map_directory):
    install_crashed_map()
    warnings = [run_and_label(label_id, new_map=True).warnings[0] for label_id in "ab"]
    assert all("remove it to resume" in warning for warning in warnings)
    kept_label_ids = [load_label_ids(warning.split("kept as ")[1]) for warning in warnings]
    assert kept_label_ids == [["stroke", "click", "journalled"], ["a"]]
    for _ in range(3):  # runs that map nothing add no file
        open_store(new_map=True).close()
    assert len(read_directory(map_directory)) == 4  # three maps and one journal


def test_new_map_replaces_damaged_map_and_keeps_it():
    path = install_crashed_map()
    path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="damaged"):
        open_store()
    assert not list_backups(path)
    store = run_and_label("first", new_map=True)
    assert load_label_ids(path) == ["first"]
    assert read_directory(path.parent)[store.warnings[0].rpartition("/")[2]] == b"damaged"


def test_backup_equals_map_and_journal_at_startup():
    path = install_crashed_map()
    store = run_and_label("later")
    assert store.backup_path.read_bytes() == FORMAT_1_PATH.read_bytes()
    assert load_label_ids(store.backup_path) == ["stroke", "click", "journalled"]
    assert load_label_ids(path) == ["stroke", "click", "journalled", "later"]


def test_format_1_map_is_saved_in_current_format(tmp_path):
    path = shutil.copy(FORMAT_1_PATH, tmp_path / "old.map")
    store = open_store(map_path=str(path))
    store.close()
    assert (read_version(path), read_version(store.backup_path)) == (VERSION, 1)


def test_backups_are_bounded_and_restart_loop_keeps_checkpoints():
    for label_id in "abcdef":
        path = run_and_label(label_id).path
    bytes_before_loop = path.read_bytes()
    for _ in range(8):
        store = open_store()
        store.mapper.train(steps=1)
        store.close()
    backups = list_backups(path)
    kinds = [backup.stem.rpartition("_")[2] for backup in backups]
    assert kinds == ["checkpoint"] * 3 + ["restart"] * 2
    assert backups[2].read_bytes() == bytes_before_loop
    assert backups[-1] == store.backup_path


def test_unchanged_map_is_backed_up_once():
    path = run_and_label("first").path
    for _ in range(3):
        open_store().close()
    assert len(list_backups(path)) == 1


def test_long_run_with_clean_shutdown_creates_checkpoint(monkeypatch):
    path = run_and_label("first").path
    monkeypatch.setattr(persistence, "MIN_CONFIRMED_RUN_S", 0.0)
    for _ in range(2):
        store = open_store()
        store.mapper.train(steps=1)
        store.close()
    assert len(list_backups(path, "checkpoint")) == 2


def test_map_resumes_with_warning_if_backup_does_not_fit(monkeypatch):
    run_and_label("first")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    store = open_store()
    assert list(store.mapper.labels) == ["first"]
    assert store.backup_path is None
    assert "cannot back up" in store.warnings[0]
    store.close()


def test_damaged_journal_is_recovered_reported_and_preserved():
    path = install_crashed_map()
    lines = get_journal_path(path).read_bytes().splitlines(keepends=True)
    damaged = b"".join([*lines[:6], lines[7]])  # without the label `journalled`
    get_journal_path(path).write_bytes(damaged)
    store = open_store()
    assert "edit 7 is lost" in store.mapper.journal_damage
    assert store.mapper.journal_damage in store.mapper.status().warnings
    assert store.mapper.classes["poster"].color == (1, 2, 3)
    add_label(store.mapper, "later")
    assert load_label_ids(path) == ["stroke", "click", "later"]  # as after another crash
    store.close()
    mapper = Mapper.load(path, "cpu")
    assert list(mapper.labels) == ["stroke", "click", "later"]
    assert not mapper.journal_damage
    assert read_directory(path.parent)[store.warnings[0].rpartition("/")[2]] == damaged


def test_every_file_is_private(map_directory):
    previous_umask = os.umask(0)
    try:
        path = run_and_label("first").path
        path.chmod(0o644)
        store = open_store()
        store.reset()
        add_label(store.mapper, "second")
        with open_atomic(map_directory / "other.map", private=True):
            files = [file for file in map_directory.rglob("*") if file.is_file()]
            assert {".map", ".journal", ".lock", ".partial"} <= {file.suffix for file in files}
            assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
        path.chmod(0o640)  # access for a group is deliberate
        store.close()
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize("is_format_1", [False, True])
def test_older_or_diverged_copy_does_not_replace_newer_map(is_format_1):
    path = install_crashed_map() if is_format_1 else run_and_label("first").path
    older, diverged, newer = (Mapper.load(path, "cpu") for _ in range(3))
    diverged.train(steps=3)
    rear_pose = POSE @ np.diag([-1.0, 1, -1, 1])
    newer.set_pose_hint(rear_pose)  # it sees only unmapped space
    assert newer.add_frame(CAMERA, rear_pose, 20.0, **create_images()).is_keyframe
    newer.save(path)
    expected_bytes = path.read_bytes()
    for stale in (older, diverged):
        with pytest.raises(InputError, match="frames or training that this copy of the map lacks"):
            stale.save(path)
    assert path.read_bytes() == expected_bytes

    newer.train(steps=1)
    newer.save(path.with_name("other.map"))
    Mapper.load(path.with_name("other.map"), "cpu").save(path)  # a descendant through another file
    older.save(path, overwrite=True)
    assert len(Mapper.load(path, "cpu").keyframes) == 1


def test_copy_without_images_has_no_color_and_does_not_replace_original(tmp_path):
    store = run_and_label("first")
    store.mapper.save(tmp_path / "copy.map", images=False)
    copy = Mapper.load(tmp_path / "copy.map", "cpu")
    pixel_bytes = np.asarray(copy.snapshot().arrays["pixels.0"]).view(np.uint8).reshape(-1, 8)
    assert not pixel_bytes[:, 4:7].any()
    assert copy.keyframe_images(0).color is None
    view = copy.render(CAMERA, POSE)
    assert len(np.unique(view.color[view.depth > 0], axis=0)) == 1
    np.testing.assert_allclose(copy.keyframe_images(0).depth, create_images()["depth"], atol=1e-3)
    assert list(copy.labels) == ["first"]
    assert copy.train(steps=2) == 2
    assert store.mapper.keyframe_images(0).color is not None
    with pytest.raises(InputError, match="another map"):
        store.mapper.save(store.path, images=False)
