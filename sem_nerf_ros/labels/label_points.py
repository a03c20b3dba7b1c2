"""The points of the labels, as seeds on the surface graph. An edit costs as much as its label."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import HOST, Array
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.results import Label
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.supersession import (
    PointTable,
    create_point_table,
    unlink_row,
    update_points,
)

NO_ROWS = np.zeros(0, np.int32)


class Seeds(NamedTuple):
    patches: np.ndarray  # (n,) int32
    class_ids: np.ndarray  # (n,) int32


class SeedLists(NamedTuple):
    """For each patch, a linked list of the rows that are its seeds, newest label first."""

    first_rows: Array  # (patches,)
    next_rows: Array  # (rows,)
    patches: Array  # (rows,) the patch at each point, or 0
    is_linked: Array  # (rows,)


class LabelEntry(NamedTuple):
    label: Label
    serial: int
    rows: np.ndarray


@HostFunction
def _link_rows(lists: SeedLists, serials: Array, rows: Array, is_seed: Array) -> Array:
    """Link the `rows` in the mask `is_seed`, unlink the others, and return those that changed."""
    is_changed = np.zeros(len(rows), np.bool_)
    for index, row in enumerate(rows):
        patch = lists.patches[row]
        if not patch or lists.is_linked[row] == is_seed[index]:
            continue
        is_changed[index] = True
        lists.is_linked[row] = is_seed[index]
        if not is_seed[index]:
            unlink_row(lists.first_rows, lists.next_rows, patch, row)
            continue
        previous = 0
        following = lists.first_rows[patch]
        while following and serials[following] > serials[row]:
            previous = following
            following = lists.next_rows[following]
        lists.next_rows[row] = following
        if previous:
            lists.next_rows[previous] = row
        else:
            lists.first_rows[patch] = row
    return is_changed


@HostFunction
def _list_rows(lists: SeedLists, patches: Array) -> Array:
    rows = [np.int32(0) for _ in range(0)]  # typed, and empty
    for patch in patches:
        row = lists.first_rows[patch]
        while row:
            rows.append(row)
            row = lists.next_rows[row]
    return np.array(rows)


class LabelPoints:
    """Each point of a label that is not orphaned has a row in `table` and in `lists`.

    A point is a seed if it has a patch and is not superseded. `find_patches` maps (n, 3) points
    in grid units to their patches.
    """

    def __init__(
        self, grid_frame: GridFrame, find_patches: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._grid_frame = grid_frame
        self._find_patches = find_patches
        self.table = create_point_table(1)
        self.lists = SeedLists._make([*np.zeros((3, 1), np.int32), np.zeros(1, bool)])
        self.row_count = 1  # including row 0 and the free rows
        self.superseded_label_ids: set[str] = set()  # all their points are superseded
        self._entries: dict[str, LabelEntry] = {}
        self._label_ids_by_serial: dict[int, str] = {}
        self._serials: dict[str, int] = {}  # of the orphaned labels too
        self._last_serial = 0
        self._free_rows: list[int] = []

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def sync_labels(self, store: LabelStore) -> tuple[Seeds, Seeds]:
        """Apply the differences from the last call, and return the removed and the added seeds.

        The hierarchy of the classes must be the same in all calls.
        """
        self._update_serials(store)
        ancestor_paths = store.classes.compute_ancestor_paths()
        labels = {key: label for key, label in store.labels.items() if key not in store.orphaned}
        removed_ids = [
            key
            for key, entry in self._entries.items()
            if labels.get(key) is not entry.label or entry.serial != self._serials[key]
        ]
        removed_rows = np.concatenate([NO_ROWS, *map(self._remove_entry, removed_ids)])
        uncovered_rows = update_points(self.table, ancestor_paths, removed_rows, -1)
        uncovered_rows = uncovered_rows[~np.isin(uncovered_rows, removed_rows)]
        removed_seeds, _ = self._update_links(removed_rows, np.zeros(len(removed_rows), bool))
        self._free_rows += removed_rows.tolist()

        added_rows = self._add_entries([labels[key] for key in labels if key not in self._entries])
        # A merged class has several ids, which must propagate as one.
        paths = ancestor_paths[self.table.class_ids[added_rows]]
        depths = np.count_nonzero(paths, axis=1) - 1
        self.table.class_ids[added_rows] = paths[np.arange(len(paths)), depths]
        covered_rows = update_points(self.table, ancestor_paths, added_rows, 1)

        rows = np.concatenate([uncovered_rows, covered_rows, added_rows])
        covered_seeds, added_seeds = self._update_links(rows, self._mask_current_rows(rows))
        self._update_superseded_ids(rows)
        return Seeds(*map(np.concatenate, zip(removed_seeds, covered_seeds))), added_seeds

    def relocate_points(self, patch_count: int) -> np.ndarray:
        """Find every point's patch again. Returns the patches that have lost or gained a point."""
        rows = np.concatenate([NO_ROWS, *(entry.rows for entry in self._entries.values())])
        patches = self._find_patches(self.table.positions[rows])
        old_patches = self.lists.patches[rows]
        is_moved = patches != old_patches
        rows = rows[is_moved]
        self._update_links(rows, np.zeros(len(rows), bool))
        first_rows = self.lists.first_rows
        first_rows = np.pad(first_rows, (0, patch_count - len(first_rows)))
        self.lists = self.lists._replace(first_rows=first_rows)
        self.lists.patches[rows] = patches[is_moved]
        self._update_links(rows, self._mask_current_rows(rows))
        return np.concatenate([old_patches[is_moved], patches[is_moved]])

    def list_seeds(self, patches: np.ndarray) -> Seeds:
        return self._get_seeds(_list_rows(self.lists, patches))

    def _update_serials(self, store: LabelStore) -> None:
        """Serials rise in the order of `store.labels`. A label keeps its serial if it can."""
        serials = {}
        previous_serial = 0
        for label_id in store.labels:
            serial = self._serials.get(label_id, 0)
            if serial <= previous_serial:
                serial = self._last_serial = self._last_serial + 1
            serials[label_id] = previous_serial = serial
        self._serials = serials

    def _remove_entry(self, label_id: str) -> np.ndarray:
        entry = self._entries.pop(label_id)
        del self._label_ids_by_serial[entry.serial]
        self.superseded_label_ids.discard(label_id)
        return entry.rows

    def _add_entries(self, labels: list[Label]) -> np.ndarray:
        if not labels:
            return NO_ROWS
        counts = [len(label.points) for label in labels]
        serials = [self._serials[label.id] for label in labels]
        points = self._grid_frame.to_grid_units(np.vstack([label.points for label in labels]))
        patches = self._find_patches(points)
        rows = self._allocate_rows(len(points))
        self.table.positions[rows] = points
        self.table.class_ids[rows] = np.repeat([label.class_id for label in labels], counts)
        self.table.serials[rows] = np.repeat(serials, counts)
        self.table.superseder_counts[rows] = 0
        self.lists.patches[rows] = patches
        for label, serial, label_rows in zip(labels, serials, np.split(rows, np.cumsum(counts))):
            self._entries[label.id] = LabelEntry(label, serial, label_rows)
            self._label_ids_by_serial[serial] = label.id
        return rows

    def _allocate_rows(self, count: int) -> np.ndarray:
        used_count = self.row_count
        self.row_count += max(count - len(self._free_rows), 0)
        self._free_rows += range(used_count, self.row_count)

        def grow_column(column: np.ndarray) -> np.ndarray:
            return HOST.ensure_capacity(column, self.row_count, used_count)

        self.table = PointTable._make([*map(grow_column, self.table[:-1]), self.table.first_rows])
        self.lists = SeedLists(self.lists.first_rows, *map(grow_column, self.lists[1:]))
        rows = np.array(self._free_rows[-count:], np.int32)
        del self._free_rows[-count:]
        return rows

    def _mask_current_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.table.superseder_counts[rows] == 0

    def _update_links(self, rows: np.ndarray, is_seed: np.ndarray) -> tuple[Seeds, Seeds]:
        """Return the removed and the added seeds."""
        is_changed = _link_rows(self.lists, self.table.serials, rows, is_seed)
        removed_rows = rows[is_changed & ~is_seed]
        return self._get_seeds(removed_rows), self._get_seeds(rows[is_changed & is_seed])

    def _get_seeds(self, rows: np.ndarray) -> Seeds:
        return Seeds(self.lists.patches[rows], self.table.class_ids[rows])

    def _update_superseded_ids(self, rows: np.ndarray) -> None:
        for serial in set(self.table.serials[rows].tolist()):
            label_id = self._label_ids_by_serial[serial]
            if self._mask_current_rows(self._entries[label_id].rows).any():
                self.superseded_label_ids.discard(label_id)
            else:
                self.superseded_label_ids.add(label_id)
