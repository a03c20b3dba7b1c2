"""The relative pose of two depth views, from their planes along three perpendicular axes.

It serves where there is no colour for feature matches. The axes give the rotation, and the
correlation of the planes' offsets along each axis gives the translation.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from sem_nerf_ros.slam.image_pyramid import NORMAL, ImagePyramid

SAMPLED_LEVEL = 1
MIN_NORMAL_COUNT = 100
AXIS_CANDIDATE_COUNT = 64
AXIS_REFINEMENT_COUNT = 3
MIN_AXIS_COSINE = 0.95  # between a normal and the axis that it counts for
MAX_PERPENDICULAR_COSINE = 0.2
BIN_SIZE_M = 0.04
BIN_COUNT = 512  # offsets wrap around, so that their correlation is one FFT
MAX_SHIFT_BINS = 50
SHIFTS = np.arange(-MAX_SHIFT_BINS, MAX_SHIFT_BINS + 1)
MIN_ROTATION_TRACE = 2.0  # 60 degrees between the two views
AXIS_PERMUTATIONS = np.rint(Rotation.create_group("O").as_matrix())


class PlaneLayout(NamedTuple):
    axes: np.ndarray  # (3, 3) rotation, whose columns are the axes in the camera frame
    # (3, 2, BIN_COUNT // 2 + 1): for each axis and sign of the normal, the Fourier transform of the
    # square root of the histogram of offsets.
    spectra: np.ndarray


class PlaneMatch(NamedTuple):
    T_target_source: np.ndarray
    score: float  # the Bhattacharyya coefficient of the offsets, from 0 to 1


def extract_plane_layout(pyramid: ImagePyramid) -> PlaneLayout | None:
    """Return None if the view has no two perpendicular surfaces."""
    level = pyramid.get_level(SAMPLED_LEVEL)
    normals = level.pixels[..., NORMAL : NORMAL + 3]
    is_valid = normals.any(axis=-1)
    normals = normals[is_valid]
    axes = _estimate_axes(normals) if len(normals) >= MIN_NORMAL_COUNT else None
    if axes is None:
        return None
    points = level.camera.unproject(level.depth)[is_valid]
    cosines = normals @ axes
    rows, columns = np.nonzero(np.abs(cosines) > MIN_AXIS_COSINE)
    bins = np.rint((points @ axes)[rows, columns] / BIN_SIZE_M).astype(int) % BIN_COUNT
    histograms = np.zeros((3, 2, BIN_COUNT))
    np.add.at(histograms, (columns, (cosines[rows, columns] < 0).astype(int), bins), 1 / len(rows))
    histograms = gaussian_filter1d(histograms, sigma=1, mode="wrap")
    return PlaneLayout(axes, np.fft.rfft(np.sqrt(histograms)))


def match_plane_layouts(source: PlaneLayout, target: PlaneLayout) -> list[PlaneMatch]:
    """Return one match for each pairing of the axes that needs only a small rotation."""
    rotations = target.axes @ AXIS_PERMUTATIONS @ source.axes.T
    is_small = np.trace(rotations, axis1=1, axis2=2) > MIN_ROTATION_TRACE
    matches = []
    for permutation, rotation in zip(AXIS_PERMUTATIONS[is_small], rotations[is_small]):
        spectra = source.spectra[np.abs(permutation).argmax(axis=1)]
        is_reversed = permutation.sum(axis=1) < 0
        spectra[is_reversed] = spectra[is_reversed, ::-1].conj()
        correlations = np.fft.irfft((target.spectra * spectra.conj()).sum(axis=1))[:, SHIFTS]
        T_target_source = np.eye(4)
        T_target_source[:3, :3] = rotation
        T_target_source[:3, 3] = target.axes @ (BIN_SIZE_M * SHIFTS[correlations.argmax(axis=1)])
        matches.append(PlaneMatch(T_target_source, float(correlations.max(axis=1).sum())))
    return matches


def _estimate_axes(normals: np.ndarray) -> np.ndarray | None:
    """Return the (3, 3) rotation whose columns most of the (n, 3) `normals` lie along."""
    candidates = normals[:: len(normals) // AXIS_CANDIDATE_COUNT]
    counts = np.count_nonzero(np.abs(normals @ candidates.T) > MIN_AXIS_COSINE, axis=0)
    first = candidates[counts.argmax()]
    counts[np.abs(candidates @ first) > MAX_PERPENDICULAR_COSINE] = 0
    if not counts.any():
        return None
    second = candidates[counts.argmax()]
    axes = np.stack([first, second, np.cross(first, second)], axis=1)
    for _ in range(AXIS_REFINEMENT_COUNT):
        cosines = normals @ axes
        signs = np.sign(cosines) * (np.abs(cosines) > MIN_AXIS_COSINE)
        u, _, vt = np.linalg.svd(normals.T @ signs + axes)  # `axes` fixes an unobserved one
        axes = u @ vt
    return axes if np.linalg.det(axes) > 0 else None
