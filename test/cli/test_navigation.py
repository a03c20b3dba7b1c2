import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.directories import open_directory


def load_grid(yaml_path):
    """Return the cells and the description, by the rules of Nav2's map_server."""
    description = yaml.safe_load(Path(yaml_path).read_text())
    pixels = cv2.imread(description["image"], cv2.IMREAD_UNCHANGED)[::-1].astype(int)
    assert description["negate"] == 0
    if description["mode"] == "raw":
        return np.where(pixels <= 100, pixels, -1), description
    darkness = 1 - pixels / 255
    conditions = [
        darkness >= description["occupied_thresh"],
        darkness <= description["free_thresh"],
    ]
    return np.select(conditions, [100, 0], -1), description


@pytest.fixture
def own_map(map_path, run_command):
    return shutil.copy(map_path, "room.map")


def test_zones_are_stored_and_grids_read_back(own_map, run_command):
    assert "cable" in run_command("zones room.map --keep-out mat --speed sofa 0.3 --speed cable 1")
    zones = json.loads(run_command("zones room.map --remove cable --json"))
    assert zones == {"keepout_classes": ["mat"], "speed_limits": {"furniture/sofa": 0.3}}
    mapper = Mapper.load(own_map, "cpu")
    masks = {
        "obstacles": mapper.compute_occupancy_grid(0.1),
        "keepout": mapper.compute_keepout_mask(0.1),
        "speed": mapper.compute_speed_mask(0.1),
    }
    for kind, mask in masks.items():
        run_command(f"grid room.map -o {kind}.yaml --kind {kind} --resolution 0.1")
        cells, description = load_grid(f"{kind}.yaml")
        assert set(cells.flat) == ({0, 15} if kind == "speed" else {-1, 0, 100})
        np.testing.assert_array_equal(cells, mask.cells)
        assert description["origin"] == pytest.approx([*mask.origin, 0])
        assert description["resolution"] == 0.1


def test_objects_rooms_and_goals_agree(own_map, run_command):
    (room,) = json.loads(run_command("rooms room.map --rename 1 'the den' --json"))
    (sofa,) = json.loads(run_command("objects room.map --class sofa --json"))
    assert sofa["id"] in room["object_ids"]
    assert f"object {sofa['id']} " in run_command("goal room.map 'the sofa in the den'")
    run_command("scene-graph room.map -o graph.json")
    graph = json.loads(Path("graph.json").read_text())
    assert graph["rooms"][0]["name"] == "the den"
    assert sofa in graph["objects"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("grid room.map -o used.yaml", "used.pgm already exists"),
        ("grid room.map -o grid.png", "must end in .yaml"),
        ("scene-graph room.map -o room.map --overwrite", "the map itself"),
        ("training-set room.map -o .", "already exists"),
        ("zones room.map --speed mat fast", "a number in m/s"),
    ],
)
def test_bad_arguments_are_rejected(own_map, run_command, command_line, message):
    Path("used.pgm").touch()
    assert message in run_command(command_line, expected_status=2)


def test_training_set_matches_the_true_labels(map_path, dataset_path, run_command):
    run_command(f"training-set {map_path} -o set --recording {dataset_path}")
    dataset = open_directory(dataset_path)
    coco = COCO("set/annotations.json")
    yolo_names = yaml.safe_load(Path("set/data.yaml").read_text())["names"]
    class_ids = {name: class_id for class_id, name in dataset.names.items()}
    assert len(coco.imgs) == len(dataset)
    assert "wall" not in yolo_names.values()
    correct_count = mask_count = overlap_count = union_count = 0
    for image_id, image in coco.imgs.items():
        true_labels = dataset.read_images(image_id - 1).labels
        lines = Path("set/labels", image["file_name"]).with_suffix(".txt").read_text().splitlines()
        for annotation, line in zip(coco.imgToAnns[image_id], lines, strict=True):
            mask = coco.annToMask(annotation)
            name = coco.cats[annotation["category_id"]]["name"]
            assert annotation["bbox"] == list(cv2.boundingRect(np.ascontiguousarray(mask)))
            correct_count += (true_labels[mask > 0] == class_ids[name]).sum()
            mask_count += annotation["area"]

            class_index, *coordinates = line.split()
            assert yolo_names[int(class_index)] == name
            polygon = np.array(coordinates, float).reshape(-1, 2) * mask.shape[::-1]
            filled = cv2.fillPoly(np.zeros(mask.shape, np.uint8), [polygon.astype(np.int32)], 1)
            overlap_count += (filled & mask).sum()
            union_count += (filled | mask).sum()
    assert correct_count > 0.95 * mask_count
    assert overlap_count > 0.95 * union_count


def test_training_set_omits_pixels_below_min_confidence(map_path, run_command):
    areas = []
    for threshold in (0.5, 0.9):
        run_command(f"training-set {map_path} -o {threshold} --min-confidence {threshold}")
        annotations = COCO(f"{threshold}/annotations.json").anns.values()
        assert min(annotation["confidence"] for annotation in annotations) >= threshold
        areas.append(sum(annotation["area"] for annotation in annotations))
    assert areas[1] < areas[0]
