"""The map file's encoding: round trips, and detection of corruption."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as strategies
from snapshots import assert_stored_snapshot, create_snapshot
from storage_faults import read_directory

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.storage.codec import CHUNK_BYTES
from sem_nerf_ros.storage.map_file import read_stored_map, write_map

NUMERIC_DTYPES = (
    strategies.boolean_dtypes()
    | strategies.integer_dtypes()
    | strategies.unsigned_integer_dtypes()
    | strategies.floating_dtypes()
)
SHAPES = strategies.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=20)


def rewrite_manifest(path, manifest_changes, layout_changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["map.json"]) | manifest_changes
    manifest["arrays"]["field"] |= layout_changes
    members["map.json"] = json.dumps(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(strategies.arrays(NUMERIC_DTYPES, SHAPES))
def test_numeric_array_round_trip_is_bit_exact(tmp_path_factory, array):
    path = tmp_path_factory.getbasetemp() / "any.map"
    snapshot = Snapshot(create_snapshot().meta, {"a/b": array, "transposed": array.T})
    write_map(path, snapshot)
    assert_stored_snapshot(path, snapshot)


def test_large_smooth_arrays_are_chunked_and_compressed(path):
    ramp = np.arange(CHUNK_BYTES, dtype=np.uint32).reshape(-1, 1024) // 3
    sparse = (ramp % 5000 == 0).astype(np.float16)
    snapshot = Snapshot(create_snapshot().meta, {"ramp": ramp, "sparse": sparse})
    write_map(path, snapshot)
    assert_stored_snapshot(path, snapshot)
    assert path.stat().st_size < ramp.nbytes / 10


def test_any_corrupted_byte_is_rejected_or_harmless(path):
    write_map(path, create_snapshot("ab"))
    original = path.read_bytes()
    rejected_count = 0
    for offset in range(len(original)):
        corrupted = bytearray(original)
        corrupted[offset] ^= 0x81 if offset % 2 else 0x0E
        path.write_bytes(corrupted)
        try:
            assert_stored_snapshot(path, create_snapshot("ab"))  # a ZIP's dates are not read
        except InputError as error:
            assert str(path) in str(error)
            rejected_count += 1
    assert rejected_count > 0.8 * len(original)


def test_truncated_file_is_rejected_and_unchanged(path):
    write_map(path, create_snapshot())
    original = path.read_bytes()
    expected_error = "office.map is damaged, cut short or not a map"
    for length in [*range(0, len(original), 13), len(original) - 1]:
        path.write_bytes(original[:length])
        with pytest.raises(InputError, match=expected_error):
            read_stored_map(path)
        with pytest.raises(InputError, match=expected_error):
            write_map(path, create_snapshot())
        assert read_directory(path.parent) == {"office.map": original[:length]}


@pytest.mark.parametrize(
    ("manifest_changes", "layout_changes", "expected_error"),
    [
        ({"version": 3}, {}, "has map format 3, but this release reads formats up to 2"),
        ({"format": "other"}, {}, "not a map"),
        ({}, {"dtype": "|O"}, "only numbers"),
        ({}, {"shape": [2**40]}, "larger than it can hold"),
        ({}, {"shape": [41]}, "does not fit"),
    ],
)
def test_newer_or_inconsistent_manifest_is_rejected(
    path, manifest_changes, layout_changes, expected_error
):
    write_map(path, create_snapshot())
    rewrite_manifest(path, manifest_changes, layout_changes)
    with pytest.raises(InputError, match=f"office.map.*{expected_error}"):
        read_stored_map(path)
