"""The scores of all classes on all parts, computed for a part only when it is read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import HOST, Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.core.classes import ID_COUNT
from sem_nerf_ros.recognition.scoring import ClassScorer

RANKED_CLASS_COUNT = 3
# With more outdated classes, the fixed cost of each dominates, so all parts are scored at once.
MAX_LAZY_CLASS_COUNT = 64


class ScoreTable(NamedTuple):
    """Each class that has examples or a text has a row. Row 0 stands for the other classes."""

    class_ids: np.ndarray  # (rows,) int32; 0 in an unused row
    row_of_class: np.ndarray  # (ID_COUNT,) int32
    scores: np.ndarray  # (rows, parts) float32, see `ClassScores`
    log_odds: np.ndarray  # (rows, parts) float32
    few_class_penalties: np.ndarray  # (rows,) float32, see `ScoreParameters`
    best_rows: np.ndarray  # (parts, RANKED_CLASS_COUNT) int32, by descending score
    has_features: np.ndarray  # (parts,) bool


@jitable
def insert_ranked(class_ids: Array, rows: Array, values: Array, row: int, value: float) -> None:
    """Insert into arrays that are sorted by descending value and then by class id."""
    rank = len(values)
    while rank and (
        value > values[rank - 1]
        or (value == values[rank - 1] and class_ids[row] < class_ids[rows[rank - 1]])
    ):
        rank -= 1
        if rank + 1 < len(values):
            rows[rank + 1] = rows[rank]
            values[rank + 1] = values[rank]
    if rank < len(values):
        rows[rank] = row
        values[rank] = value


@HostFunction
def rank_classes(table: ScoreTable, parts: Array) -> None:
    """Write the rows `parts` of `table.best_rows`."""
    rows = np.zeros((len(parts), RANKED_CLASS_COUNT), np.int32)
    values = np.full(rows.shape, -np.inf, np.float32)
    for row in np.flatnonzero(table.class_ids):
        for index, part in enumerate(parts):
            score = table.scores[row, part]
            if score >= values[index, RANKED_CLASS_COUNT - 1]:
                insert_ranked(table.class_ids, rows[index], values[index], row, score)
    for index, part in enumerate(parts):
        for rank in range(RANKED_CLASS_COUNT):
            table.best_rows[part, rank] = rows[index, rank]


class ScoreCache:
    """The columns of `table` are valid for the parts passed to `update_parts` since an edit."""

    def __init__(self, has_features: np.ndarray) -> None:
        part_count = len(has_features)
        self.table = ScoreTable(
            class_ids=np.zeros(1, np.int32),
            row_of_class=np.zeros(ID_COUNT, np.int32),
            scores=np.zeros((1, part_count), np.float32),
            log_odds=np.zeros((1, part_count), np.float32),
            few_class_penalties=np.zeros(1, np.float32),
            best_rows=np.zeros((part_count, RANKED_CLASS_COUNT), np.int32),
            has_features=has_features,
        )
        self.scorers: dict[int, ClassScorer] = {}  # by class id
        self._free_rows: list[int] = []
        self._revision = 0
        self._row_revisions = np.zeros(1, np.int64)  # of each row's scorer; 0 in an unused row
        self._part_revisions = np.zeros(part_count, np.int64)  # at which each part was scored

    def set_scorers(self, scorers: dict[int, ClassScorer]) -> None:
        """`scorers` is keyed by class id. A class whose scorer is the same object stays valid."""
        for class_id in self.scorers.keys() - scorers.keys():
            row = self.table.row_of_class[class_id]
            self.table.class_ids[row] = self.table.row_of_class[class_id] = 0
            self._row_revisions[row] = 0
            self._free_rows.append(row)
            self._revision += 1
        for class_id, scorer in scorers.items():
            if scorer is not self.scorers.get(class_id):
                row = self.table.row_of_class[class_id] or self._allocate_row(class_id)
                self._revision += 1
                self._row_revisions[row] = self._revision
                self.table.few_class_penalties[row] = scorer.few_class_penalty
        self.scorers = scorers

    def update_parts(self, parts: np.ndarray) -> None:
        """`parts` may repeat an index."""
        revisions = self._part_revisions
        parts = np.flatnonzero(np.bincount(parts[revisions[parts] < self._revision]))
        if not len(parts):
            return
        rows = np.flatnonzero(self._row_revisions > revisions[parts].min())
        if len(rows) > MAX_LAZY_CLASS_COUNT:
            parts = np.flatnonzero(revisions < self._revision)
            rows = np.flatnonzero(self._row_revisions > revisions.min())
        table = self.table
        for row in rows.tolist():
            outdated = parts[revisions[parts] < self._row_revisions[row]]
            result = self.scorers[table.class_ids[row]].score_parts(outdated)
            table.scores[row, outdated], table.log_odds[row, outdated] = result
        rank_classes(table, parts)
        revisions[parts] = self._revision

    def _allocate_row(self, class_id: int) -> int:
        if not self._free_rows:
            old_count = len(self._row_revisions)

            def grow_rows(array: np.ndarray) -> np.ndarray:
                return HOST.ensure_capacity(array, old_count + 1, old_count)

            self.table = self.table._replace(
                class_ids=grow_rows(self.table.class_ids),
                scores=grow_rows(self.table.scores),
                log_odds=grow_rows(self.table.log_odds),
                few_class_penalties=grow_rows(self.table.few_class_penalties),
            )
            self._row_revisions = grow_rows(self._row_revisions)
            self._free_rows += range(len(self._row_revisions) - 1, old_count - 1, -1)
        row = self._free_rows.pop()
        self.table.class_ids[row] = class_id
        self.table.row_of_class[class_id] = row
        return row
