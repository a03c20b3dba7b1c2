"""Upgrades of an older map format to the current one. They run in memory, on every read."""

from __future__ import annotations

import hashlib
import json
import zipfile
from typing import Any

VERSION = 2
READABLE_VERSIONS = (1, 2)


def migrate_manifest(manifest: dict[str, Any], archive: zipfile.ZipFile) -> None:
    """Bring the `meta` of `manifest` to `VERSION`, in place. `version` stays that of the file."""
    if manifest["version"] == 1:
        _migrate_from_version_1(manifest["meta"], archive)


def _migrate_from_version_1(meta: dict[str, Any], archive: zipfile.ZipFile) -> None:
    """Make the save the root of a lineage. Its id is a content hash, so all readers agree."""
    checksums = [member.CRC for member in archive.infolist()]
    digest = hashlib.sha256(json.dumps([meta, checksums]).encode()).hexdigest()
    meta["lineage"] = [[digest[:12], 0]]
