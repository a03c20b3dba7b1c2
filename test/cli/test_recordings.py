"""`map` and `check` on bags as robots record them, and as crashes leave them."""

import shutil
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from input_scenes import render_room, save_dataset

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.bag_messages import create_message
from sem_nerf_ros.datasets.recording import generate_messages, write_messages
from sem_nerf_ros.sensors.messages import COMPRESSED_IMAGE, IMAGE, T_BODY_OPTICAL
from sem_nerf_ros.storage.codec import zstd

FRAME_COUNT = 6
ALL_FRAMES = "Frames: 6, 6 with colour, 6 with depth"


def create_records(new_names=None, **fields):
    """Return the messages of the room. `new_names` replaces the beginnings of topics."""
    room = replace(render_room(first=FRAME_COUNT).select_streams("depth", "color"), **fields)
    records = list(generate_messages(room))
    for old_name, new_name in (new_names or {}).items():
        records = [(topic.replace(old_name, new_name, 1), *rest) for topic, *rest in records]
    return records


def write_split_bag(directory):
    directory.mkdir()
    records = create_records()
    middle_ns = records[len(records) // 2][1]
    for index in (0, 1):
        part = [record for record in records if (record[1] > middle_ns) == index]
        write_messages(Path(f"part{index}"), part, "mcap")
        shutil.move(f"part{index}/part{index}.mcap", directory / f"run_{index}.mcap")
    return directory / "run_1.mcap"


def test_namespaced_tf_and_depth_with_an_unusual_name_are_found(run_command):
    records = create_records({"/tf": "/b/tf", "/color": "/b/front", "/depth": "/b/tof"})
    # Another robot with the same frame names, and a visualisation of the depth.
    other_records = create_records({"/tf": "/a/tf"}, poses=np.tile(np.eye(4), (FRAME_COUNT, 1, 1)))
    records += [record for record in other_records if record[0].startswith("/a/")]
    records += [("/b/depth/image", *rest) for topic, *rest in records if topic == "/b/front/image"]
    write_messages(Path("bag"), sorted(records, key=lambda record: record[1]))
    output = run_command("check bag")
    assert ALL_FRAMES in output
    assert output.endswith(
        "depth_topic:=/b/tof/image color_topic:=/b/front/image tf_topic:=/b/tf\n"
    )


def test_missing_tf_link_fails_both_check_and_map(run_command):
    write_messages(Path("bag"), [entry for entry in create_records() if entry[0] != "/tf_static"])
    cause = "'camera_optical' has no parent, and the frames are camera_link, map"
    assert cause in run_command("check bag", expected_status=1)
    assert cause in run_command("map bag -o out.map", expected_status=2)


def test_depth_outside_the_range_fails_check(run_command, dataset_path):
    command_line = f"check {dataset_path} --set min_depth=7 --set max_depth=8"
    assert "no frame holds anything" in run_command(command_line, expected_status=1)


def test_map_corrects_the_axes_unless_they_are_set(run_command):
    poses = render_room(first=FRAME_COUNT).poses
    write_messages(Path("bag"), create_records(poses=poses @ T_BODY_OPTICAL.T))
    assert "Using camera_axes:=body" in run_command("map bag -o a.map --steps 0")
    np.testing.assert_allclose(Mapper.load("a.map").keyframes[0].pose, poses[0], atol=1e-5)
    output = run_command("map bag -o b.map --steps 0 --set camera_axes=optical")
    assert "the views disagree: the poses have x forward" in output
    assert "Using" not in output


def test_map_skips_a_damaged_image(run_command):
    directory = save_dataset(render_room(first=FRAME_COUNT), Path("room"))
    (directory / "rgb/rgb_0.png").write_bytes(b"")
    output = run_command("map room -o out.map --steps 0")
    assert "rgb_0.png" in output
    assert "frames skipped: 1" in output
    assert "5 frames" in output


def test_split_bag_without_metadata_is_read_up_to_its_damaged_file(run_command):
    last_path = write_split_bag(Path("run"))
    assert ALL_FRAMES in run_command("check run")
    last_path.write_bytes(last_path.read_bytes()[:-100])
    output = run_command("check run", expected_status=1)
    assert "Frames: 3," in output
    assert "mcap recover run/run_1.mcap" in output
    assert "mcap recover" in run_command(f"map {last_path} -o out.map", expected_status=2)


@pytest.mark.parametrize("compress", [zstd.compress, zlib.compress])
def test_zstd_images_are_found_and_decoded(run_command, compress):
    records = create_records()
    write_messages(Path("raw"), records)
    for index, (topic, time_ns, image) in enumerate(records):
        if image.__msgtype__ == IMAGE:
            header = struct.pack(
                "<IIBII", image.height, image.width, 0, image.step, len(image.encoding)
            )
            data = header + image.encoding.encode() + compress(image.data.tobytes())
            fields = image.header, "zstd", np.frombuffer(data, np.uint8)
            records[index] = f"{topic}/zstd", time_ns, create_message(COMPRESSED_IMAGE, *fields)
    write_messages(Path("compressed"), records)
    raw_summary, summary = (
        run_command(f"check {name}").split("\n\n")[1] for name in ("raw", "compressed")
    )
    assert summary == raw_summary
    assert ALL_FRAMES in summary
