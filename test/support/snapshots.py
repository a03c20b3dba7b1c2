"""Minimal snapshots and journals for the storage tests. Each letter of `tokens` is one edit."""

import numpy as np

from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.storage.journal import append_edit
from sem_nerf_ros.storage.map_file import read_stored_map


def create_snapshot(tokens="", map_id="one", value_count=40):
    meta = {"map_id": map_id, "edit_tokens": list(tokens)}
    return Snapshot(meta, {"field": np.random.default_rng(0).random(value_count)})


def append_edits(path, tokens, start=0, map_id="one"):
    for index in range(start, len(tokens)):
        edit = {"serial": index + 1, "token": tokens[index], "name": "chaise\nlongue é"}
        append_edit(path, map_id, tokens[:index], edit)


def read_journal_tokens(path):
    return "".join(edit["token"] for edit in read_stored_map(path).edits)


def assert_stored_snapshot(path, expected):
    actual = read_stored_map(path).snapshot
    assert actual.meta == expected.meta
    assert actual.arrays.keys() == expected.arrays.keys()
    for name, expected_array in expected.arrays.items():
        assert actual.arrays[name].dtype == expected_array.dtype
        assert actual.arrays[name].shape == expected_array.shape
        assert actual.arrays[name].tobytes() == expected_array.tobytes()
