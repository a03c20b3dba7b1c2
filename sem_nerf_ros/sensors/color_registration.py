"""The colour camera's deviation from its calibration, estimated by aligning depth and colour edges.

It needs no poses. The parameters are relative, so they hold at any image size.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera

VIEW_WIDTH_PX = 320
MAX_REGISTRATION_VIEWS = 16
MIN_VIEWS = 4
MAX_EDGES_PER_VIEW = 300
MIN_EDGE_COUNT = 600
MIN_EDGE_DEPTH_RATIO = 1.08  # across an occluding edge
EDGE_REACH_PX = 4  # spans the shadow that a depth sensor leaves beside an edge
BLUR_SIGMAS_PX = (3.0, 1.0)  # of the coarse and the fine search
CONTRAST_WINDOW_PX = 25
GRADIENT_NOISE_FLOOR = 8.0
FOCAL_RATIOS = np.geomspace(0.64, 1 / 0.64, 31)
CENTER_SHIFTS = np.linspace(-0.06, 0.06, 9)  # in focal lengths
COARSE_EDGE_COUNT = 1500
REFINEMENT_STEPS = np.array([0.01, 0.008, 0.008, 0.016, 0.016])  # in the order of the fields
START_BASELINES_M = (-0.03, 0.0, 0.03)
REFINEMENT_LEVELS = 4
MAX_STEPS_PER_LEVEL = 12
MIN_SCORE = 0.25  # edges at random locations score 0
REGISTERED_SCORE = 0.8  # above this, no correction is searched for
MIN_SCORE_RATIO = 1.5  # over the score without a correction
MIN_DISPLACEMENT_PX = 2.0  # on average, at VIEW_WIDTH_PX or less
FOCAL_RATIO_LIMITS = (0.25, 4.0)


class ColorRegistration(NamedTuple):
    """A correction of the colour camera, along its optical axes."""

    focal_ratio: float = 1.0
    shift_x: float = 0.0  # of the principal point, in uncorrected focal lengths
    shift_y: float = 0.0
    position_x_m: float = 0.0
    position_y_m: float = 0.0

    @classmethod
    def parse_setting(cls, text: str) -> ColorRegistration:
        """Parse the setting `color_registration`, which is empty for no correction."""
        try:
            values = [float(cell) for cell in text.replace(",", " ").split()] or list(cls())
        except ValueError:
            values = []
        if len(values) == len(cls._fields) and math.isfinite(sum(values)):
            if FOCAL_RATIO_LIMITS[0] <= values[0] <= FOCAL_RATIO_LIMITS[1]:
                return cls(*values)
        raise InputError(
            f"color_registration is {text!r} but must be five numbers, such as '0.9,0,0,0.025,0', "
            f"the first from {FOCAL_RATIO_LIMITS[0]:g} to {FOCAL_RATIO_LIMITS[1]:g}"
        )

    def format_setting(self) -> str:
        return ",".join(f"{round(value, 4) + 0:g}" for value in self)

    def append_residual(self, residual: ColorRegistration) -> ColorRegistration:
        """Return the total correction, given that of images to which this one was applied."""
        return ColorRegistration(
            self.focal_ratio * residual.focal_ratio,
            self.shift_x + self.focal_ratio * residual.shift_x,
            self.shift_y + self.focal_ratio * residual.shift_y,
            self.position_x_m + residual.position_x_m,
            self.position_y_m + residual.position_y_m,
        )

    def correct_camera(self, camera: Camera) -> Camera:
        return Camera(
            camera.width,
            camera.height,
            camera.fx * self.focal_ratio,
            camera.fy * self.focal_ratio,
            camera.cx + camera.fx * self.shift_x,
            camera.cy + camera.fy * self.shift_y,
        )

    def correct_extrinsics(self, T_color_depth: np.ndarray | None) -> np.ndarray | None:
        """None stands for the identity."""
        if not (self.position_x_m or self.position_y_m):
            return T_color_depth
        corrected = np.eye(4) if T_color_depth is None else T_color_depth.copy()
        corrected[:2, 3] -= self.position_x_m, self.position_y_m
        return corrected


class _EdgeView(NamedTuple):
    camera: Camera
    edges: np.ndarray  # (n, 4): x / z, y / z, 1 / z, and the image axis that crosses the edge
    rgb: np.ndarray  # (h, w, 3)


class RegistrationEstimator:
    """Keeps the occluding edges and the reduced colour images of one camera's last views."""

    def __init__(self) -> None:
        self._views: deque[_EdgeView] = deque(maxlen=MAX_REGISTRATION_VIEWS)

    def add_view(self, camera: Camera, depth: np.ndarray, color: np.ndarray) -> None:
        """`color` is (h, w, 3 or 4), and has been aligned to `depth` by its calibration."""
        reduced_camera = camera.resized(min(camera.width, VIEW_WIDTH_PX))
        size = reduced_camera.width, reduced_camera.height
        reduced_depth = cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
        rgb = cv2.resize(color, size, interpolation=cv2.INTER_AREA)[..., :3]
        edges = _find_edges(reduced_camera, reduced_depth)
        self._views.append(_EdgeView(reduced_camera, edges, rgb))

    def estimate_registration(self) -> tuple[ColorRegistration, float] | None:
        """Return the correction and its mean displacement in image widths, if one is evident."""
        views = list(self._views)
        views = [view for view in views if view.camera == views[-1].camera]
        edge_count = sum(len(view.edges) for view in views)
        if len(views) < MIN_VIEWS or edge_count < MIN_EDGE_COUNT:
            return None
        coarse_sigma_px, fine_sigma_px = BLUR_SIGMAS_PX
        fine = _EdgeAlignment(views, fine_sigma_px, edge_count)
        identity = np.array([ColorRegistration()])
        initial_score = fine.compute_scores(identity)[0]
        if initial_score > REGISTERED_SCORE:
            return None
        coarse = _EdgeAlignment(views, coarse_sigma_px, COARSE_EDGE_COUNT)
        grid = np.stack(np.meshgrid(FOCAL_RATIOS, CENTER_SHIFTS, CENTER_SHIFTS, 0, 0), axis=-1)
        scores = [coarse.compute_scores(rows.reshape(-1, identity.size)) for rows in grid]
        start = grid.reshape(-1, identity.size)[np.concatenate(scores).argmax()]
        # Occluding edges span few depths, so shift and position have several local maxima.
        starts = [coarse.refine_parameters(start), *fine.generate_baseline_starts(start)]
        maxima = np.array([fine.refine_parameters(parameters) for parameters in starts])
        best = maxima[[fine.compute_scores(maxima).argmax()]]
        offsets_px = fine.project_edges(best) - fine.project_edges(identity)
        displacement_px = float(np.hypot(*offsets_px).mean())
        min_score = max(MIN_SCORE, MIN_SCORE_RATIO * initial_score)
        if fine.compute_scores(best)[0] < min_score or displacement_px < MIN_DISPLACEMENT_PX:
            return None
        return ColorRegistration(*best[0].tolist()), displacement_px / views[0].camera.width


class _EdgeAlignment:
    """Scores (m, 5) corrections by the colour contrast at the projections of the depth edges."""

    def __init__(self, views: list[_EdgeView], sigma_px: float, max_edge_count: int) -> None:
        self._camera = views[0].camera
        self._contrast = np.array([_compute_contrast(view.rgb, sigma_px) for view in views])
        edges = np.concatenate([view.edges for view in views])
        view_indices = np.repeat(np.arange(len(views)), [len(view.edges) for view in views])
        step = math.ceil(len(edges) / max_edge_count)
        self._x, self._y, self._inverse_z, axes = edges[::step].T.astype(np.float32)
        image_indices = 2 * view_indices[::step] + axes.astype(int)
        self._image_offsets = image_indices * self._contrast[0, 0].size

    def project_edges(self, parameters: np.ndarray) -> np.ndarray:
        """Return (2, m, n) pixel coordinates."""
        ratio, shift_x, shift_y, x_m, y_m = parameters.T[..., None].astype(np.float32)
        camera = self._camera
        u = camera.fx * (ratio * (self._x - x_m * self._inverse_z) + shift_x) + camera.cx
        v = camera.fy * (ratio * (self._y - y_m * self._inverse_z) + shift_y) + camera.cy
        return np.array([u, v])

    def compute_scores(self, parameters: np.ndarray) -> np.ndarray:
        u, v = self.project_edges(parameters)
        height, width = self._camera.shape
        columns = (u + 0.5).clip(0, width - 1).astype(np.int32)
        rows = (v + 0.5).clip(0, height - 1).astype(np.int32)
        return self._contrast.take(self._image_offsets + rows * width + columns).mean(axis=1)

    def refine_parameters(self, parameters: np.ndarray) -> np.ndarray:
        """Return the local maximum, by a pattern search."""
        directions = self._compute_directions(parameters) * REFINEMENT_STEPS[:, None]
        moves = np.r_[np.zeros((1, len(parameters))), directions, -directions]
        for level in range(REFINEMENT_LEVELS):
            for _ in range(MAX_STEPS_PER_LEVEL):
                candidates = parameters + moves / 2**level
                best_index = self.compute_scores(candidates).argmax()
                if best_index == 0:
                    break
                parameters = candidates[best_index]
        return parameters

    def generate_baseline_starts(self, parameters: np.ndarray) -> list[np.ndarray]:
        direction = self._compute_directions(parameters)[3]
        return [parameters + baseline_m * direction for baseline_m in START_BASELINES_M]

    def _compute_directions(self, parameters: np.ndarray) -> np.ndarray:
        """Return (5, 5) axes, pairing a position with the shift that cancels it at mean depth."""
        directions = np.eye(len(parameters))
        directions[[3, 4], [1, 2]] = parameters[0] * self._inverse_z.mean()
        return directions


def _find_edges(camera: Camera, depth: np.ndarray) -> np.ndarray:
    """Return the `edges` of an `_EdgeView`, each with the depth of its nearer side."""
    edges = []
    for axis, direction in ((0, 1), (0, -1), (1, 1), (1, -1)):
        lines = np.ascontiguousarray((depth.T if axis else depth)[:, ::direction])
        count = lines.shape[1] - EDGE_REACH_PX - 1
        if count <= 0:
            continue
        previous, near, following, far = (
            lines[:, start : start + count] for start in (0, 1, 2, EDGE_REACH_PX + 1)
        )
        min_far = MIN_EDGE_DEPTH_RATIO * near
        is_last_pixel = (following == 0) | (following > min_far)
        is_on_surface = np.abs(previous - near) < (min_far - near) / 4
        is_edge = is_on_surface & is_last_pixel & (far > min_far)
        line_indices, indices = np.divmod(np.flatnonzero(is_edge), count)
        positions = indices + 1.5 if direction > 0 else lines.shape[1] - 2.5 - indices
        pixels = np.c_[line_indices, positions] if axis else np.c_[positions, line_indices]
        inverse_z = 1 / near[line_indices, indices]
        edges.append(np.c_[camera.rays(pixels)[:, :2], inverse_z, np.full(len(indices), axis)])
    all_edges = np.concatenate([np.empty((0, 4)), *edges])
    return all_edges[:: max(1, math.ceil(len(all_edges) / MAX_EDGES_PER_VIEW))]


def _compute_contrast(rgb: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return the (2, h, w) gradients along u and v, relative to their neighbourhood's mean."""
    contrasts = np.zeros((2, *rgb.shape[:2]), np.float32)
    for axis, contrast in enumerate(contrasts):
        red, green, blue = cv2.split(np.abs(cv2.Sobel(rgb, cv2.CV_32F, 1 - axis, axis)))
        gradient = cv2.GaussianBlur(cv2.max(cv2.max(red, green), blue), (0, 0), sigma_px)
        mean = cv2.blur(gradient, (CONTRAST_WINDOW_PX, CONTRAST_WINDOW_PX))
        # The border stays 0, for the edges that project outside the image.
        contrast[1:-1, 1:-1] = ((gradient - mean) / (mean + GRADIENT_NOISE_FLOOR))[1:-1, 1:-1]
    return contrasts
