"""Time the encoding of a 640x480 keyframe, beside plain `transformers` in float32.

Both run the same two networks on the same numbers of tokens. The weights are random, so no
download is needed.
"""

import numpy as np
import torch
from common import create_parser, measure_ms, print_table
from transformers import Dinov2Config, Dinov2Model, SiglipVisionConfig, SiglipVisionModel

from sem_nerf_ros.features import image_encoder
from sem_nerf_ros.features.tokens import APPEARANCE_WIDTH, compute_grid_shape
from sem_nerf_ros.features.transformer import HEAD_WIDTH, create_random_reader, select_backend

IMAGE_SHAPE = (480, 640)
REPEAT_COUNT = 9


def resize_image(image, token_count, patch_pixels):
    size = [side * patch_pixels for side in compute_grid_shape(*IMAGE_SHAPE, token_count)]
    return torch.nn.functional.interpolate(image, size, mode="bicubic", antialias=True)


def create_reference_encoder(device):
    siglip = SiglipVisionModel(SiglipVisionConfig()).to(device).eval()
    dino_config = Dinov2Config(
        hidden_size=APPEARANCE_WIDTH,
        num_attention_heads=APPEARANCE_WIDTH // HEAD_WIDTH,
        image_size=image_encoder.DINO_TRAINED_GRID_SIDE * image_encoder.DINO_PATCH_PIXELS,
    )
    dino = Dinov2Model(dino_config).to(device).eval()

    @torch.inference_mode()
    def encode_image(color):
        image = torch.tensor(color, device=device).permute(2, 0, 1)[None] / 255
        siglip_image = resize_image(
            image, image_encoder.SIGLIP_TOKEN_COUNT, image_encoder.SIGLIP_PATCH_PIXELS
        )
        dino_image = resize_image(
            image, image_encoder.DINO_TOKEN_COUNT, image_encoder.DINO_PATCH_PIXELS
        )
        outputs = siglip(siglip_image, interpolate_pos_encoding=True), dino(dino_image)
        return [output.last_hidden_state.cpu() for output in outputs]

    return encode_image


def measure_encoders(device):
    """Return a table row. The two encoders alternate, so that both meet the same load."""
    encoder = image_encoder.ImageEncoder(
        create_random_reader(), create_random_reader(), select_backend(device)
    )
    functions = encoder.encode_image, create_reference_encoder(device)
    color = np.random.default_rng(0).integers(0, 256, (*IMAGE_SHAPE, 3), np.uint8)
    durations_ms = [
        [measure_ms(function, color) for function in functions] for _ in range(REPEAT_COUNT)
    ]
    encoder_ms, reference_ms = np.median(durations_ms, axis=0)
    return {
        "Device": f"cpu, {torch.get_num_threads()} threads" if device == "cpu" else device,
        "A keyframe, ms": f"{encoder_ms:.1f}",
        "transformers": f"{reference_ms:.1f}",
        "Ratio": f"{reference_ms / encoder_ms:.2f}",
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--device", default="cpu")
    print_table([measure_encoders(parser.parse_args().device)])


if __name__ == "__main__":
    main()
