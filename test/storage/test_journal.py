"""The journal: replay, interrupted appends and damage."""

import re

import pytest
from snapshots import append_edits, create_snapshot, read_journal_tokens
from storage_faults import limit_file_size

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.storage.journal import get_journal_path
from sem_nerf_ros.storage.map_file import read_stored_map, write_map


@pytest.fixture
def journal_path(path):
    return get_journal_path(path)


def assert_lossless_replay(path, expected_tokens):
    assert read_journal_tokens(path) == expected_tokens
    assert not read_stored_map(path).journal_damage


def test_map_replays_only_its_own_later_edits(path, journal_path):
    write_map(path, create_snapshot("ab"))
    append_edits(path, "xy", map_id="two")
    append_edits(path, "abcd")
    assert read_journal_tokens(path) == "cd"
    write_map(path, create_snapshot("abcd"))
    assert len(journal_path.read_bytes().splitlines()) == 2  # those of the other map


def test_truncated_last_line_is_ignored(path, journal_path):
    write_map(path, create_snapshot())
    append_edits(path, "ab")
    original = journal_path.read_bytes()
    for length in range(original.index(b"\n") + 1, len(original) - 1, 5):
        journal_path.write_bytes(original[:length])
        assert_lossless_replay(path, "a")
        append_edits(path, "ac", start=1)
        assert_lossless_replay(path, "ac")


@pytest.mark.parametrize(
    ("corrupt_lines", "expected_tokens", "expected_report"),
    [
        (lambda lines: lines[:2] + lines[3:], "abdef", "edit 3 is lost"),
        (lambda lines: lines[2:4] + lines[5:], "cdf", "edits 1 to 2 are lost; edit 5 is lost"),
        (
            lambda lines: [lines[0], lines[1].replace(b":2", b":7"), *lines[2:]],
            "acdef",
            "edit 2 is lost",
        ),
        (
            lambda lines: [lines[0][:-1], bytes(len(lines[1]) + 1), *lines[2:]],
            "acdef",
            "edit 2 is lost",
        ),
        (lambda lines: [*lines[:3], lines[3][:30], bytes(300)], "abc", "330 bytes .* after edit 3"),
        (lambda lines: [*lines[:5], lines[5].replace(b":6", b":7")], "abcde", "after edit 5"),
        (lambda lines: [bytes(4096)], "", "4096 bytes .* after edit 0"),
    ],
)
def test_damaged_journal_yields_intact_edits_and_is_preserved(
    path, journal_path, caplog, corrupt_lines, expected_tokens, expected_report
):
    write_map(path, create_snapshot())
    append_edits(path, "abcdef")
    damaged = b"".join(corrupt_lines(journal_path.read_bytes().splitlines(keepends=True)))
    journal_path.write_bytes(damaged)
    assert read_journal_tokens(path) == expected_tokens
    report = read_stored_map(path).journal_damage
    assert re.search(f"office.map.journal is damaged.*{expected_report}", report)
    assert report in caplog.text

    write_map(path, create_snapshot(expected_tokens))
    assert not read_stored_map(path).journal_damage
    assert [copy.read_bytes() for copy in path.parent.glob("*.journal.damaged-*")] == [damaged]


def test_damage_to_saved_edits_is_not_reported(path, journal_path):
    write_map(path, create_snapshot("abc"))
    append_edits(path, "abcd")
    journal_path.write_bytes(journal_path.read_bytes().replace(b'"serial":3', b"\0"))
    assert_lossless_replay(path, "d")


def test_overwritten_edits_are_not_recovered(path):
    write_map(path, create_snapshot("abc"))
    append_edits(path, "abcd", start=3)
    write_map(path, create_snapshot("a"), overwrite=True)
    assert_lossless_replay(path, "")


def test_failed_append_is_not_replayed(path, journal_path):
    write_map(path, create_snapshot())
    append_edits(path, "a")
    max_bytes = 2 * journal_path.stat().st_size  # the second line fits, except for its line break
    with limit_file_size(max_bytes), pytest.raises(InputError, match="cannot store the edit"):
        append_edits(path, "ab", start=1)
    assert read_journal_tokens(path) == "a"
