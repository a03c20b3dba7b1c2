"""A write-ahead log of the operator's edits. Each is synced before it is acknowledged.

Every line names its map and the token of the preceding edit. Any save of a map can therefore find
the edits that follow it, and lines of other maps are skipped and kept.
"""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sem_nerf_ros.storage.files import (
    copy_private_file,
    open_atomic,
    open_private,
    sync_directory,
    translate_os_errors,
)

Edit = dict[str, Any]

CHECKSUM_LENGTH = 9  # eight hex digits and a space
# Damage can destroy a line break, so records are found by how they start.
RECORD_START = re.compile(rb'(?=[0-9a-f]{8} \{"map":)')
RECORD_PREFIX = re.compile(rb"[0-9a-f]{1,8}|[0-9a-f]{8} [ -\x7f]*")


@dataclass(frozen=True)
class Record:
    """An intact journal line."""

    offset: int  # bytes from the start of the file
    line: bytes
    map_id: str
    previous_token: str
    edit: Edit


@dataclass(frozen=True)
class Recovery:
    """The intact edits that follow a save, in order."""

    edits: list[Edit]
    damage: str  # what is lost; empty if nothing is


def get_journal_path(map_path: Path) -> Path:
    return map_path.with_name(f"{map_path.name}.journal")


def append_edit(map_path: Path, map_id: str, tokens: Sequence[str], edit: Edit) -> None:
    """Append and sync the edit that follows those with `tokens`, or raise an InputError."""
    entry = {"map": map_id, "after": tokens[-1] if tokens else "", "edit": edit}
    body = json.dumps(entry, separators=(",", ":")).encode()
    path = get_journal_path(map_path)
    with (
        translate_os_errors(f"store the edit in {path}"),
        open(path, "a+b", buffering=0, opener=open_private) as file,
    ):
        initial_size = file.tell()
        unwritten = _format_checksum(body) + body + b"\n"
        if initial_size > 0 and os.pread(file.fileno(), 1, initial_size - 1) != b"\n":
            unwritten = b"\n" + unwritten  # ends the line of an interrupted append
        try:
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
            os.fsync(file.fileno())
            if initial_size == 0:
                sync_directory(path.parent)
        except OSError:
            with suppress(OSError):  # a rejected edit must not be replayed at the next start
                file.truncate(initial_size)
            raise


def recover_edits(map_path: Path, meta: dict[str, Any]) -> Recovery:
    """Return every intact edit that follows the snapshot with `meta`, and a report of the rest."""
    path = get_journal_path(map_path)
    records, unreadable = _read_records(path)
    records = [record for record in records if record.map_id == meta["map_id"]]
    edits, gaps = _follow_chain(records, meta["edit_tokens"])

    # Unreadable bytes before an intact edit are harmless unless they left a gap in the chain.
    end_offset = records[-1].offset if records else -1
    tail_size = sum(size for offset, size in unreadable if offset > end_offset)
    losses = list(map(_describe_gap, gaps))
    if tail_size:
        last_serial = edits[-1]["serial"] if edits else len(meta["edit_tokens"])
        losses.append(
            f"its last {tail_size} bytes are unreadable, "
            f"so any edit after edit {last_serial} is lost"
        )
    if not losses:
        return Recovery(edits, "")
    summary = f"intact edits recovered since the last save: {len(edits)}"
    return Recovery(edits, f"{path} is damaged: {'; '.join([*losses, summary])}")


def preserve_damaged_journal(map_path: Path) -> Path:
    """Copy the journal to a name that depends on its content, and that nothing deletes."""
    path = get_journal_path(map_path)
    with translate_os_errors(f"keep a copy of the damaged {path}"):
        copy = path.with_name(f"{path.name}.damaged-{zlib.crc32(path.read_bytes()):08x}")
        if not copy.exists():
            copy_private_file(path, copy)
    return copy


def remove_edits(map_path: Path, tokens: Collection[str]) -> None:
    """Remove the edits with `tokens`, and the journal once it is empty.

    The caller holds the map's lock, and has kept a copy of a damaged journal.
    """
    path = get_journal_path(map_path)
    removed_tokens = set(tokens)
    records, _ = _read_records(path)
    lines = [record.line for record in records if record.edit["token"] not in removed_tokens]
    with translate_os_errors(f"compact {path}"):
        if lines:
            with open_atomic(path, private=True) as file:
                file.writelines(line + b"\n" for line in lines)
        else:
            path.unlink(missing_ok=True)


def _format_checksum(body: bytes) -> bytes:
    return b"%08x " % zlib.crc32(body)


def _describe_gap(serials: range) -> str:
    if len(serials) == 1:
        return f"edit {serials[0]} is lost"
    return f"edits {serials[0]} to {serials[-1]} are lost"


def _follow_chain(records: list[Record], tokens: Sequence[str]) -> tuple[list[Edit], list[range]]:
    """Return the edits that follow `tokens`, and the serial numbers of those that are missing."""
    # Of two edits with one predecessor, the later took effect.
    successors = {record.previous_token: record for record in records}
    saved_tokens = set(tokens)
    known_tokens = {"", *tokens, *(record.edit["token"] for record in records)}
    # Records whose predecessor is lost. The chain resumes at the first with a later serial.
    orphans = (
        record
        for record in records
        if record.previous_token not in known_tokens and record.edit["token"] not in saved_tokens
    )
    edits: list[Edit] = []
    gaps: list[range] = []
    token = tokens[-1] if tokens else ""
    serial = len(tokens)
    while True:
        record = successors.pop(token, None)
        if record is None:
            record = next(
                (orphan for orphan in orphans if orphan.edit["serial"] > serial + 1), None
            )
            if record is None:
                return edits, gaps
            gaps.append(range(serial + 1, record.edit["serial"]))
        edits.append(record.edit)
        token = record.edit["token"]
        serial = record.edit["serial"]


def _read_records(path: Path) -> tuple[list[Record], list[tuple[int, int]]]:
    """Return the intact records, and the last offset and the size of each unreadable span.

    A last line that a crash cut short was never acknowledged, and is in neither list.
    """
    data = b""
    with translate_os_errors(f"read {path}"), suppress(FileNotFoundError):
        data = path.read_bytes()
    records = []
    unreadable = []
    offset = 0
    for segment in RECORD_START.split(data):
        record = _parse_record(segment, offset)
        offset += len(segment)
        remainder = segment[len(record.line) :] if record else segment
        if record:
            records.append(record)
        if offset == len(data):
            complete_lines, _, last_line = remainder.rpartition(b"\n")
            if _is_torn(last_line):
                remainder = complete_lines
        if size := len(remainder.strip(b"\r\n")):
            unreadable.append((offset - 1, size))
    return records, unreadable


def _parse_record(segment: bytes, offset: int) -> Record | None:
    """Return the record at the start of `segment`, if its checksum matches."""
    try:
        entry, end = json.JSONDecoder().raw_decode(segment.decode("latin-1"), CHECKSUM_LENGTH)
    except ValueError:
        return None
    if segment[:CHECKSUM_LENGTH] != _format_checksum(segment[CHECKSUM_LENGTH:end]):
        return None
    return Record(offset, segment[:end], entry["map"], entry["after"], entry["edit"])


def _is_torn(last_line: bytes) -> bool:
    """Return whether text with no final line break is what an interrupted append leaves."""
    return RECORD_PREFIX.fullmatch(last_line) is not None
