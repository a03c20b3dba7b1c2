"""Clicks, strokes, classes and their tree."""

from dataclasses import replace

import numpy as np
import pytest
from box_maps import (
    OBJECT_POINTS,
    SURFACE_POINTS,
    TEST,
    TRAIN,
    add_frames,
    assert_same_view,
    build_map,
    compute_class_fraction,
    copy_map,
    get_object_points,
    query_class_name,
    render_view,
    score_views,
)

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points

TREE = {
    "wall": "room/wall",
    "floor": "room/floor",
    "crate": "thing/box/crate",
    "pillar": "thing/pillar",
    "step": "thing/box/step",
}


def label_all_objects(mapper, names=None):
    for point in ((1.5, 0, 0.3), (0, -1.5, 0.3), (0, 1.5, 0.3)):
        mapper.add_label(point, names["wall"] if names else "wall")
    return {
        object_name: mapper.add_label(point, names[object_name] if names else object_name)
        for object_name, point in OBJECT_POINTS.items()
    }


def test_one_click_labels_a_whole_object_without_training(blank):
    label_all_objects(blank)
    assert sorted(entry.id for entry in blank.classes) == list(range(32768, 32773))
    assert (
        min(
            compute_class_fraction(blank, object_name, object_name) for object_name in OBJECT_POINTS
        )
        > 0.85
    )
    true_labels = TEST.read_images(0).labels
    assert np.mean(render_view(blank).labels == 32767 + true_labels) > 0.93


@pytest.mark.parametrize("fixture_name", ["blank", "taught"])
def test_clicked_points_show_their_class_even_with_random_labels(fixture_name, request):
    mapper = request.getfixturevalue(fixture_name)
    rng = np.random.default_rng(0)
    points = SURFACE_POINTS[np.unique(np.floor(SURFACE_POINTS / 0.1), axis=0, return_index=True)[1]]
    points = points[rng.permutation(len(points))[:40]]
    points = points[(np.linalg.norm(points[:, None] - points, axis=2) < 0.05).sum(axis=1) == 1]
    class_ids = [
        mapper.add_label(point, f"random {i % 7}").class_id for i, point in enumerate(points)
    ]
    for steps in (0, 10):
        mapper.train(steps=steps)
        result = mapper.query(points)
        assert result.labels.tolist() == class_ids
        assert result.confidence.min() > 0.9


def test_clicked_pixel_shows_its_class(blank):
    camera = TEST.camera
    pose = TEST.poses[1]
    for object_name in ("crate", "pillar", "step"):
        camera_point = transform_points(invert_pose(pose), np.array(OBJECT_POINTS[object_name]))
        u, v = np.rint(camera.project(camera_point)).astype(int)
        label = blank.add_pixel_label(camera, pose, (u, v), object_name)
        assert blank.render(camera, pose).labels[v, u] == label.class_id
        assert compute_class_fraction(blank, object_name, object_name) > 0.8


def test_click_near_the_surface_snaps_to_it(blank):
    blank.add_label(OBJECT_POINTS["floor"], "floor")
    blank.add_label(np.add(OBJECT_POINTS["crate"], (0, 0, 0.08)), "crate")
    assert compute_class_fraction(blank, "crate", "crate") > 0.85


def test_newer_label_overrides_older_until_it_is_removed(blank):
    label_all_objects(blank)
    before = render_view(blank)
    newer = blank.add_label(np.add(OBJECT_POINTS["crate"], (0.005, 0, 0)), "basket")
    assert query_class_name(blank, OBJECT_POINTS["crate"]) == "basket"
    assert compute_class_fraction(blank, "crate", "basket") > 0.85
    newest = blank.add_label(OBJECT_POINTS["crate"], "crate")
    assert compute_class_fraction(blank, "crate", "crate") > 0.85
    for label in (newer, newest):
        blank.remove_label(label.id)
    assert_same_view(render_view(blank), before)


def test_label_removal_is_exact_after_training(trained, taught):
    untouched = copy_map(trained[True])
    label = taught.add_label(OBJECT_POINTS["crate"], "mistake")
    for mapper in (taught, untouched):
        mapper.train(steps=20)
    taught.remove_label(label.id)
    assert_same_view(render_view(taught), render_view(untouched))


def test_repeated_label_counts_once_and_stays_removed(blank):
    first = blank.add_label(OBJECT_POINTS["crate"], "crate", id="tablet-1")
    assert blank.add_label(OBJECT_POINTS["crate"], "Crate", id="tablet-1") is first
    for _ in range(2):
        blank.remove_label("tablet-1")
        with pytest.raises(InputError, match="'tablet-1' was removed"):
            blank.add_label(OBJECT_POINTS["crate"], "crate", id="tablet-1")
    assert not blank.labels
    assert not render_view(blank).labels.any()


def test_stroke_is_one_label_that_covers_all_its_points(blank):
    label_all_objects(blank)
    before = render_view(blank)
    stroke = np.linspace((0.9, -0.6, 0), (0.9, 0.2, 0), 30)
    label = blank.add_label(np.vstack([stroke, (0.9, 0.9, 1.0)]), "cable")  # it ends in the air
    assert len(label.points) == 30
    assert (blank.query(stroke).labels == label.class_id).all()
    assert query_class_name(blank, OBJECT_POINTS["floor"]) == "floor"
    assert compute_class_fraction(blank, "step", "step") > 0.85
    blank.remove_label(label.id)
    assert_same_view(render_view(blank), before)


def test_surface_seen_later_inherits_labels():
    mapper = build_map(TRAIN.select_frames(np.array([0, 1])).select_streams("depth", "color"), 0)
    for object_name, point in OBJECT_POINTS.items():
        mapper.add_label(point, object_name)
    initial_fraction = compute_class_fraction(mapper, "floor", "floor")
    add_frames(mapper, TRAIN.select_streams("depth", "color")).train(seconds=0)
    assert initial_fraction < 0.85 < compute_class_fraction(mapper, "floor", "floor")


def test_confidence_is_low_beyond_the_only_label(blank):
    assert not render_view(blank).confidence.any()
    blank.add_label(OBJECT_POINTS["crate"], "crate")
    confidence = {
        object_name: np.median(blank.query(get_object_points(object_name)).confidence)
        for object_name in OBJECT_POINTS
    }
    assert confidence.pop("crate") > 0.8
    assert max(confidence.values()) < blank.config.min_confidence
    cloud = blank.cloud()
    all_labelled = blank.cloud(min_confidence=0)
    assert 0 < np.count_nonzero(cloud.labels) <= np.count_nonzero(all_labelled.labels)
    offsets_from_crate = np.abs(cloud.points[cloud.labels > 0] - (-0.35, -0.25, 0.22))
    assert np.mean(offsets_from_crate.max(axis=1) < 0.3) > 0.9


def test_confidence_is_low_where_label_images_are_void():
    def read_crate_labels(frame):
        return np.where(TRAIN.read_images(frame).labels == 3, 3, 0)

    mapper = build_map(replace(TRAIN, readers={**TRAIN.readers, "labels": read_crate_labels}), 30)
    assert np.median(mapper.query(get_object_points("crate")).confidence) > 0.8
    assert (
        np.median(mapper.query(get_object_points("wall")).confidence) < mapper.config.min_confidence
    )


def test_rename_and_recolor_do_not_change_the_view(blank):
    labels = label_all_objects(blank)
    before = render_view(blank)
    blank.rename_class(" CRATE ", "Kiste für <b>")
    blank.recolor_class("kiste FÜR <b>", np.array([1, 2, 3]))
    renamed = blank.classes[labels["crate"].class_id]
    assert renamed.name == "Kiste für <b>"
    assert renamed.color == (1, 2, 3)
    assert "crate" not in blank.classes
    assert_same_view(render_view(blank), before)
    used_ids = {label.class_id for label in labels.values()}
    assert blank.add_class("crate", np.array([4, 5, 6])).id not in used_ids


def test_merged_class_has_both_ids(blank):
    labels = label_all_objects(blank)
    blank.merge_classes("step", "crate")
    assert blank.classes[labels["step"].class_id] == blank.classes["crate"]
    assert len(blank.classes) == 4
    assert blank.classes["crate"].id == labels["crate"].class_id
    for object_name in ("step", "crate"):
        assert compute_class_fraction(blank, object_name, "crate") > 0.85


def test_equal_names_merge_under_the_image_id(taught):
    taught.add_label(OBJECT_POINTS["step"], "box")
    taught.name_classes({3: "Box", 4: "box", 1: "wall"})
    assert taught.classes["box"].id == 3
    assert taught.classes["wall"].id == 1
    for object_name in ("step", "crate", "pillar"):
        assert compute_class_fraction(taught, object_name, "box") > 0.85
    taught.rename_class("wall", "plaster")
    taught.name_classes({3: "Box", 4: "box", 1: "wall"})  # as a latched topic does
    assert taught.classes[1].name == "plaster"


def test_outputs_are_available_at_each_tree_level(blank):
    label_all_objects(blank, TREE)
    for level in (1, 2, 3, 9, None):
        names = {
            object_name: "/".join(name.split("/")[:level]) for object_name, name in TREE.items()
        }
        class_ids = {blank.classes[name].id for name in names.values()}
        for object_name, name in names.items():
            assert compute_class_fraction(blank, object_name, name, level) > 0.85
        assert set(render_view(blank, level).labels.flat) - {0} == class_ids
        assert set(blank.cloud(level=level).labels) - {0} == class_ids
    assert (
        blank.query(SURFACE_POINTS, 1).confidence >= blank.query(SURFACE_POINTS).confidence - 1e-5
    ).all()


def test_parent_label_does_not_override_child_labels(blank):
    label_all_objects(blank, TREE | {"crate": "thing"})
    assert (
        query_class_name(blank, OBJECT_POINTS["crate"], 1)
        == "thing"
        == query_class_name(blank, OBJECT_POINTS["crate"])
    )
    blank.add_label((-0.6, -0.25, 0.2), "thing/box/crate")
    assert query_class_name(blank, OBJECT_POINTS["crate"]) == "thing/box/crate"
    blank.add_label(OBJECT_POINTS["step"], "thing")  # consistent with its child class, which stays
    assert compute_class_fraction(blank, "step", "thing/box/step") > 0.85


def test_label_image_classes_can_be_nested(taught):
    before = score_views(taught, TEST)["miou"]
    taught.name_classes(dict(enumerate(TREE.values(), start=1)))
    taught.add_label(OBJECT_POINTS["crate"], "thing")
    taught.train(steps=10)
    assert score_views(taught, TEST)["miou"] > before - 0.02
    for object_name, name in TREE.items():
        assert compute_class_fraction(taught, object_name, name.split("/")[0], 1) > 0.9


def test_wrong_label_images_are_outvoted():
    def read_noisy_labels(frame):
        labels = TRAIN.read_images(frame).labels
        return np.where(labels == 3, 5, labels) if frame % 6 == 3 else labels

    mapper = build_map(replace(TRAIN, readers={**TRAIN.readers, "labels": read_noisy_labels}), 250)
    assert np.mean(mapper.query(get_object_points("crate")).labels == 3) > 0.95


def test_click_permanently_overrides_label_images_on_its_object_only(taught):
    taught.add_label(OBJECT_POINTS["crate"], "basket")
    for _ in range(2):
        assert compute_class_fraction(taught, "crate", "basket") > 0.85
        for object_name in OBJECT_POINTS.keys() - {"crate"}:
            assert compute_class_fraction(taught, object_name, "basket") < 0.05
        add_frames(taught, replace(TEST, stamps=TEST.stamps + 10)).train(steps=60)


def test_edit_is_cancelled_if_journalling_fails(blank):
    def raise_disk_full(edit):
        raise OSError("no space left")

    blank.on_edit = raise_disk_full
    with pytest.raises(OSError):
        blank.add_label(OBJECT_POINTS["crate"], "crate")
    assert not blank.labels
    assert not len(blank.classes)
    assert not render_view(blank).labels.any()
