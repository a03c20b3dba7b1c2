"""The ancestry of a saved map, which shows whether one state of a map descends from another.

A lineage is a list of `[branch_id, revision]` pairs, oldest first. Each mapper that changes the
map appends one branch, so the list grows with the number of runs and not with that of saves.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

Branches = Sequence[Sequence[Any]]


class Lineage:
    """The lineage of a mapper that was at `base_revision` when it had restored `ancestors`."""

    def __init__(self, ancestors: Branches = (), base_revision: int = 0) -> None:
        self._ancestors = [list(branch) for branch in ancestors]
        self._base_revision = base_revision
        self._branch_id = secrets.token_hex(6)

    def to_json(self, revision: int) -> list[list[Any]]:
        """Return the stored form for the mapper's current `revision`."""
        if revision == self._base_revision:
            return list(self._ancestors)
        return [*self._ancestors, [self._branch_id, revision]]


def is_ancestor(earlier: Branches, later: Branches) -> bool:
    """Return whether the state with lineage `later` equals or descends from `earlier`."""
    revisions = {branch_id: revision for branch_id, revision in later}
    return all(revisions.get(branch_id, -1) >= revision for branch_id, revision in earlier)
