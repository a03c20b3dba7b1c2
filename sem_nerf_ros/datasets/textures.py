"""Solid textures for the synthetic room: functions from a position in metres to a colour."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates

Texture = Callable[[np.ndarray], np.ndarray]  # (n, 3) positions to (n, 3) RGB from 0 to 1

PLANK_WIDTH_M = 0.17
PLANK_LENGTH_M = 1.3
PLANK_STAGGER = 0.37  # of a plank's length, from one row to the next
PLANK_GAP_FRACTION = 0.04
NOISE_PERIOD = 32
NOISE_LATTICE = np.random.default_rng(0).uniform(-1, 1, (NOISE_PERIOD,) * 3).astype(np.float32)


def sample_noise(points: np.ndarray, frequency: ArrayLike) -> np.ndarray:
    """Return (n, 1) value noise from -1 to 1. `frequency` is in 1/m, for all axes or for each."""
    coordinates = points * np.asarray(frequency) % NOISE_PERIOD
    return map_coordinates(NOISE_LATTICE, coordinates.T, order=1, mode="grid-wrap")[:, None]


def create_paint(color: ArrayLike, amplitude: float = 0.02, frequency: float = 12) -> Texture:
    return lambda points: np.asarray(color) * (1 + amplitude * sample_noise(points, frequency))


def create_fabric(color: ArrayLike) -> Texture:
    return create_paint(color, amplitude=0.08, frequency=60)


def create_wood(color: ArrayLike) -> Texture:
    def sample_color(points: np.ndarray) -> np.ndarray:
        grain = 0.1 * sample_noise(points, (3, 45, 45))
        mottling = 0.05 * sample_noise(points, 4)
        return np.asarray(color) * (1 + grain + mottling)

    return sample_color


def create_planks(color: ArrayLike) -> Texture:
    """Return wooden planks that run along x."""
    sample_wood = create_wood(color)

    def sample_color(points: np.ndarray) -> np.ndarray:
        rows, width_fractions = np.divmod(points[:, 1] / PLANK_WIDTH_M, 1)
        columns = np.floor(points[:, 0] / PLANK_LENGTH_M + rows * PLANK_STAGGER)
        brightness = 1 + 0.09 * sample_noise(np.c_[rows, columns, np.zeros_like(rows)], 1)
        gap_shading = np.where(width_fractions < PLANK_GAP_FRACTION, 0.8, 1)
        return sample_wood(points) * brightness * gap_shading[:, None]

    return sample_color


def create_stripes(colors: ArrayLike, width: float, direction: ArrayLike) -> Texture:
    palette = np.asarray(colors)

    def sample_color(points: np.ndarray) -> np.ndarray:
        stripe_indices = np.floor(points @ np.asarray(direction) / width).astype(int)
        return create_fabric(palette[stripe_indices % len(palette)])(points)

    return sample_color


def create_landscape(colors: ArrayLike, bottom: float, height: float) -> Texture:
    """Return a painting of hills: one band for each colour, from `bottom` upwards."""
    palette = np.asarray(colors)

    def sample_color(points: np.ndarray) -> np.ndarray:
        levels = (points[:, 2:] - bottom) / height * len(palette)
        band_indices = np.zeros(levels.shape, int)
        for band in range(1, len(palette)):
            band_indices += levels > band + 0.8 * sample_noise(points * (1, 1, 0) + band, 4.5)
        return palette[band_indices[:, 0]]

    return sample_color
