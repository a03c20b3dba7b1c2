"""End to end: a bag is played into the node, and its outputs are compared with the ground truth."""

import os
from pathlib import Path

import numpy as np
from node_harness import IMAGE_WIDTH_PX, get_class_names, get_position, wait_for_questions
from scipy.spatial import cKDTree
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.recording import START_TIME_S, write_bag
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.ros.common.clouds import read_fields, read_points
from sem_nerf_ros.ros.tools.process import Process, find_executable, wait_until
from sem_nerf_ros.sensors.images import get_pixels
from sem_nerf_ros.sensors.messages import to_nanoseconds

BAG_RATE_HZ = 10


def load_labelled_dataset():
    if data_directory := os.environ.get("SEM_NERF_DATA"):
        return open_directory(Path(data_directory, "office0")).subsample_frames(4)
    return create_room_dataset(20, IMAGE_WIDTH_PX)


def build_true_surface(dataset):
    """Return a k-d tree of all measured points, and their class ids."""
    points = []
    class_ids = []
    for index, pose in enumerate(dataset.poses):
        images = dataset.read_images(index)
        has_depth = images.depth > 0
        points.append(transform_points(pose, dataset.camera.unproject(images.depth))[has_depth])
        class_ids.append(images.labels[has_depth])
    return cKDTree(np.concatenate(points), balanced_tree=False), np.concatenate(class_ids)


def play_bag(bag_path):
    with Process([find_executable("sem-nerf"), "play", bag_path]) as player:
        assert player.wait(120) == 0, player.log


def check_live_view(client, dataset):
    last_index = len(dataset) - 1
    expected = dataset.read_images(last_index)
    last_stamp_ns = (
        START_TIME_S * NANOSECONDS_PER_SECOND + last_index * NANOSECONDS_PER_SECOND // BAG_RATE_HZ
    )

    def matches_last_frame(image):
        if to_nanoseconds(image.header.stamp) != last_stamp_ns:
            return False
        if image.width != dataset.camera.width:
            return False
        is_correct = get_pixels(image).squeeze() == expected.labels
        return is_correct[expected.labels > 0].mean() > 0.95

    client.set_parameters(view_width=dataset.camera.width)
    assert (
        client.wait_for_message(Image, "~/semantic/labels", matches_last_frame).encoding == "mono16"
    )
    depth = get_pixels(client.wait_for_message(Image, "~/semantic/depth")).squeeze()
    assert np.nanmedian(np.abs(depth - expected.depth)) < 0.01
    camera_info = client.wait_for_message(CameraInfo, "~/semantic/camera_info")
    assert np.allclose(camera_info.k.reshape(3, 3), dataset.camera.matrix)
    color = get_pixels(client.wait_for_message(Image, "~/semantic/color"))
    assert np.abs(color - expected.color.astype(int)).mean() < 20
    client.set_parameters(view_width=320)


def check_cloud(client, dataset, surface_tree, true_class_ids):
    cloud = client.wait_for_message(PointCloud2, "~/cloud")
    distances, nearest = surface_tree.query(read_points(cloud)[0, ::20])
    class_ids = read_fields(cloud)["label"][0, ::20]
    expected = true_class_ids[nearest]
    assert cloud.header.frame_id == "map"
    assert len(class_ids) > 1000
    assert np.median(distances) < 0.015
    assert (class_ids == expected)[expected > 0].mean() > 0.85
    class_names = client.get_class_names()
    last_labels = dataset.read_images(len(dataset) - 1).labels
    for class_id in np.unique(last_labels[last_labels > 0]):
        assert class_names[class_id] == dataset.names[class_id]


def check_questions(client, dataset, surface_tree, true_class_ids):
    array = client.wait_for_message(
        Detection3DArray, "~/label_requests", lambda array: array.detections
    )
    questions = array.detections
    positions = np.array([get_position(question) for question in questions])
    distances, nearest = surface_tree.query(positions)
    assert np.median(distances) < 0.03
    assert len({question.id for question in questions}) == len(questions)
    assert client.wait_for_message(Image, "~/label_requests/image").encoding == "rgb8"

    question_id = questions[0].id
    class_name = dataset.names.get(true_class_ids[nearest[0]], "clutter")
    client.answer_question(question_id, class_name)
    labels = get_class_names(client.wait_for_message(Detection3DArray, "~/labels"))
    assert labels == {question_id: class_name}
    wait_for_questions(client, lambda open_questions: question_id not in open_questions)

    def is_answer_predicted():
        class_id = client.query_points(positions[:1])["label"][0]
        return client.get_class_names().get(class_id) == class_name

    wait_until(is_answer_predicted, "the answer's class at the question's position")


def test_labelled_bag_gives_correct_images_cloud_and_questions(client, tmp_path):
    dataset = load_labelled_dataset()
    write_bag(dataset, tmp_path / "bag", rate=BAG_RATE_HZ)
    surface_tree, true_class_ids = build_true_surface(dataset)
    play_bag(tmp_path / "bag")

    # All of these subscribe after the last frame.
    check_live_view(client, dataset)
    check_cloud(client, dataset, surface_tree, true_class_ids)
    check_questions(client, dataset, surface_tree, true_class_ids)


def test_compressed_bag_works_with_default_parameters(client, room_dataset, tmp_path):
    dataset = room_dataset.subsample_frames(4)
    write_bag(dataset, tmp_path / "bag", compressed=True, storage="mcap", rate=BAG_RATE_HZ)
    expected_frame_count = int(client.receive_diagnostics()["frames"]) + 5
    play_bag(tmp_path / "bag")
    client.wait_for_diagnostics(lambda report: int(report["frames"]) == expected_frame_count)
