"""Draws rendered views as (h, w, 3) uint8 RGB images. A `palette` is (65536, 3) uint8, by id."""

from __future__ import annotations

import cv2
import numpy as np

from sem_nerf_ros.core.results import View

OVERLAY_OPACITY = 0.6  # at full confidence

MARKER_COLOR = (255, 214, 10)
_MARKER_STROKES = (((0, 0, 0), 5), (MARKER_COLOR, 2))  # colour and width in pixels; outline first
_MARKER_RADII_PX = (16, 1)  # a ring and its centre

_CAPTION_HEIGHT_PX = 28
_CAPTION_ORIGIN_PX = (8, 19)
_CAPTION_FONT = cv2.FONT_HERSHEY_SIMPLEX
_CAPTION_FONT_SCALE = 0.5
_CAPTION_COLOR = (235, 235, 235)
_CAPTION_BACKGROUND = (24, 24, 24)


def colorize_labels(labels: np.ndarray, palette: np.ndarray) -> np.ndarray:
    return palette.take(labels, axis=0)


def draw_overlay(
    color: np.ndarray, labels: np.ndarray, confidence: np.ndarray, palette: np.ndarray
) -> np.ndarray:
    """Blend class colours over `color`, with an opacity in proportion to `confidence`."""
    opacity = np.where(labels > 0, OVERLAY_OPACITY * confidence, 0).astype(np.float32, copy=False)
    background = np.ascontiguousarray(color[..., :3])
    return cv2.blendLinear(colorize_labels(labels, palette), background, opacity, 1 - opacity)


def draw_uncertainty(view: View) -> np.ndarray:
    """Draw confidence from yellow (0) to dark blue (1), and black where there is no surface."""
    uncertainty = cv2.convertScaleAbs(1 - view.confidence, alpha=255)
    colors = cv2.cvtColor(cv2.applyColorMap(uncertainty, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    return cv2.bitwise_and(colors, colors, mask=(view.depth > 0).view(np.uint8))


def draw_question(
    color: np.ndarray, pixel: tuple[int, int], caption: str, width: int = 640
) -> np.ndarray:
    """Scale `color` to `width`, mark its `pixel` (u, v), and add `caption` below."""
    scale = width / color.shape[1]
    height = max(1, round(color.shape[0] * scale))
    image = cv2.resize(color[..., :3], (width, height))
    draw_marker(image, [int((coordinate + 0.5) * scale) for coordinate in pixel])
    return add_caption(image, caption)


def draw_marker(image: np.ndarray, center: list[int]) -> None:
    """Draw a ring around the pixel `center` (u, v), in place."""
    for stroke_color, stroke_width_px in _MARKER_STROKES:
        for radius_px in _MARKER_RADII_PX:
            cv2.circle(image, center, radius_px, stroke_color, stroke_width_px, cv2.LINE_AA)


def add_caption(image: np.ndarray, caption: str) -> np.ndarray:
    strip = np.full((_CAPTION_HEIGHT_PX, image.shape[1], 3), _CAPTION_BACKGROUND, np.uint8)
    cv2.putText(
        strip,
        caption,
        _CAPTION_ORIGIN_PX,
        _CAPTION_FONT,
        _CAPTION_FONT_SCALE,
        _CAPTION_COLOR,
        lineType=cv2.LINE_AA,
    )
    return np.concatenate([image, strip])
