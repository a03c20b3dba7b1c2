"""Maps that release 2b28b59 wrote in format 1, of the scene in `released_maps.py`.

Never rewrite these files.

| `format_1_*.map` | State |
| `edits` | One keyframe; every kind of edit is in the journal only |
| `rebuild` | Two keyframes moved by `CORRECTION`; the surface is cleared, and one is fused |
| `nerf`, `ilabel` | 120 training steps with `MLP_RECIPE`, whose networks are small |
"""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from released_maps import (
    BOX_PIXEL,
    CAMERA,
    MAP_DIRECTORY,
    POSE,
    POSTER_PIXEL,
    WALL_ID,
    WALL_PIXEL,
    create_images,
    render_class_names,
)

from sem_nerf_ros import Mapper
from sem_nerf_ros.storage.map_file import read_stored_map

CORRECTION = np.array([[1, 0, 0, 0.3], [0, 1, 0, 0.2], [0, 0, 1, 0.25], [0, 0, 0, 1]])
MLP_RECIPE = {
    "width": 16,
    "rays_per_keyframe": 64,
    "coarse_sample_count": 16,
    "fine_sample_count": 8,
}
MAP_NAMES = [f"format_1{suffix}.map" for suffix in ("", "_edits", "_rebuild", "_nerf", "_ilabel")]

# The keys of each JSON object in `meta`, by its path.
META_KEYS = {
    "meta": """changes classes config edit_serial edit_tokens field frame_id given_names keyframes
        labels map_id next_class next_keyframe open_requests origin refinement removed_labels
        requests seed skipped steps""",
    "meta.changes": "marked stranded waiting",
    "meta.classes": "color ids name",
    "meta.config": """backbone color_head feature_weight field_memory keyframe_memory label_head
        max_depth max_requests min_confidence min_depth refine_poses request_strategy voxel_size""",
    "meta.field": "decoder_ids rays_owed rebuild farthest keyframe_losses met outputs",
    "meta.field.rebuild": "moved stale to_clear to_finish to_fuse",
    "meta.keyframes": "camera depth_noise id label_noise pose source stamp streams",
    "meta.keyframes.camera": "cx cy fx fy height width",
    "meta.labels": "class_id id keyframe points",
    "meta.refinement": "given unchecked",
    "meta.removed_labels": "class_id id keyframe points",
    "meta.requests": "candidates id keyframe pixel point probabilities score",
    "meta.skipped": "class_id id keyframe points",
}
ARRAY_NAMES = """blocks.place blocks.slots blocks.measured grid.geometry grid.geometry_weight
    grid.color grid.features grid.feature_weight decoder.codes decoder.counts graph.patch_of
    graph.patches graph.chunk_of graph.links graph.merges graph.up graph.due pixels.0 pixels.1"""
MLP_LAYERS = [
    *(f"trunk.{index}" for index in range(8)),
    *("density", "semantic", "appearance", "color.0", "color.2"),
]
MLP_PARAMETERS = [
    *(
        f"networks.{network}.{layer}.{tensor}"
        for network in (0, 1)
        for layer in MLP_LAYERS
        for tensor in ("weight", "bias")
    ),
    *(f"networks.0.{name}" for name in ("frequencies", "color.weight", "color.bias")),
    *(
        f"head.outputs.{key}"
        for key in ("class 7", "class 32769", "level 0 bit 0", "level 1 bit 0")
    ),
]
RECOMPUTED_KEYS = ("meta.requests.candidates", "meta.requests.probabilities", "meta.lineage")


@pytest.fixture(autouse=True)
def use_narrow_networks(monkeypatch):
    from sem_nerf_ros.backbones.mlp import ilabel, nerf

    for backbone in (ilabel.ILabelBackbone, nerf.NerfBackbone):
        monkeypatch.setattr(backbone, "recipe", replace(backbone.recipe, **MLP_RECIPE))


def collect_keys(value, path="meta"):
    if isinstance(value, list):
        return {key for element in value for key in collect_keys(element, path)}
    if not isinstance(value, dict):
        return set()
    children = {f"{path}.{key}": child for key, child in value.items()}
    return set(children).union(*(collect_keys(child, key) for key, child in children.items()))


def assert_contains(actual, expected, path="meta"):
    """`actual` may have additional keys at any depth."""
    if path in RECOMPUTED_KEYS:
        return
    if isinstance(expected, dict):
        for key, child in expected.items():
            assert key in actual, f"{path}.{key}"
            assert_contains(actual[key], child, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for actual_element, expected_element in zip(actual, expected):
            assert_contains(actual_element, expected_element, path)
    else:
        assert actual == expected, path


def assert_clicked_classes(mapper, pose):
    names = render_class_names(mapper, pose, (BOX_PIXEL, POSTER_PIXEL))
    assert names == ["furniture/box", "poster"]


def test_fixtures_contain_every_key_of_format_1():
    meta_keys = set()
    array_names = set()
    for name in MAP_NAMES:
        with zipfile.ZipFile(MAP_DIRECTORY / name) as archive:
            manifest = json.loads(archive.read("map.json"))
        assert manifest["version"] == 1
        meta_keys |= collect_keys(manifest["meta"])
        array_names |= set(manifest["arrays"])
    assert meta_keys == {
        f"{path}.{key}" for path, keys in META_KEYS.items() for key in keys.split()
    }
    parts = ("value", "step", "exp_avg", "exp_avg_sq")
    mlp_names = {f"mlp.{parameter}.{part}" for parameter in MLP_PARAMETERS for part in parts}
    assert array_names == {*ARRAY_NAMES.split(), *mlp_names}


def decode_voxel_patches(arrays, voxel_count):
    """Expand the palette records to one entry for each voxel, as docs/map-format.md describes."""
    words = arrays["graph.record_words"]
    starts = arrays["graph.record_starts"]
    starts = np.pad(starts, (0, voxel_count // 64 - len(starts)))[:, None]
    codes = words.view(np.uint8)[4 * starts + np.arange(64)]
    return words[starts + 16 + codes].ravel()


@pytest.mark.parametrize("name", MAP_NAMES)
def test_every_stored_value_is_restored_and_saved_again(name):
    stored = read_stored_map(MAP_DIRECTORY / name).snapshot
    saved = Mapper.restore(stored, "cpu").snapshot()
    assert_contains(saved.meta, stored.meta)
    if "graph.record_words" in saved.arrays:
        voxel_count = len(stored.arrays["graph.patch_of"])
        saved.arrays["graph.patch_of"] = decode_voxel_patches(saved.arrays, voxel_count)
    for key, array in stored.arrays.items():
        np.testing.assert_array_equal(np.asarray(saved.arrays[key]), array, err_msg=key)


def test_journal_replays_every_edit_kind_and_merging_renames():
    path = MAP_DIRECTORY / "format_1_edits.map"
    kinds = {edit["kind"] for edit in read_stored_map(path).edits}
    assert kinds == {"names", "skip", "label", "remove", "class", "rename"}
    mapper = Mapper.load(path, "cpu")
    assert {semantic_class.name: semantic_class.ids for semantic_class in mapper.classes} == {
        "furniture": (32772,),
        "furniture/box": (32771, 32768),
        "poster": (32770, 32769),
        "wall": (WALL_ID,),
    }
    assert mapper.classes["poster"].color == (1, 2, 3)
    point_counts = {label.id: len(label.points) for label in mapper.labels.values()}
    assert point_counts == {"stroke": 2, "click": 1}
    assert len(mapper.skipped) == 1
    assert_clicked_classes(mapper, POSE)


def test_rebuild_in_progress_finishes_after_loading():
    mapper = Mapper.load(MAP_DIRECTORY / "format_1_rebuild.map", "cpu")
    assert mapper.is_rebuilding
    mapper.train(seconds=0)
    assert not mapper.is_rebuilding
    # The mapper that wrote the file ended with 2,389 points and 10% of outliers, at the edges.
    depth_error = np.abs(mapper.render(CAMERA, CORRECTION @ POSE).depth - create_images()["depth"])
    assert (depth_error > 0.03).mean() < 0.12
    assert len(mapper.cloud().points) == pytest.approx(2389, rel=0.05)
    assert_clicked_classes(mapper, CORRECTION @ POSE)


@pytest.mark.parametrize(
    ("backbone", "expected_depths", "expected_colors"),
    [
        ("nerf", [0.2827, 0.3456], [[195, 215, 205], [156, 65, 92]]),
        ("ilabel", [1.5104, 1.5069], [[183, 182, 184], [198, 147, 145]]),
    ],
)
def test_mlp_renders_recorded_values_and_resumes_training(
    backbone, expected_depths, expected_colors
):
    mapper = Mapper.load(MAP_DIRECTORY / f"format_1_{backbone}.map", "cpu")
    view = mapper.render(CAMERA, POSE)
    columns, rows = np.array([WALL_PIXEL, POSTER_PIXEL]).T
    np.testing.assert_allclose(view.depth[rows, columns], expected_depths, atol=1e-3)
    np.testing.assert_allclose(view.color[rows, columns].astype(int), expected_colors, atol=1)
    assert view.labels[rows, columns].tolist() == [WALL_ID, WALL_ID]
    assert mapper.classes[mapper.labels["box"].class_id].name == "furniture/box"
    assert mapper.train(steps=2) == 2
    assert mapper.status().steps == 122
