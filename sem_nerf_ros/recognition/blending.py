"""Combines the path costs from clicks with the class scores of features, for each patch.

A class's logit is `score - path_weight * log(path cost + offset)`. The logarithm lets a near click
outweigh any score, and leaves distant surface to the features.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.recognition.descriptors import NO_EXAMPLES
from sem_nerf_ros.recognition.parameters import BlendParameters
from sem_nerf_ros.recognition.score_cache import (
    RANKED_CLASS_COUNT,
    ScoreCache,
    ScoreTable,
    insert_ranked,
    rank_classes,
)

MAX_LOG_ODDS = 5.0


class RankedClasses(NamedTuple):
    """The best classes of each patch, best first. Unused entries have class 0."""

    class_ids: np.ndarray  # (patches, RANKED_CLASS_COUNT) int32
    costs: np.ndarray  # (patches, RANKED_CLASS_COUNT) float32


class MassScale(NamedTuple):
    """log(mass) = decay_per_cost * (unit_cost - cost), where "none of these" has a mass of 1."""

    unit_cost: float
    decay_per_cost: float


@jitable
def _rank_logits(
    paths: RankedClasses,
    patch: int,
    part: int,
    table: ScoreTable,
    parameters: BlendParameters,
    rows: Array,
    logits: Array,
) -> None:
    """Write the best rows of `table` for the patch, and their logits."""
    for rank in range(RANKED_CLASS_COUNT):
        rows[rank] = 0
        logits[rank] = -np.inf
    nearest_class = paths.class_ids[patch, 0]
    if not table.has_features[part] or (nearest_class and not table.row_of_class[nearest_class]):
        return
    offset = parameters.path_cost_offset
    for rank in range(RANKED_CLASS_COUNT):
        row = table.row_of_class[paths.class_ids[patch, rank]]
        cost = paths.costs[patch, rank]
        if row and cost < parameters.max_path_cost:
            closeness = math.log((parameters.max_path_cost + offset) / (cost + offset))
            logit = np.float32(table.scores[row, part] + parameters.path_weight * closeness)
            insert_ranked(table.class_ids, rows, logits, row, logit)
    for rank in range(RANKED_CLASS_COUNT):
        row = table.best_rows[part, rank]
        is_new = row != 0
        for other_rank in range(RANKED_CLASS_COUNT):
            is_new &= rows[other_rank] != row
        if is_new:
            insert_ranked(table.class_ids, rows, logits, row, table.scores[row, part])


@HostFunction
def blend_classes(
    patches: Array,
    paths: RankedClasses,
    part_of_patch: Array,
    table: ScoreTable,
    parameters: BlendParameters,
    scale: MassScale,
    result: RankedClasses,
) -> Array:
    """Write the rows `patches` of `result`, and return a mask of those that changed.

    A patch keeps its `paths` if its part has no features, or if its nearest class has no scores.
    """
    is_changed = np.zeros(len(patches), np.bool_)
    rows = np.empty(RANKED_CLASS_COUNT, np.int32)
    logits = np.empty(RANKED_CLASS_COUNT, np.float32)
    class_count = np.count_nonzero(table.class_ids)
    penalty_weight = 1 / (1 + (class_count / parameters.half_penalty_class_count) ** 2)
    for index, patch in enumerate(patches):
        part = part_of_patch[patch]
        _rank_logits(paths, patch, part, table, parameters, rows, logits)
        top_log_mass = 0.0
        if rows[0]:
            closeness = (logits[0] - table.scores[rows[0], part]) / parameters.path_weight
            log_odds = table.log_odds[rows[0], part] + parameters.path_confidence_weight * closeness
            log_odds -= penalty_weight * table.few_class_penalties[rows[0]]
            total = 1.0
            for rank in range(1, RANKED_CLASS_COUNT):
                total += math.exp((logits[rank] - logits[0]) / parameters.temperature)
            top_log_mass = min(log_odds, MAX_LOG_ODDS) - math.log(total)
        for rank in range(RANKED_CLASS_COUNT):
            class_id = paths.class_ids[patch, rank]
            cost = paths.costs[patch, rank]
            if rows[0]:
                class_id = table.class_ids[rows[rank]]
                log_mass = top_log_mass + (logits[rank] - logits[0]) / parameters.temperature
                cost = np.float32(scale.unit_cost - log_mass / scale.decay_per_cost)
            if class_id != result.class_ids[patch, rank] or cost != result.costs[patch, rank]:
                is_changed[index] = True
                result.class_ids[patch, rank] = class_id
                result.costs[patch, rank] = cost
    return is_changed


def compile_blending() -> None:
    """Compile the host functions that otherwise first run once the models have loaded."""
    indices = np.zeros(1, np.int32)
    NO_EXAMPLES.compute_similarities(NO_EXAMPLES)
    table = ScoreCache(np.zeros(1, bool)).table
    rank_classes(table, indices.astype(np.int64))
    shape = 1, RANKED_CLASS_COUNT
    paths = RankedClasses(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
    blend_classes(indices, paths, indices, table, BlendParameters(), MassScale(0.0, 1.0), paths)
