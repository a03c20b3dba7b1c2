"""Classes from pretrained features, through the `Mapper`, with the real models."""

import numpy as np
import pytest
from box_maps import (
    OBJECT_POINTS,
    SURFACE_POINTS,
    TRAIN,
    assert_same_view,
    build_map,
    copy_map,
    create_x_translation,
    query_class_name,
    render_view,
)
from random_edits import apply_random_edit
from room_trajectory import CAMERA
from room_trajectory import build_map as add_room_frames

from sem_nerf_ros import Config, InputError, Mapper
from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.room import Room
from sem_nerf_ros.evaluation.runs import add_frames
from sem_nerf_ros.evaluation.scene import Scene
from sem_nerf_ros.labels import recognizer
from sem_nerf_ros.mapping import feature_scheduler

pytestmark = pytest.mark.usefixtures("real_features")

BOX_FRAMES = TRAIN.select_streams("depth", "color").subsample_frames(3)
FIRST_ENCODING_STEP = 25


@pytest.fixture
def early_encoding(monkeypatch):
    monkeypatch.setattr(feature_scheduler, "USABLE_GEOMETRY_STEP_COUNT", FIRST_ENCODING_STEP)


@pytest.fixture(scope="module")
def encoded_boxes():
    mapper = build_map(BOX_FRAMES, 60)
    mapper.finish_encoding()
    return mapper


@pytest.fixture
def boxes(encoded_boxes):
    return copy_map(encoded_boxes)


@pytest.fixture(scope="module")
def office_scene(data):
    return Scene.from_dataset("office0", open_directory(data / "office0"), every=10)


@pytest.fixture(scope="module")
def encoded_office(office_scene):
    mapper = Mapper(device="cpu")
    add_frames(mapper, office_scene.train, office_scene.select_click_images())
    mapper.train(steps=100)
    mapper.finish_encoding()
    return mapper


@pytest.fixture
def office(encoded_office):
    return copy_map(encoded_office)


def get_true_points(scene, name):
    class_id = next(key for key, value in scene.class_names.items() if value == name)
    return scene.train.points[scene.train.surface_labels == class_id][::7]


def compute_recall(mapper, points, name):
    """Return the fraction of `points` that show the class `name` at `min_confidence`."""
    result = mapper.query(points)
    is_confident = result.confidence >= mapper.config.min_confidence
    return np.mean(is_confident & (result.labels == mapper.classes[name].id))


def test_class_shows_from_its_name_and_does_not_flood_the_map(office, office_scene):
    office.add_class("sofa")
    office.add_class("KLT-4", description="a trash can")
    office.finish_encoding()
    assert compute_recall(office, get_true_points(office_scene, "sofa"), "sofa") > 0.7
    assert compute_recall(office, get_true_points(office_scene, "bin"), "KLT-4") > 0.5
    for name in ("wall", "floor", "ceiling", "table"):
        assert np.mean(office.query(get_true_points(office_scene, name)).confidence >= 0.3) < 0.1


def test_search_finds_objects_and_changes_nothing(office, office_scene):
    revision = office.revision
    for text, name in (("a couch", "sofa"), ("table", "table"), ("trash can", "bin")):
        matches = office.search_text(text, count=3)
        scores = [match.score for match in matches]
        assert scores == sorted(scores, reverse=True) and len(scores) == 3
        distances = np.linalg.norm(get_true_points(office_scene, name) - matches[0].point, axis=1)
        assert distances.min() < 0.08
        assert office.keyframes[matches[0].keyframe].camera.contains(np.array(matches[0].pixel))
    assert office.revision == revision and not len(office.classes)


def test_questions_suggest_common_names(office, office_scene):
    requests = office.requests(16)
    hit_names = set()
    for request in requests:
        frame_index = round(office.keyframes[request.keyframe].stamp)
        class_id = office_scene.train.labels[frame_index][request.pixel[::-1]]
        true_name = office_scene.class_names.get(class_id, "void")
        if any(name.endswith(true_name) for name in request.candidates[:3]):
            hit_names.add(true_name)
    assert len(hit_names) >= 3, hit_names
    for request in requests:
        assert list(request.probabilities) == sorted(request.probabilities, reverse=True)
        assert len(request.candidates) == 5 and sum(request.probabilities) <= 1.001


def test_loaded_examples_classify_a_map_without_clicks(office, office_scene, tmp_path):
    learner = copy_map(office)
    for text, name in (("sofa", "stock/item 1"), ("table", "stock/item 2")):
        office.add_label(office.search_text(text, 1)[0].point, name)
    office.recolor_class("stock/item 1", (1, 2, 3))
    office.add_keepout_classes(["item 2"])
    office.set_speed_limit("item 1", 0.3)
    office.save_classes(tmp_path / "stock.classes")

    edits = []
    replayed = copy_map(learner)
    learner.on_edit = edits.append
    for _ in range(2):
        names = learner.load_classes(tmp_path / "stock.classes")
    assert names == ["stock", "stock/item 1", "stock/item 2"] and len(edits) == 1
    replayed.apply_edit(edits[0])
    for mapper in (learner, replayed, copy_map(learner)):
        assert mapper.classes["stock/item 1"].color == (1, 2, 3)
        assert mapper.keepout_classes == ("stock/item 2",)
        assert mapper.speed_limits == {"stock/item 1": 0.3}
        labels = mapper.query(get_true_points(office_scene, "sofa")).labels
        assert np.mean(labels == mapper.classes["stock/item 1"].id) > 0.8


def test_classes_file_of_another_encoder_is_refused_by_name(boxes):
    boxes.add_label(OBJECT_POINTS["crate"], "crate")
    learner = Mapper(Config(feature_model="none"))
    with pytest.raises(InputError, match="google/siglip2.*'none'"):
        learner.import_classes(boxes.export_classes())
    assert not len(learner.classes)


def test_lazy_reads_after_random_edits_equal_a_reloaded_map(boxes):
    boxes.add_class("floor")
    boxes.finish_encoding()
    rng = np.random.default_rng(0)
    for index in range(30):
        apply_random_edit(boxes, rng)
        points = rng.choice(SURFACE_POINTS, 20)
        result = boxes.query(points)
        if index % 6 == 5:
            view = render_view(boxes)
            reloaded = copy_map(boxes)
            reloaded._backbone.recognizer.get_arrays()
            assert_same_view(result, reloaded.query(points))
            assert_same_view(view, render_view(reloaded))


def test_click_shows_at_once_and_its_removal_is_exact(boxes):
    boxes.add_label(OBJECT_POINTS["floor"], "floor")
    boxes.add_class("wall")
    boxes.finish_encoding()
    expected = render_view(boxes)
    label = boxes.add_label(OBJECT_POINTS["crate"], "ceiling")
    assert query_class_name(boxes, OBJECT_POINTS["crate"]) == "ceiling"
    boxes.finish_encoding()
    boxes.remove_label(label.id)
    assert_same_view(render_view(boxes), expected)


def test_restored_label_has_its_examples_again(boxes):
    label = boxes.add_label(OBJECT_POINTS["crate"], "crate")
    expected = render_view(boxes)
    boxes.remove_label(label.id)
    render_view(boxes)
    boxes.revise_label(label.id)
    assert_same_view(render_view(boxes), expected)


def test_stored_map_shows_the_same_without_encoding(boxes, tmp_path):
    boxes.add_label(OBJECT_POINTS["crate"], "crate")
    boxes.add_class("ground", description="a floor")
    boxes.finish_encoding()
    boxes.save(tmp_path / "boxes.map")
    loaded = Mapper.load(tmp_path / "boxes.map", "cpu")
    assert loaded.get_feature_status() == boxes.get_feature_status()
    assert loaded.get_class_description("ground") == "a floor"
    assert_same_view(render_view(loaded), render_view(boxes))

    boxes.save(tmp_path / "private.map", images=False)
    private = Mapper.load(tmp_path / "private.map", "cpu")
    assert private.get_feature_status().encoded_keyframes == 0


def test_features_follow_a_loop_closure(office, office_scene):
    office.add_class("sofa")
    keyframes = list(office.keyframes.values())
    poses = [create_x_translation(1.5) @ keyframe.pose for keyframe in keyframes]
    office.correct_poses([keyframe.stamp for keyframe in keyframes], poses)
    office.finish_encoding()
    points = get_true_points(office_scene, "sofa") + (1.5, 0, 0)
    assert compute_recall(office, points, "sofa") > 0.7


def test_equal_steps_give_equal_maps_and_geometry_comes_first(early_encoding):
    views = []
    for _ in range(2):
        mapper = build_map(BOX_FRAMES, FIRST_ENCODING_STEP - 1)
        mapper.add_class("box")
        assert mapper.get_feature_status().encoded_keyframes == 0
        mapper.train(steps=35)
        assert mapper.get_feature_status().encoded_keyframes == 2
        views.append(render_view(mapper))
    assert views[0].labels.any()
    assert_same_view(*views)


def test_time_limited_training_encodes_an_older_map(early_encoding):
    mapper = build_map(BOX_FRAMES, FIRST_ENCODING_STEP, feature_model="none")
    assert mapper.get_feature_status().state == "off"
    with pytest.raises(InputError, match="feature_model is 'none'"):
        mapper.search_text("box")
    mapper.config = Config()
    mapper.train(seconds=0)
    assert mapper.get_feature_status().waiting_keyframes == len(mapper.keyframes)
    while mapper.get_feature_status().state in ("loading", "encoding"):
        assert not mapper.converged
        mapper.train(seconds=0.05)
    assert mapper.get_feature_status().encoded_keyframes == len(mapper.keyframes)


def test_missing_models_leave_clicks_working_and_name_the_remedy(tmp_path, early_encoding):
    mapper = build_map(BOX_FRAMES, FIRST_ENCODING_STEP, feature_model=str(tmp_path))
    assert mapper.get_feature_status().state == "unavailable"
    assert any("download-models" in warning for warning in mapper.status().warnings)
    mapper.add_label(OBJECT_POINTS["crate"], "crate")
    assert query_class_name(mapper, OBJECT_POINTS["crate"]) == "crate"
    with pytest.raises(InputError, match="download-models"):
        mapper.search_text("box")


def test_features_stay_within_their_part_of_field_memory(monkeypatch):
    monkeypatch.setattr(recognizer, "MAX_FIELD_MEMORY_FRACTION", 0.004)
    mapper = build_map(BOX_FRAMES, 1, field_memory=100)
    byte_count = mapper.status().field_bytes
    mapper.finish_encoding()
    assert mapper.get_feature_status().encoded_keyframes == 2
    assert mapper.status().field_bytes > byte_count + 400_000
    assert any("are not encoded" in warning for warning in mapper.status().warnings)


def test_moved_object_keeps_its_class():
    poses = np.stack([look_at((-1.6, y, 1.2), (0.6, -0.6, 0.3)) for y in (-1.0, -0.5, 0.0)])

    def render_crate(y_m):
        room = Room(extra=[("box", (0.2, y_m - 0.25, 0.0), (0.7, y_m + 0.25, 0.5))])
        return [room.render(CAMERA, pose) for pose in poses]

    mapper = add_room_frames(poses, render_crate(-1.15))
    mapper.train(steps=40)
    mapper.add_label((-0.2, -0.6, 0.0), "floor")
    mapper.add_label((0.2, -1.15, 0.25), "KLT-4")
    mapper.finish_encoding()
    add_room_frames(poses, render_crate(-0.15), mapper=mapper, start=2.0).train(steps=40)
    mapper.finish_encoding()
    for state in (mapper, copy_map(mapper)):
        assert compute_recall(state, [(0.2, -0.15, 0.25)], "KLT-4") == 1
        assert query_class_name(state, (0.45, -1.15, 0.0)) == "floor"


@pytest.mark.parametrize("text, count", [("", 1), (" ", 1), (3, 1), ("x" * 600, 1), ("box", 0)])
def test_bad_search_is_refused(boxes, text, count):
    with pytest.raises(InputError):
        boxes.search_text(text, count)
