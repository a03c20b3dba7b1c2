"""`sem-nerf search`, `classes`, `map --classes` and `download-models`, with the real models."""

import json

import pytest
from box_maps import OBJECT_POINTS, TRAIN, build_map

from sem_nerf_ros import Mapper

pytestmark = pytest.mark.usefixtures("real_features")


@pytest.fixture
def boxes_map(tmp_path):
    """An unlabelled map in the working directory, none of whose keyframes is encoded."""
    mapper = build_map(TRAIN.select_streams("depth", "color").subsample_frames(6), 40)
    mapper.save(tmp_path / "boxes.map")
    return mapper


def test_search_prints_ranked_matches(run_command, boxes_map):
    matches = json.loads(run_command("search boxes.map 'a box' --count 2 --json"))["matches"]
    assert len(matches) == 2 and matches[0]["score"] >= matches[1]["score"]
    assert matches[0]["keyframe"] in boxes_map.keyframes
    assert "search text is empty" in run_command("search boxes.map ' '", 2)


def test_classes_are_carried_to_another_map(run_command, boxes_map):
    boxes_map.add_label(OBJECT_POINTS["floor"], "item 1")
    boxes_map.add_label(OBJECT_POINTS["wall"], "item 2")
    boxes_map.save("taught.map")
    assert "2 classes" in run_command("classes save taught.map site.classes")
    assert "already exists" in run_command("classes save taught.map site.classes", 2)
    assert "the map itself" in run_command("classes save taught.map taught.map --overwrite", 2)
    assert "not a classes file" in run_command("classes load boxes.map taught.map", 2)
    run_command("classes load boxes.map site.classes")
    loaded = Mapper.load("boxes.map", "cpu")
    assert not loaded.labels
    cloud = loaded.cloud(min_confidence=0)
    floor_labels = cloud.labels[cloud.points[:, 2] < 0.01]
    assert (floor_labels == loaded.classes["item 1"].id).mean() > 0.8


def test_map_command_takes_a_classes_file(run_command, dataset_path, monkeypatch):
    monkeypatch.setenv("SEM_NERF_FEATURE_MODEL", "none")
    mapper = Mapper()
    mapper.add_class("KLT-4", (1, 2, 3), "a blue crate")
    mapper.save_classes("site.classes")
    run_command(f"map {dataset_path} -o room.map --steps 0 --classes site.classes")
    assert Mapper.load("room.map", "cpu").get_class_description("KLT-4") == "a blue crate"


def test_download_replaces_no_model_unasked(run_command, tmp_path):
    (tmp_path / "models/siglip").mkdir(parents=True)
    (tmp_path / "models/siglip/model.safetensors").write_text("mine")
    assert "already exists" in run_command("download-models models", 2)
    assert "are ready" in run_command("download-models")
