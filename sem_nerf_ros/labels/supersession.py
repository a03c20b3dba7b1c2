"""Which label points a newer label replaces. Points are in grid units.

A point is superseded by a point of a newer label within SUPERSEDE_RADIUS_UNITS, unless that label
has the same class or an ancestor of it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.field.blocks import hash_coordinates

SUPERSEDE_RADIUS_UNITS = 3.0
CELL_UNITS = 2 * SUPERSEDE_RADIUS_UNITS  # so that a neighbourhood overlaps 8 cells
BUCKET_COUNT = 1 << 16


class PointTable(NamedTuple):
    """A spatial hash table with chaining. Row 0 terminates a chain."""

    positions: Array  # (rows, 3) float32
    class_ids: Array  # (rows,)
    serials: Array  # (rows,) of the points' labels; higher is newer
    superseder_counts: Array  # (rows,)
    next_rows: Array  # (rows,)
    first_rows: Array  # (BUCKET_COUNT,)


def create_point_table(row_count: int) -> PointTable:
    columns = np.zeros((4, row_count), np.int32)
    positions = np.zeros((row_count, 3), np.float32)
    return PointTable._make([positions, *columns, np.zeros(BUCKET_COUNT, np.int32)])


@jitable
def _get_cell(table: PointTable, row: int, offset: float) -> tuple[int, int, int]:
    return (
        math.floor(table.positions[row, 0] / CELL_UNITS + offset),
        math.floor(table.positions[row, 1] / CELL_UNITS + offset),
        math.floor(table.positions[row, 2] / CELL_UNITS + offset),
    )


@jitable
def _get_bucket(x: int, y: int, z: int) -> int:
    """The low bits are the coordinates' parities, so that adjacent cells never share a bucket."""
    parities = (x & 1) | (y & 1) << 1 | (z & 1) << 2
    return (hash_coordinates(x >> 1, y >> 1, z >> 1) << 3 | parities) & (BUCKET_COUNT - 1)


@jitable
def _is_superseding(table: PointTable, ancestor_paths: Array, newer: int, older: int) -> bool:
    for depth in range(ancestor_paths.shape[1]):
        if ancestor_paths[table.class_ids[older], depth] == table.class_ids[newer]:
            return False
    squared_distance = 0.0
    for axis in range(3):
        squared_distance += (
            np.float64(table.positions[newer, axis] - table.positions[older, axis]) ** 2
        )
    return squared_distance <= SUPERSEDE_RADIUS_UNITS**2


@HostFunction
def update_points(table: PointTable, ancestor_paths: Array, rows: Array, step: int) -> Array:
    """Insert `rows` if `step` is 1, or delete them if it is -1.

    Returns the rows that have become or ceased to be superseded. The result may repeat a row.
    """
    changed_rows = [np.int32(0) for _ in range(0)]  # typed, and empty
    for row in rows:
        x, y, z = _get_cell(table, row, -0.5)
        for corner in range(8):
            other = table.first_rows[
                _get_bucket(x + (corner & 1), y + (corner >> 1 & 1), z + (corner >> 2))
            ]
            while other:
                if table.serials[other] != table.serials[row]:
                    is_newer = table.serials[other] > table.serials[row]
                    newer, older = (other, row) if is_newer else (row, other)
                    if _is_superseding(table, ancestor_paths, newer, older):
                        table.superseder_counts[older] += step
                        if table.superseder_counts[older] == max(step, 0):
                            changed_rows.append(older)
                other = table.next_rows[other]

        x, y, z = _get_cell(table, row, 0.0)
        bucket = _get_bucket(x, y, z)
        if step > 0:
            table.next_rows[row] = table.first_rows[bucket]
            table.first_rows[bucket] = row
        else:
            unlink_row(table.first_rows, table.next_rows, bucket, row)
    return np.array(changed_rows)


@jitable
def unlink_row(first_rows: Array, next_rows: Array, chain: int, row: int) -> None:
    """Remove `row` from the linked list that starts at `first_rows[chain]`."""
    previous = first_rows[chain]
    if previous == row:
        first_rows[chain] = next_rows[row]
        return
    while next_rows[previous] != row:
        previous = next_rows[previous]
    next_rows[previous] = next_rows[row]


def mask_unsuperseded_points(
    points: np.ndarray, class_ids: np.ndarray, serials: np.ndarray, ancestor_paths: np.ndarray
) -> np.ndarray:
    """Return a mask of the (n, 3) `points` that no label with a higher serial supersedes."""
    table = create_point_table(len(points) + 1)
    table.positions[1:] = points
    table.class_ids[1:] = class_ids
    table.serials[1:] = serials
    update_points(table, ancestor_paths, np.arange(1, len(points) + 1, dtype=np.int32), 1)
    return table.superseder_counts[1:] == 0
