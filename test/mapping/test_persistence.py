"""`MapStore` with a real mapper: resuming, autosave, and the durability of labels."""

import shutil

import numpy as np
import pytest
from storage_faults import limit_file_size, read_directory

from sem_nerf_ros import Camera, InputError, Mapper
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.mapping.persistence import MapStore, StoreSettings
from sem_nerf_ros.ros.tools.process import wait_until

CAMERA = Camera(64, 48, 80.0, 80.0, 31.5, 23.5)
LEFT_POINT = np.array([-0.2, 0, 1])
RIGHT_POINT = np.array([0.2, 0, 1])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "maps" / "office.map"


def add_wall_frame(mapper):
    color = np.full((*CAMERA.shape, 3), 200, np.uint8)
    color[:, 32:] = (30, 60, 90)
    mapper.add_frame(CAMERA, np.eye(4), 0.0, depth=np.ones(CAMERA.shape, np.float32), color=color)
    mapper.train(seconds=0)


def open_store(path, autosave_interval=0.0):
    return MapStore(StoreSettings(str(path), autosave_interval), Mapper)


def create_labelled_store(path):
    store = open_store(path)
    add_wall_frame(store.mapper)
    store.mapper.add_label(LEFT_POINT, "wall", "first")
    return store


def query_class_names(mapper, *points):
    class_ids = mapper.query(np.array(points)).labels.tolist()
    return [mapper.classes[class_id].name if class_id else None for class_id in class_ids]


def load_label_ids(path):
    return list(Mapper.load(path).labels)


def copy_crash_state(path):
    """Copy the files that a crash at this moment would leave, and return the copy's path."""
    directory = shutil.copytree(path.parent, path.parent.with_name("crashed"), dirs_exist_ok=True)
    return directory / path.name


def test_restart_resumes_map_from_one_file(path):
    store = create_labelled_store(path)
    expected_labels = store.mapper.render(CAMERA, np.eye(4)).labels
    assert expected_labels.any()
    store.close()
    assert list(read_directory(path.parent)) == ["office.map"]

    store = open_store(path)
    assert store.startup_message == f"Resumed {path} with 1 keyframes and 1 labels."
    assert np.array_equal(store.mapper.render(CAMERA, np.eye(4)).labels, expected_labels)
    store.close()


def test_every_kind_of_unsaved_edit_survives_crash(path):
    store = create_labelled_store(path)
    mapper = store.mapper
    store.save().result()
    skipped_id = mapper.requests(1)[0].id
    mapper.answer(skipped_id, None)
    mapper.add_pixel_label(CAMERA, np.eye(4), np.array([(48, 20), (48, 28)]), "poster", "stroke")
    mapper.add_label(LEFT_POINT + (0, 0.1, 0), "stain", "mistake")
    mapper.remove_label("mistake")
    mapper.add_class("picture")
    mapper.merge_classes("poster", "picture")
    mapper.rename_class("picture", "art/print")
    mapper.recolor_class("art/print", (1, 2, 3))

    crashed_path = copy_crash_state(path)
    resumed = open_store(crashed_path)
    assert list(resumed.mapper.labels) == ["first", "stroke"]
    assert skipped_id in resumed.mapper.skipped
    assert list(resumed.mapper.classes) == list(mapper.classes)
    assert query_class_names(resumed.mapper, LEFT_POINT, RIGHT_POINT) == ["wall", "art/print"]
    resumed.close()
    assert list(read_directory(crashed_path.parent)) == ["office.map"]
    assert load_label_ids(crashed_path) == ["first", "stroke"]
    store.close()


def test_label_on_unsaved_surface_survives_crash(path):
    store = create_labelled_store(path)
    resumed = open_store(copy_crash_state(path))
    assert list(resumed.mapper.labels) == ["first"]
    assert not resumed.mapper.keyframes
    resumed.close()

    mapper = Mapper.load(resumed.path)
    add_wall_frame(mapper)
    assert query_class_names(mapper, LEFT_POINT) == ["wall"]
    store.close()


def test_autosave_writes_changed_map_once(path):
    store = open_store(path, autosave_interval=0.01)
    add_wall_frame(store.mapper)
    assert store.get_status().unsaved

    def poll_autosave():
        store.autosave_if_due()
        status = store.get_status()
        return not (status.unsaved or status.saving)

    wait_until(poll_autosave, "an autosave")
    assert len(Mapper.load(path).keyframes) == 1
    saved_stat = path.stat()
    store.autosave_if_due()
    store.close()
    assert path.stat().st_ino == saved_stat.st_ino
    assert path.stat().st_mtime_ns == saved_stat.st_mtime_ns


def test_reset_and_load_keep_replaced_map(path):
    store = create_labelled_store(path)
    first_path = store.reset().split("kept as ")[1]
    assert not store.mapper.labels
    assert not load_label_ids(path)
    add_wall_frame(store.mapper)
    store.mapper.add_label(RIGHT_POINT, "poster", "second")

    second_path = store.load(first_path).split("kept as ")[1]
    store.mapper.add_label(RIGHT_POINT, "door", "third")
    assert load_label_ids(first_path) == ["first"]
    assert load_label_ids(second_path) == ["second"]
    assert load_label_ids(path) == ["first", "third"]
    store.close()


def test_damaged_file_is_rejected_and_unchanged(path):
    store = create_labelled_store(path)
    store.save().result()
    truncated_path = path.with_name("truncated.map")
    truncated_path.write_bytes(path.read_bytes()[:-100])
    expected_files = read_directory(path.parent)
    for open_map in (open_store, store.load):
        with pytest.raises(InputError, match="truncated.map is damaged"):
            open_map(truncated_path)
    assert read_directory(path.parent) == expected_files
    assert list(store.mapper.labels) == ["first"]
    store.close()


def test_second_writer_is_rejected(path):
    store = create_labelled_store(path)
    with pytest.raises(InputError, match="office.map is in use by another mapper"):
        open_store(path)
    with pytest.raises(InputError, match="office.map is in use by another mapper"):
        Mapper().save(path, overwrite=True)
    store.close()
    with pytest.raises(InputError, match="already holds another map"):
        Mapper().save(path)
    assert load_label_ids(path) == ["first"]


def test_full_disk_is_reported_and_recoverable(path):
    store = create_labelled_store(path)
    with limit_file_size(100):
        with pytest.raises(InputError, match="cannot store the edit"):
            store.mapper.add_label(RIGHT_POINT, "poster", "second")
        with pytest.raises(InputError, match="cannot save"):
            store.save().result()
        with pytest.raises(InputError, match="cannot save"):
            store.reset()
    assert "cannot save" in store.get_status().error
    assert list(store.mapper.labels) == load_label_ids(path) == ["first"]
    assert "poster" not in store.mapper.classes

    store.mapper.add_label(RIGHT_POINT, "poster", "second")
    store.save().result()
    assert store.get_status().error is None
    assert query_class_names(Mapper.load(path), LEFT_POINT, RIGHT_POINT) == ["wall", "poster"]
    store.close()


def test_save_and_load_give_identical_labels_on_office0(data, path):
    dataset = open_directory(data / "office0").subsample_frames(10)
    mapper = Mapper()
    for index, (pose, stamp) in enumerate(zip(dataset.poses, dataset.stamps)):
        mapper.add_frame(dataset.camera, pose, stamp, **vars(dataset.read_images(index)))
    mapper.train(steps=10)
    for index, request in enumerate(mapper.requests(3)):
        mapper.answer(request.id, f"object {index}")
    expected_request_ids = {request.id for request in mapper.requests(3)}
    mapper.save(path)
    loaded = Mapper.load(path)
    for pose in dataset.poses:
        expected_labels = mapper.render(dataset.camera, pose).labels
        assert np.array_equal(loaded.render(dataset.camera, pose).labels, expected_labels)
    assert {request.id for request in loaded.requests(3)} == expected_request_ids
