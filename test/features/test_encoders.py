"""The encoders agree with `transformers` on the real checkpoints."""

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, Dinov2Model, SiglipModel

from sem_nerf_ros.core.config import DEFAULT_FEATURE_MODEL
from sem_nerf_ros.features import image_encoder
from sem_nerf_ros.features.int8_linear import Int8Linear
from sem_nerf_ros.features.model_files import (
    APPEARANCE_MODEL,
    WEIGHTS_FILE,
)
from sem_nerf_ros.features.tokens import compute_grid_shape, normalize_rows
from sem_nerf_ros.features.transformer import (
    Affine,
    Backend,
    create_checkpoint_reader,
    create_random_reader,
    select_backend,
)


@pytest.fixture(scope="module")
def siglip():
    return SiglipModel.from_pretrained(DEFAULT_FEATURE_MODEL)


def resize_image(color, grid_shape, patch_pixels):
    image = torch.tensor(color).permute(2, 0, 1)[None] / 255
    size = [side * patch_pixels for side in grid_shape]
    return torch.nn.functional.interpolate(image, size, mode="bicubic", antialias=True)


@pytest.fixture(scope="module")
@torch.inference_mode()
def reference_tokens(siglip, kitchen_color):
    language_shape = compute_grid_shape(480, 640, image_encoder.SIGLIP_TOKEN_COUNT)
    image = 2 * resize_image(kitchen_color, language_shape, 16) - 1
    hidden = siglip.vision_model(image, interpolate_pos_encoding=True).last_hidden_state
    language = siglip.vision_model.head(hidden.transpose(0, 1))  # each token as its own sequence

    appearance_shape = compute_grid_shape(480, 640, image_encoder.DINO_TOKEN_COUNT)
    mean, std = torch.tensor(image_encoder.DINO_STATISTICS)[..., None, None]
    image = (resize_image(kitchen_color, appearance_shape, 14) - mean) / std
    appearance = Dinov2Model.from_pretrained(APPEARANCE_MODEL)(image).last_hidden_state[0, 1:]
    return language.numpy(), appearance.numpy()


def compute_mean_cosines(tokens, reference_tokens):
    return [
        np.mean(np.sum(normalize_rows(grid).reshape(rows.shape) * normalize_rows(rows), axis=1))
        for grid, rows in zip(tokens, reference_tokens)
    ]


def test_float32_image_tokens_equal_the_reference(model_files, kitchen_color, reference_tokens):
    encoder = image_encoder.ImageEncoder(
        create_checkpoint_reader(model_files.siglip_directory / WEIGHTS_FILE),
        create_checkpoint_reader(model_files.dino_directory / WEIGHTS_FILE),
        Backend("cpu", torch.float32),
    )
    tokens = encoder.encode_image(kitchen_color)
    assert min(compute_mean_cosines(tokens, reference_tokens)) > 0.995


def test_worker_image_tokens_are_close_and_repeat(encoder_service, kitchen_color, reference_tokens):
    first, second = (encoder_service.encode_image(kitchen_color).result() for _ in range(2))
    assert first.language.shape == (12, 16, 768)
    assert min(compute_mean_cosines(first, reference_tokens)) > 0.97
    assert all(map(np.array_equal, first, second))


@pytest.mark.parametrize("text", ["A photo of a Chair.", "eine blaue Kiste 箱", "word " * 100])
@torch.inference_mode()
def test_text_embedding_is_close_to_the_reference(encoder_service, siglip, text):
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_FEATURE_MODEL)
    inputs = tokenizer(
        [text.lower()], padding="max_length", truncation=True, max_length=64, return_tensors="pt"
    )
    expected = normalize_rows(siglip.text_model(inputs.input_ids).pooler_output[0].numpy())
    assert encoder_service.encode_text(text).result() @ expected > 0.995


@pytest.mark.skipif(select_backend("cpu").precision != torch.int8, reason="needs an x86 CPU")
def test_int8_layer_tolerates_outlier_channels_and_tokens():
    read_weight = create_random_reader()
    parameters = Affine(read_weight("", (64, 128)), read_weight("", (64,)))
    tokens = read_weight("", (1, 10, 128))
    tokens[..., 5] *= 50
    tokens[:, 3] *= 1000
    expected = torch.nn.functional.linear(tokens, *parameters)
    errors = (Int8Linear(*parameters)(tokens) - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < 0.03


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_tokens_equal_the_cpu_tokens():
    color = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    results = [
        image_encoder.ImageEncoder(
            create_random_reader(), create_random_reader(), backend
        ).encode_image(color)
        for backend in (select_backend("cuda"), Backend("cpu", torch.float32))
    ]
    reference = [grid.reshape(-1, grid.shape[-1]) for grid in results[1]]
    assert min(compute_mean_cosines(results[0], reference)) > 0.99


@pytest.mark.parametrize("size", [(1, 1), (1, 8192), (8192, 1), (226, 400)])
def test_grid_has_about_the_requested_token_count(size):
    assert 180 <= np.prod(compute_grid_shape(*size, 196)) <= 212
