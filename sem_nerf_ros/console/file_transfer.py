"""Downloads of exported files and uploads of classes files, in chunks that fit one message."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sem_nerf_ros.console.protocol import Reply, Request
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.validation import validate_integer, validate_type
from sem_nerf_ros.recognition.classes_file import MAX_FILE_BYTES
from sem_nerf_ros.storage.files import translate_os_errors

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

DOWNLOAD_CHUNK_BYTES = 512 * 1024
MAX_UPLOAD_COUNT = 2  # in progress at once; a further one discards the oldest


class FileTransfer:
    def __init__(self, exported_paths: Sequence[Path]) -> None:
        """Only `exported_paths` can be downloaded. The caller appends to that sequence."""
        self._exported_paths = exported_paths
        self._uploads: dict[str, bytearray] = {}  # by client id

    def list_exports(self) -> list[str]:
        return list(dict.fromkeys(map(str, self._exported_paths)))

    def read_chunk(self, request: Request) -> Reply:
        path = request.body.get("path")
        if path not in self.list_exports():
            raise InputError(f"{path!r} is not a file that this mapper has exported")
        with translate_os_errors(f"read {path}"), open(str(path), "rb") as file:
            size = Path(file.name).stat().st_size
            file.seek(validate_integer("offset", request.body.get("offset"), 0, size))
            return Reply({"size": size}, {"data": file.read(DOWNLOAD_CHUNK_BYTES)})

    def receive_classes_chunk(self, mapper: Mapper, request: Request) -> Reply:
        """Store a chunk. The reply to the last one lists the names of the imported classes."""
        body = request.body
        size = validate_integer("the file's size in bytes", body.get("size"), 1, MAX_FILE_BYTES)
        content = self._uploads.pop(request.client_id, bytearray())
        offset = validate_integer("offset", body.get("offset"), 0, len(content))
        encoded_chunk = validate_type("data", body.get("data"), str)
        try:
            content[offset:] = base64.b64decode(encoded_chunk, validate=True)
        except ValueError as error:
            raise InputError(f"data is not Base64: {error}") from error
        if len(content) >= size:
            return Reply({"names": mapper.import_classes(bytes(content))})
        if len(self._uploads) == MAX_UPLOAD_COUNT:
            del self._uploads[next(iter(self._uploads))]
        self._uploads[request.client_id] = content
        return Reply({})
