"""Saving whole maps: atomicity, the overwrite rule and the lock."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from snapshots import append_edits, assert_stored_snapshot, create_snapshot, read_journal_tokens
from storage_faults import limit_file_size, read_directory

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.storage.locking import lock_map
from sem_nerf_ros.storage.map_file import check_writable, read_stored_map, write_map

LOCK_HOLDER_PROGRAM = """
import pathlib, sys
from sem_nerf_ros.storage.locking import lock_map
with lock_map(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_missing_file_and_directory_are_reported(path):
    with pytest.raises(InputError, match="office.map: No such file"):
        read_stored_map(path)
    with pytest.raises(InputError, match="it is a directory"):
        write_map(path.parent, create_snapshot())


def test_failed_save_keeps_previous_file(path):
    write_map(path, create_snapshot())
    expected_files = read_directory(path.parent)
    with limit_file_size(50_000), pytest.raises(InputError, match="cannot save .*office.map"):
        write_map(path, create_snapshot(value_count=20_000))
    assert read_directory(path.parent) == expected_files


def test_save_reserves_space_for_journal(path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    with pytest.raises(InputError, match="No space left"):
        write_map(path, create_snapshot())


def test_only_ancestor_is_replaced_without_overwrite(path):
    write_map(path, create_snapshot("a"))
    append_edits(path, "ab", start=1)
    expected_files = read_directory(path.parent)
    for snapshot, expected_error in [
        (create_snapshot("ab", map_id="two"), "another map"),
        (create_snapshot("a"), "lacks"),
        (create_snapshot("axy"), "lacks"),
    ]:
        with pytest.raises(InputError, match=expected_error):
            write_map(path, snapshot)
    with pytest.raises(InputError, match="already exists"):
        check_writable(path)
    assert read_directory(path.parent) == expected_files

    write_map(path, create_snapshot("abc"))
    assert list(read_directory(path.parent)) == ["office.map"]


def test_overwrite_discards_later_journal_edits(path):
    write_map(path, create_snapshot("a"))
    append_edits(path, "abc", start=1)
    write_map(path, create_snapshot("a"), overwrite=True)
    assert read_journal_tokens(path) == ""


def test_locked_map_cannot_be_written_through_symlink(path):
    write_map(path, create_snapshot())
    link = path.with_name("latest.map")
    link.symlink_to(path)
    with lock_map(path):
        with pytest.raises(InputError, match="in use by another mapper"):
            write_map(link, create_snapshot(), overwrite=True)
        assert_stored_snapshot(link, create_snapshot())
    write_map(link, create_snapshot("a"))
    assert link.is_symlink()
    assert_stored_snapshot(path, create_snapshot("a"))


def test_lock_of_killed_process_is_released_and_removed(path):
    command = [sys.executable, "-c", LOCK_HOLDER_PROGRAM, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"locked\n"
        with pytest.raises(InputError, match="in use by another mapper"):
            write_map(path, create_snapshot())
        holder.kill()
    assert list(read_directory(path.parent)) == [".office.map.lock"]
    write_map(path, create_snapshot())
    assert list(read_directory(path.parent)) == ["office.map"]


def test_lock_outlives_thread_that_acquired_it(path):
    with ExitStack() as stack:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(stack.enter_context, lock_map(path)).result()
        with pytest.raises(InputError, match="in use by another mapper"):
            write_map(path, create_snapshot())
    write_map(path, create_snapshot())
