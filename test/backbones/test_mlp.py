"""The papers' MLPs, at reduced size. benchmarks/reference.py trains the full ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from box_maps import assert_same_view, build_map, compute_true_surface, copy_map, score_views

from sem_nerf_ros import Config, InputError, Mapper
from sem_nerf_ros.backbones.mlp import heads, ilabel, losses, nerf, networks, rendering
from sem_nerf_ros.backbones.mlp.mlp_backbone import Recipe
from sem_nerf_ros.core.classes import Classes
from sem_nerf_ros.datasets.boxes import create_boxes_dataset

pytestmark = pytest.mark.usefixtures("one_torch_thread")

TRAIN = create_boxes_dataset(12, 48)
TEST = create_boxes_dataset(12, 32, start=0.5).subsample_frames(3)
POINTS, TRUTH = compute_true_surface(TEST)
CLICKS = {
    "room/wall": [(-1.5, 0, 0.3), (1.5, 0, 0.3), (0, -1.5, 0.3), (0, 1.5, 0.3)],
    "room/floor": [(-0.8, 0.6, 0), (0.8, 0.6, 0), (0.8, -0.7, 0), (-0.8, -0.8, 0)],
    "thing/crate": [(-0.35, -0.25, 0.45), (-0.6, -0.25, 0.2)],
    "thing/pillar": [(0.35, -0.25, 0.8), (0.5, -0.25, 0.3)],
    "thing/step": [(0.15, 0.45, 0.2)],
}


@pytest.fixture(scope="module", autouse=True)
def small_networks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            nerf.NerfBackbone,
            "recipe",
            Recipe(
                width=32,
                keyframe_count=4,
                rays_per_keyframe=64,
                coarse_sample_count=10,
                fine_sample_count=4,
                learning_rate=1.2e-2,
            ),
        )
        patch.setattr(
            ilabel.ILabelBackbone,
            "recipe",
            Recipe(
                width=48,
                keyframe_count=4,
                rays_per_keyframe=32,
                coarse_sample_count=10,
                fine_sample_count=6,
                learning_rate=6e-3,
            ),
        )
        yield


@pytest.fixture(scope="module")
def unlabelled_map():
    return build_map(TRAIN.select_streams("depth", "color"), 150, backbone="ilabel")


def render_view(mapper):
    return mapper.render(TEST.camera, TEST.poses[0])


def get_layer_shapes(network):
    return [
        tuple(layer.weight.T.shape)
        for layer in network.modules()
        if isinstance(layer, torch.nn.Linear)
    ]


def test_networks_have_the_published_layer_sizes():
    trunk = [(63, 256), *[(256, 256)] * 4, (319, 256), (256, 256), (256, 256)]
    assert get_layer_shapes(networks.NerfNetwork(256, has_color=False)) == [
        *trunk,
        (256, 1),
        (256, 128),
    ]
    assert get_layer_shapes(networks.NerfNetwork(256, has_color=True))[10:] == [
        (256, 256),
        (283, 128),
        (128, 3),
    ]
    assert get_layer_shapes(networks.ILabelNetwork(256)) == [
        (93, 256),
        (256, 256),
        (349, 256),
        (256, 256),
        (256, 1),
        (256, 3),
    ]


def test_weights_are_opacity_times_transmittance():
    depths = torch.rand(5, 9, generator=torch.Generator().manual_seed(0))
    opacity = 1 - torch.exp(-depths)
    expected = torch.stack([opacity[:, i] * (1 - opacity[:, :i]).prod(1) for i in range(9)], 1)
    torch.testing.assert_close(rendering.compute_weights(depths), expected)


def test_fine_samples_follow_the_coarse_weights():
    edges = torch.tensor([[0.0, 1, 2, 4]])
    weights = torch.tensor([[0.2, 0, 0.6]])
    samples = rendering.sample_by_importance(
        edges, weights, rendering.sample_stratified(1, 400, edges, None)
    )
    assert np.histogram(samples, [0, 1, 2, 3, 4])[0].tolist() == [100, 0, 150, 150]


def test_leaf_label_loss_is_cross_entropy():
    logits = 30 * torch.randn(20, 6, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(20) % 6
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(
        losses.compute_label_loss(logits, torch.eye(6, dtype=torch.bool)[labels]), expected
    )


def create_tree_head(*names):
    classes = Classes()
    head = heads.TreeHead(1, 4, torch.device("cpu"))
    head.set_classes(classes, [classes.add(name).id for name in names])
    return classes, head


def test_binary_tree_has_one_sigmoid_per_level_and_no_loss_below_a_label():
    classes, head = create_tree_head("back/floor", "back/wall/door", "back/wall/plaster", "front")
    assert len(head.outputs) == 3
    logits = torch.zeros(4, 3, requires_grad=True)
    class_ids = torch.tensor(
        [classes[name].id for name in ("back", "back/wall", "back/wall/plaster", "front")]
    )
    head.compute_loss(logits, class_ids).sum().backward()
    # The labels' branches are [0, *, *], [0, 1, *], [0, 1, 1] and [1, *, *].
    assert (2 * logits.grad).tolist() == [[1, 0, 0], [1, -1, 0], [1, -1, -1], [-1, 0, 0]]
    for level, name in enumerate(("back", "back/wall", "back/wall/door"), start=1):
        assert head.classify(torch.tensor([[-0.1, 0.1, -0.1]]), level)[0].item() == classes[name].id


@pytest.mark.parametrize("count", [2, 3, 5, 8])
def test_sibling_probabilities_sum_to_one(count):
    _, head = create_tree_head(*(f"class {k}" for k in range(count)))
    _, probabilities = head.rank_candidates(
        torch.randn(10, len(head.outputs), generator=torch.Generator().manual_seed(0))
    )
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert (probabilities[:, :count] > 0).all()


def test_nerf_learns_from_labels_alone():
    mapper = build_map(
        TRAIN.select_streams("labels"), 260, backbone="nerf", color_head=False, max_depth=3.0
    )
    scores = score_views(mapper, TEST)
    assert scores["miou"] > 0.65
    assert scores["depth"] < 0.5
    assert not mapper.cloud(max_points=100).measured.any()


def test_semantic_nerf_learns_color():
    mapper = build_map(TRAIN.select_streams("color", "labels"), 220, backbone="nerf", max_depth=3.0)
    scores = score_views(mapper, TEST)
    assert scores["miou"] > 0.5
    assert scores["color"] < 25


def test_ilabel_learns_depth_and_color(unlabelled_map):
    scores = score_views(unlabelled_map, TEST)
    assert scores["depth"] < 0.06
    assert scores["color"] < 20
    assert scores["total_accuracy"] == 0
    assert len(unlabelled_map.keyframes) == len(TRAIN)


@pytest.mark.parametrize("head", ["flat", "tree"])
def test_ilabel_learns_clicks_through_training(head):
    mapper = build_map(
        TRAIN.select_streams("depth", "color"), 100, backbone="ilabel", label_head=head
    )
    mapper.add_label(CLICKS["thing/step"][0], "mistake")
    for name, points in CLICKS.items():
        mapper.add_label(points, name)
    mapper.train(steps=60)
    for level in (None, 1):
        names = ["/".join(name.split("/")[:level]) for name in CLICKS]
        class_ids = np.array([0, *(mapper.classes[name].id for name in names)])
        assert np.mean(mapper.query(POINTS, level).labels == class_ids[TRUTH]) > 0.6
    step = mapper.add_pixel_label(TRAIN.camera, TRAIN.poses[3], (24, 30), "thing")
    assert mapper.labels[step.id].class_id == mapper.classes["thing"].id
    assert mapper.query([(np.nan, 0, 0), (0.7, 0.7, 1.0)]).labels.tolist() == [0, 0]
    with pytest.raises(InputError, match="no measured surface"):
        mapper.add_label((0.7, 0.7, 1.0), "air")


@pytest.mark.parametrize("strategy", ["gain", "entropy", "least_confidence", "margin"])
def test_ilabel_requests_lie_on_its_surface(unlabelled_map, strategy):
    mapper = copy_map(unlabelled_map)
    mapper.config = replace(mapper.config, request_strategy=strategy)
    (first,) = mapper.requests(1)
    mapper.answer(first.id, "something")
    mapper.train(steps=5)
    (second,) = mapper.requests(1)
    assert second.candidates == ("something",)
    assert np.linalg.norm(second.point - first.point) > 0.1
    assert np.linalg.norm(compute_true_surface(TRAIN)[0] - second.point, axis=1).min() < 0.15


@pytest.mark.parametrize(
    "settings", [dict(backbone="nerf"), dict(backbone="ilabel", label_head="tree")], ids=str
)
def test_loaded_map_renders_and_trains_identically(settings, tmp_path):
    mapper = build_map(TRAIN, 4, **settings)
    mapper.add_label(CLICKS["thing/step"], "step")
    mapper.train(steps=2)
    mapper.save(tmp_path / "map")
    loaded = Mapper.load(tmp_path / "map", "cpu")
    assert loaded.config == mapper.config
    for steps in (0, 3):
        assert mapper.train(steps=steps) == loaded.train(steps=steps) == steps
        assert_same_view(render_view(loaded), render_view(mapper))


@pytest.mark.parametrize("backbone", ["nerf", "ilabel"])
def test_empty_map_returns_empty_results(backbone):
    mapper = copy_map(Mapper(Config(backbone=backbone), device="cpu"))
    assert not render_view(mapper).depth.any()
    assert not mapper.query(POINTS[:5]).labels.any()
    assert mapper.requests() == []
    assert len(mapper.cloud().points) == len(mapper.query(POINTS[:0]).labels) == 0
    depth_only = build_map(TRAIN.select_streams("depth"), 2, backbone=backbone)
    assert depth_only.converged == (backbone == "nerf")  # which does not train on depth


def test_failed_step_is_reported_and_changes_nothing(unlabelled_map, monkeypatch):
    mapper = copy_map(unlabelled_map)
    monkeypatch.setattr(ilabel, "COLOR_WEIGHT", np.nan)
    assert mapper.train(steps=3) == 0
    assert "not a number" in mapper.status().warnings[0]
    assert_same_view(render_view(mapper), render_view(unlabelled_map))
