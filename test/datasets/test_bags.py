import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import yaml
from input_scenes import render_room
from rosbags.convert import convert
from simulated_robot import create_odometry

from sem_nerf_ros.cli.inputs import discover_bag_settings
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.bags import Bag
from sem_nerf_ros.datasets.recording import (
    START_TIME_S,
    generate_messages,
    write_bag,
    write_messages,
)
from sem_nerf_ros.datasets.replay import BagReplay
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.settings import SensorSettings


def replay_bag(path):
    with Bag(path) as bag:
        replay = BagReplay(
            SensorSettings.from_dict(discover_bag_settings(bag, {}).settings), bag.topics
        )
        return list(replay.read_frames(bag)), replay.pipeline.create_report().drop_counts


def assert_bag_matches_room(path, color_tolerance=0):
    (frames, drops) = replay_bag(path)
    expected = render_room()
    assert len(frames) == len(expected)
    assert not drops
    for index, frame in enumerate(frames):
        images = expected.read_images(index)
        assert frame.camera == expected.camera
        assert frame.stamp == pytest.approx(START_TIME_S + index / 10, abs=1e-6)
        np.testing.assert_allclose(frame.pose, expected.poses[index], atol=1e-9)
        np.testing.assert_allclose(frame.images.depth, images.depth, atol=6e-4)
        np.testing.assert_array_equal(frame.images.labels, images.labels)
        assert np.abs(frame.images.color.astype(int) - images.color).mean() <= color_tolerance


@pytest.mark.parametrize(("storage", "compressed"), [("sqlite3", False), ("mcap", True)])
def test_written_bag_round_trips_every_frame(tmp_path, storage, compressed):
    write_bag(render_room(), tmp_path / "bag", storage=storage, compressed=compressed)
    for path in (tmp_path / "bag", next((tmp_path / "bag").glob("bag*.*"))):
        assert_bag_matches_room(path, color_tolerance=5 if compressed else 0)
        with Bag(path) as bag:
            assert bag.latched_topics == {"/tf_static", "/labels/info"}


def test_ros1_bag_is_read_like_ros2_bag(tmp_path):
    write_bag(render_room(), tmp_path / "new")
    convert(
        [tmp_path / "new"],
        tmp_path / "old.bag",
        dst_storage="sqlite3",
        dst_version=8,
        compress=None,
        compress_mode="file",
        default_typestore=None,
        typestore=None,
        exclude_topics=(),
        include_topics=(),
        exclude_msgtypes=(),
        include_msgtypes=(),
    )
    assert_bag_matches_room(tmp_path / "old.bag")
    with Bag(tmp_path / "old.bag") as ros1_bag, Bag(tmp_path / "new") as ros2_bag:
        assert sorted(ros1_bag.read_raw_messages()) == sorted(ros2_bag.read_raw_messages())


def test_humble_bag_without_definitions_is_read(tmp_path):
    write_bag(render_room(), tmp_path / "bag")
    with closing(sqlite3.connect(next((tmp_path / "bag").glob("*.db3")))) as database:
        database.executescript(
            "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;"
        )
    metadata = yaml.safe_load((tmp_path / "bag/metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["version"] = 5
    for topic in metadata["rosbag2_bagfile_information"]["topics_with_message_count"]:
        del topic["topic_metadata"]["type_description_hash"]
    (tmp_path / "bag/metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert_bag_matches_room(tmp_path / "bag")


def test_labels_can_be_sparse_or_absent(tmp_path):
    write_bag(render_room(), tmp_path / "sparse", labels="sparse")
    labels_by_index = {
        index: frame.images.labels
        for index, frame in enumerate(replay_bag(tmp_path / "sparse")[0])
        if frame.images.labels is not None
    }
    assert list(labels_by_index) == [0, 10, 20]
    for index, sparse_labels in labels_by_index.items():
        expected = render_room().read_images(index).labels
        assert (sparse_labels > 0).mean() < 0.05
        assert (sparse_labels == expected)[sparse_labels > 0].all()
        assert set(expected.flat) <= set(sparse_labels.flat)
    write_bag(render_room(), tmp_path / "none", labels="none", rate=30)
    with Bag(tmp_path / "none") as bag:
        assert not [topic for topic in bag.topics if "labels" in topic]
        assert bag.duration_s == pytest.approx(23 / 30, abs=1e-3)


def test_write_never_overwrites_and_failure_leaves_no_files(tmp_path):
    def raise_input_error(frame):
        raise InputError("unreadable")

    with pytest.raises(InputError, match="already exists"):
        write_bag(render_room(), tmp_path)
    with pytest.raises(InputError, match="unreadable"):
        write_bag(replace(render_room(), readers={"depth": raise_input_error}), tmp_path / "bag")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_truncated_bag_is_rejected(tmp_path, storage):
    write_bag(render_room(), tmp_path / "bag", storage=storage)
    file = next((tmp_path / "bag").glob("bag*.*"))
    file.write_bytes(file.read_bytes()[:200_000])
    with pytest.raises(InputError, match="cannot read the bag"):
        replay_bag(tmp_path / "bag")


def test_custom_topics_are_discovered_despite_late_static_messages(tmp_path):
    names = {
        "/color/image": "/cam/rgb/image_raw",
        "/depth/image": "/cam/depth/image_raw",
        "/labels/image": "/net/segmentation",
    }
    records = []
    for topic, time_ns, message in generate_messages(render_room()):
        if topic == "/tf":
            (link,) = message.transforms
            odometry = create_odometry(
                0, messages.to_pose_matrix(link.transform), child="camera_link"
            )
            odometry.header.stamp = link.header.stamp
            records.append(("/wheels/odom", time_ns, odometry))
        elif topic in names:
            records.append((names[topic], time_ns, message))
        elif topic in ("/tf_static", "/color/camera_info") and time_ns == START_TIME_S * 10**9:
            records.append((topic.replace("/color", "/cam/rgb"), time_ns + 20 * 10**9, message))
    write_messages(tmp_path / "bag", iter(records))
    with Bag(tmp_path / "bag") as bag:
        assert discover_bag_settings(bag, {}).settings == {
            "color_topic": "/cam/rgb/image_raw",
            "depth_topic": "/cam/depth/image_raw",
            "labels_topic": "/net/segmentation",
            "depth_info_topic": "/cam/rgb/camera_info",
            "pose_source": "odom",
            "odom_topic": "/wheels/odom",
            "map_frame": "odom",
        }
    assert_bag_matches_room(tmp_path / "bag")
