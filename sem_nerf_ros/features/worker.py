"""The process that runs the encoders, started by `EncoderService`.

It serves one request at a time from the socket that is its standard input, and exits when that
socket closes.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import sys
import time
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sem_nerf_ros.features.model_files import (
    WEIGHTS_FILE,
    ModelUnavailableError,
    download_model_files,
)
from sem_nerf_ros.features.tokens import ImageTokens
from sem_nerf_ros.features.vocabulary import COMMON_NAMES, build_prompt

if TYPE_CHECKING:
    from sem_nerf_ros.features.image_encoder import ImageEncoder
    from sem_nerf_ros.features.text_encoder import TextEncoder

NICE_INCREMENT = 4  # 41% of the weight of a mapper's thread; less would starve it on a busy host
TEXT_ENCODER_IDLE_TIMEOUT_S = 30.0
COMMON_PROMPTS = tuple(map(build_prompt, COMMON_NAMES))


def trim_heap() -> None:
    """Return freed memory to the system. Quantising a model leaves 250 MB of it in the heap."""
    ctypes.CDLL(None).malloc_trim(0)


class EncoderHost:
    """Loads each encoder when it is first needed."""

    def __init__(self, feature_model: str, device: str) -> None:
        self._files = download_model_files(feature_model)
        self._device = device
        self._text_encoder: TextEncoder | None = None
        self._text_used_at = 0.0
        self._vocabulary_rows: list[np.ndarray] = []

    def load_image_encoder(self) -> str:
        """Load the image encoder, and return the models' fingerprint."""
        _ = self._image_encoder
        return self._files.compute_fingerprint()

    def encode_image(self, color: np.ndarray) -> ImageTokens:
        text_idle_time_s = time.monotonic() - self._text_used_at
        if self._text_encoder and text_idle_time_s > TEXT_ENCODER_IDLE_TIMEOUT_S:
            self._text_encoder = None
            trim_heap()
        return self._image_encoder.encode_image(color)

    def encode_text(self, text: str) -> np.ndarray:
        if text in COMMON_PROMPTS and (vocabulary := self._read_vocabulary()) is not None:
            return vocabulary[COMMON_PROMPTS.index(text)].copy()
        from sem_nerf_ros.features.text_encoder import TextEncoder
        from sem_nerf_ros.features.transformer import select_backend

        if self._text_encoder is None:
            backend = select_backend(self._device)
            self._text_encoder = TextEncoder(self._files.siglip_directory, backend)
            trim_heap()
        self._text_used_at = time.monotonic()
        return self._text_encoder.encode_text(text)

    def advance_vocabulary(self) -> np.ndarray | None:
        """Return the embeddings of COMMON_NAMES, or None after encoding one more of them.

        They are cached on disk beside the models, so each machine encodes them once.
        """
        if (vocabulary := self._read_vocabulary()) is not None:
            return vocabulary
        rows = self._vocabulary_rows
        if len(rows) < len(COMMON_NAMES):
            rows.append(self.encode_text(COMMON_PROMPTS[len(rows)]))
            return None
        with suppress(OSError):  # a read-only home directory only costs time
            self._vocabulary_path.parent.mkdir(parents=True, exist_ok=True)
            partial_path = self._vocabulary_path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial_path, rows)
            partial_path.replace(self._vocabulary_path)
        return np.array(rows)

    def _read_vocabulary(self) -> np.ndarray | None:
        with suppress(OSError, ValueError, EOFError):  # a missing or damaged cache is recomputed
            return np.load(self._vocabulary_path)
        return None

    @cached_property
    def _vocabulary_path(self) -> Path:
        from huggingface_hub.constants import HF_ASSETS_CACHE

        key = [self._files.compute_fingerprint(), self._device, *COMMON_PROMPTS]
        digest = hashlib.sha256("\n".join(key).encode()).hexdigest()[:16]
        return Path(HF_ASSETS_CACHE) / "sem_nerf_ros" / f"vocabulary-{digest}.npy"

    @cached_property
    def _image_encoder(self) -> ImageEncoder:
        from sem_nerf_ros.features.image_encoder import ImageEncoder
        from sem_nerf_ros.features.transformer import create_checkpoint_reader, select_backend

        encoder = ImageEncoder(
            create_checkpoint_reader(self._files.siglip_directory / WEIGHTS_FILE),
            create_checkpoint_reader(self._files.dino_directory / WEIGHTS_FILE),
            select_backend(self._device),
        )
        trim_heap()
        return encoder


def serve_requests(connection: Connection, feature_model: str, device: str) -> None:
    """Reply to each (method name, arguments) of `EncoderHost` with (result, error message)."""
    host = None
    while True:
        method_name, arguments = connection.recv()
        try:
            host = host or EncoderHost(feature_model, device)
            reply = getattr(host, method_name)(*arguments), ""
        except ModelUnavailableError as error:
            reply = None, str(error)
        except Exception as error:  # a damaged checkpoint, a missing library, or no memory
            reply = None, f"feature_model {feature_model!r} failed: {type(error).__name__}: {error}"
        connection.send(reply)


def run_worker() -> None:
    """Serve requests for the `feature_model` and the device in the command line."""
    os.nice(NICE_INCREMENT)
    with suppress(EOFError, ConnectionError):
        serve_requests(Connection(sys.stdin.fileno()), *sys.argv[1:])
