"""`sem-nerf render`, `export`, `copy` and `info`."""

from pathlib import Path

import cv2
import numpy as np
import open3d as o3d
from input_scenes import render_room

from sem_nerf_ros import Mapper


def read_image(path):
    return cv2.imread(path, cv2.IMREAD_UNCHANGED)


def count_ply_points(path, semantic_class):
    labels = o3d.t.io.read_point_cloud(path).point.label.numpy()
    return (labels == semantic_class.id).sum()


def test_render_matches_ground_truth_at_new_poses(run_command, map_path):
    dataset = render_room(48).select_frames(np.array([1, 25]))
    np.savetxt("poses.txt", dataset.poses.reshape(-1, 16))
    run_command(f"render {map_path} -o views --poses poses.txt")
    expected = dataset.read_images(1)
    labels = read_image("views/labels_000001.png")
    depth_m = read_image("views/depth_000001.png") / 1000
    rgb = read_image("views/color_000001.png")[..., ::-1].astype(int)
    assert (labels == expected.labels).mean() > 0.9
    assert np.median(np.abs(depth_m - expected.depth)) < 0.01
    assert np.abs(rgb - expected.color).mean() < 15


def test_render_writes_selected_keyframes_at_requested_width(run_command, map_path):
    run_command(f"render {map_path} -o small --keyframes 0 --width 40")
    assert len(list(Path("small").glob("*.png"))) == 6
    assert read_image("small/overlay_000000.png").shape == (30, 40, 3)


def test_export_and_info_follow_the_class_tree_level(run_command, map_path):
    assert "furniture/chair" in run_command(f"info {map_path}")
    classes = Mapper.load(map_path).classes
    leaf = classes["furniture/chair"]
    parent = classes["furniture"]
    path = "out/room.ply"

    run_command(f"export {map_path} -o {path}")
    assert count_ply_points(path, leaf) > 100 > count_ply_points(path, parent)

    run_command(f"export {map_path} -o {path} --overwrite --level 1 --mesh")
    assert count_ply_points(path, parent) > 100 > count_ply_points(path, leaf)
    assert len(o3d.io.read_triangle_mesh(path).triangles) > 10000


def test_two_exports_of_one_map_share_a_sidecar(run_command, map_path):
    run_command(f"export {map_path} -o a.ply --spacing 0.1")
    run_command(f"export {map_path} -o a.pcd --spacing 0.1")
    assert sorted(path.name for path in Path().iterdir()) == ["a.classes.json", "a.pcd", "a.ply"]


def test_copy_without_images_renders_the_same_labels(run_command, map_path):
    run_command(f"copy {map_path} -o shared.map --no-images")
    original = Mapper.load(map_path)
    copy = Mapper.load("shared.map")
    for keyframe_id in original.keyframes:
        assert copy.keyframe_images(keyframe_id).color is None
    camera = render_room().camera
    pose = render_room().poses[3]
    assert np.array_equal(copy.render(camera, pose).labels, original.render(camera, pose).labels)
