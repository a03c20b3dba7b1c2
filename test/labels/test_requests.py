"""The questions that the map asks."""

from dataclasses import replace

import numpy as np
import pytest
from box_maps import (
    OBJECT_POINTS,
    TRAIN,
    build_map,
    compute_class_fraction,
    copy_map,
    find_object_name,
    query_class_name,
)
from scipy.spatial.distance import pdist

from sem_nerf_ros import Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import transform_points

STRATEGIES = Config.get_specs()["request_strategy"].choices


def set_strategy(mapper, strategy):
    mapper.config = replace(mapper.config, request_strategy=strategy)
    return mapper


def get_ids(requests):
    return [request.id for request in requests]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_requests_are_available_without_training_and_their_pixels_show_their_points(strategy):
    mapper = build_map(
        TRAIN.subsample_frames(6).select_streams("depth"), 0, request_strategy=strategy
    )
    requests = mapper.requests(4)
    scores = [request.score for request in requests]
    assert len(requests) == 4
    assert scores == sorted(scores, reverse=True)
    for request in requests:
        keyframe = mapper.keyframes[request.keyframe]
        (u, v) = request.pixel
        depth = mapper.keyframe_images(keyframe.id).depth
        pixel_point = transform_points(keyframe.pose, keyframe.camera.unproject(depth)[v, u])
        assert np.linalg.norm(pixel_point - request.point) < 0.05
        assert request.candidates == ()


def test_batch_covers_different_objects_and_few_answers_label_all(blank):
    assert len({find_object_name(request.point) for request in blank.requests(6)}) >= 3
    for _ in range(14):
        for request in blank.requests(1):
            blank.answer(request.id, find_object_name(request.point))
    assert min(compute_class_fraction(blank, name, name) for name in OBJECT_POINTS) > 0.85


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_requests_do_not_repeat(blank, strategy):
    requests = []
    for index in range(10):
        requests += set_strategy(blank, strategy).requests(1)
        blank.answer(requests[-1].id, None if index % 3 else find_object_name(requests[-1].point))
        blank.train(steps=1)
        if index == 5:
            blank = copy_map(blank)
    assert len(set(get_ids(requests))) == 10
    assert pdist([request.point for request in requests]).min() > 0.1


@pytest.mark.parametrize("strategy", ["gain", "entropy"])
def test_ids_are_stable_and_count_is_capped(blank, strategy):
    blank.config = replace(blank.config, max_requests=5, request_strategy=strategy)
    first = blank.requests(100)
    assert len(first) == 5
    assert get_ids(blank.requests(5)) == get_ids(first)
    assert get_ids(blank.requests(2)) == get_ids(first)[:2]
    blank.train(steps=5)
    assert (
        set(get_ids(blank.requests(5)))
        == set(get_ids(first))
        == set(get_ids(copy_map(blank).requests(5)))
    )
    assert blank.requests(0) == []


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_redundant_request_is_withdrawn_but_can_still_be_answered(blank, strategy):
    (request,) = set_strategy(blank, strategy).requests(1)
    blank.add_label(request.point, "first guess")
    assert request.id not in get_ids(blank.requests(16))
    blank.answer(request.id, "second thought")
    assert query_class_name(blank, request.point) == "second thought"


def test_only_the_first_answer_with_a_class_counts(blank):
    (request,) = blank.requests(1)
    assert blank.answer(request.id, None) is None is blank.answer(request.id, None)
    assert not blank.labels
    label = blank.answer(request.id, "table")
    assert blank.answer(request.id, "chair") is label is blank.answer(request.id, None)
    assert list(blank.labels) == [request.id]
    assert query_class_name(blank, request.point) == "table"
    assert "chair" not in blank.classes
    blank.remove_label(label.id)
    with pytest.raises(InputError, match="was removed"):
        blank.answer(request.id, "table")
    assert not blank.labels


def test_candidates_use_current_class_names(taught):
    taught.name_classes(TRAIN.names)
    requests = taught.requests(5)
    is_correct = [find_object_name(request.point) in request.candidates for request in requests]
    assert requests
    assert np.mean(is_correct) > 0.7
    for request in requests:
        assert list(request.probabilities) == sorted(request.probabilities, reverse=True)
        assert sum(request.probabilities) < 1.001
        assert len(set(request.candidates)) == len(request.probabilities)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_first_request_is_where_label_images_are_void(strategy):
    def read_labels_without_crate(frame):
        labels = TRAIN.read_images(frame).labels
        return np.where(labels == 3, 0, labels)

    mapper = build_map(
        replace(TRAIN, readers={**TRAIN.readers, "labels": read_labels_without_crate}),
        30,
        request_strategy=strategy,
    )
    assert find_object_name(mapper.requests(1)[0].point) == "crate"
