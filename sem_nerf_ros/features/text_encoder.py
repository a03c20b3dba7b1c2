"""Encodes text with SigLIP 2's text tower."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor
from torch.nn import functional

from sem_nerf_ros.features.model_files import TOKENIZER_FILE, WEIGHTS_FILE
from sem_nerf_ros.features.tokens import LANGUAGE_WIDTH
from sem_nerf_ros.features.transformer import (
    SIGLIP_LAYOUT,
    Backend,
    FloatLinear,
    create_checkpoint_reader,
    fold_layer_norm,
    normalize_layer,
    read_affine,
    read_blocks,
)

SEQUENCE_LENGTH = 64  # the model was trained on padded sequences, and attends to the padding
TOKEN_EMBEDDINGS_KEY = "text_model.embeddings.token_embedding.weight"


class TextEncoder:
    """The token embedding table (786 MB) stays on disk; only the rows in use are read."""

    def __init__(self, siglip_directory: Path, backend: Backend) -> None:
        width = LANGUAGE_WIDTH
        self._backend = backend
        self._weights_path = siglip_directory / WEIGHTS_FILE
        self._tokenizer = SentencePieceProcessor(str(siglip_directory / TOKENIZER_FILE))
        read_weight = create_checkpoint_reader(self._weights_path)
        positions_key = "text_model.embeddings.position_embedding.weight"
        self._positions = read_weight(positions_key, (SEQUENCE_LENGTH, width)).clone()
        self._blocks = read_blocks(
            read_weight, "text_model.encoder.layers", width, SIGLIP_LAYOUT, backend
        )
        norm = read_affine(read_weight, "text_model.final_layer_norm", width)
        head = read_affine(read_weight, "text_model.head", width, width)
        self._head = FloatLinear(fold_layer_norm(norm, head), backend)

    @torch.inference_mode()
    def encode_text(self, text: str) -> np.ndarray:
        """Return the (LANGUAGE_WIDTH,) float32 unit embedding of the first 63 tokens of `text`."""
        token_ids = self._tokenizer.encode(text.lower())[: SEQUENCE_LENGTH - 1]
        token_ids.append(self._tokenizer.eos_id())
        token_ids += [self._tokenizer.pad_id()] * (SEQUENCE_LENGTH - len(token_ids))
        with safe_open(self._weights_path, "pt") as checkpoint:
            table = checkpoint.get_slice(TOKEN_EMBEDDINGS_KEY)
            embeddings = torch.stack([table[token_id] for token_id in token_ids])
        tokens = self._backend.upload_tensor(embeddings + self._positions)[None]
        for block in self._blocks:
            tokens = block(tokens)
        embedding = self._head(normalize_layer(tokens[0, -1]))
        return functional.normalize(embedding.float(), dim=0).cpu().numpy()
