"""Scores, blending, search and suggestions, on parts of three kinds with known descriptors."""

import numpy as np
import pytest
from scipy.special import expit

from sem_nerf_ros.features.tokens import LANGUAGE_WIDTH
from sem_nerf_ros.recognition.blending import MassScale, RankedClasses, blend_classes
from sem_nerf_ros.recognition.descriptors import (
    DESCRIPTOR_WIDTH,
    LANGUAGE,
    PartDescriptors,
)
from sem_nerf_ros.recognition.parameters import BlendParameters, ScoreParameters
from sem_nerf_ros.recognition.score_cache import ScoreCache
from sem_nerf_ros.recognition.scoring import ClassEvidence, ClassScorer, CommonNames
from sem_nerf_ros.recognition.search import rank_parts, suggest_names

KINDS = np.array([-1, 0, 0, 1, 1, 2])  # part 0 has no features
TEXTS = np.eye(3, LANGUAGE_WIDTH, dtype=np.float32)


def create_parts():
    codes = np.zeros((len(KINDS), DESCRIPTOR_WIDTH), np.int8)
    for part, kind in enumerate(KINDS[1:], 1):
        codes[part, 16 * kind : 16 * (kind + 1)] = 100
        codes[part, LANGUAGE.start + kind] = 25
    coverage = np.array([0, 1, 0.5, 1, 1, 1], np.float32)
    return PartDescriptors(codes, np.full(len(KINDS), 0.1, np.float32), coverage)


PARTS = create_parts()
ROWS = np.arange(len(KINDS), dtype=np.int32)


def create_scorer(evidence, parts=PARTS):
    return ClassScorer(parts, evidence, CommonNames(parts, TEXTS), ScoreParameters())


def create_click(part, text=None):
    return ClassEvidence([PARTS.select_rows([part])], text, is_clicked=True)


def classify_parts(evidence, nearest_classes, costs):
    """Return the class and the confidence of one patch for each part. Class ids start at 1."""
    scores = ScoreCache(PARTS.coverage > 0)
    scores.set_scorers(dict(enumerate(map(create_scorer, evidence), start=1)))
    scores.update_parts(ROWS)
    path_ids = np.zeros((len(KINDS), 3), np.int32)
    path_ids[:, 0] = nearest_classes
    path_costs = np.full(path_ids.shape, np.inf, np.float32)
    path_costs[:, 0] = costs
    paths = RankedClasses(path_ids, path_costs)
    result = RankedClasses(*map(np.zeros_like, paths))
    blend_classes(ROWS, paths, ROWS, scores.table, BlendParameters(), MassScale(0.0, 1.0), result)
    masses = np.exp(-result.costs)
    return result.class_ids[:, 0].tolist(), masses[:, 0] / (1 + masses.sum(axis=1))


def test_features_decide_distant_surface_and_paths_decide_featureless_surface():
    classes, confidence = classify_parts([create_click(1), create_click(3)], 2, 3.0)
    assert classes[:5] == [2, 1, 1, 2, 2]
    assert confidence[2] > 0.3 > confidence[5]


def test_confidence_is_lower_while_few_classes_are_taught():
    _, few = classify_parts([create_click(1), create_click(3)], 2, 3.0)
    _, many = classify_parts([create_click(1), *[create_click(3)] * 30], 2, 3.0)
    assert many[2] > few[2] + 0.05


def test_near_click_outweighs_features():
    classes, _ = classify_parts([create_click(1), create_click(3)], 2, [9, 9, 0.001, 9, 9, 9])
    assert classes[1:3] == [1, 2]


def test_single_name_is_confident_only_where_it_fits():
    classes, confidence = classify_parts([ClassEvidence([], TEXTS[1], False)], 0, np.inf)
    assert classes[3:5] == [1, 1]
    assert (confidence > 0.3).tolist() == [False, False, False, True, True, False]


def test_name_that_only_ties_with_wall_is_not_confident():
    codes = np.zeros((1, DESCRIPTOR_WIDTH), np.int8)
    codes[0, LANGUAGE.start : LANGUAGE.start + 2] = 12  # text 0, which is "wall", and text 1
    parts = PartDescriptors(codes, np.ones(1, np.float32), np.ones(1, np.float32))
    wall, other = (
        create_scorer(ClassEvidence([], text, False), parts).score_parts(ROWS[:1])
        for text in TEXTS[:2]
    )
    assert expit(wall.log_odds[0]) > 0.3 > expit(other.log_odds[0])


def test_misleading_name_has_no_effect_on_a_clicked_class():
    named, anonymous = (
        create_scorer(create_click(1, text)).score_parts(ROWS) for text in (TEXTS[1], None)
    )
    assert np.array_equal(named, anonymous)


def test_search_returns_the_best_seen_part_of_each_object():
    matches = list(rank_parts(PARTS, np.array([0, 1, 1, 2, 3, 4]), TEXTS[0]))
    assert [part for part, _ in matches] == [1, 3, 4, 5]
    assert matches[0][1] > 3 > matches[1][1]


def test_suggestions_mix_classes_and_common_names():
    common_scores = {"box": 3.0, "chair": 2.0, "cat": 1.0}
    suggestions = suggest_names({"KLT-4": 0.3}, {}, common_scores, ["KLT-4", "seats/Chair"])
    assert list(suggestions) == ["box", "KLT-4", "seats/Chair", "cat"]
    assert sum(suggestions.values()) == pytest.approx(1)
