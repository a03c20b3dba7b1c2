"""The integer formats of voxels, in compiled code and on the host."""

import numpy as np
import pytest
from numba import njit

from sem_nerf_ros.compute import voxel_formats as formats
from sem_nerf_ros.compute.vector import VECTOR_WIDTH, load_row
from sem_nerf_ros.field.grid import FIXED_POINT_LAYOUTS

VOXEL_COUNT = 400
RESOLUTIONS = {"geometry": 1 / 64, "features": 1 / 64, "color": 1 / 256}


@njit
def add_steps(geometry, weights, color, features, steps):
    """`steps` is (updates, voxels, 16)."""
    for step in steps:
        for voxel in range(len(step)):
            formats.add_to_scalar(geometry, voxel, step[voxel, 0])
            formats.add_to_scalar(weights, voxel, abs(step[voxel, 0]))
            formats.add_to_color(color, voxel, (step[voxel, 0], step[voxel, 1], step[voxel, 2]))
            formats.add_to_scalar(color, (voxel, formats.COLOR_WEIGHT_CHANNEL), abs(step[voxel, 3]))
            formats.add_to_features(features, voxel, load_row(step, voxel))


def accumulate_steps(steps):
    names = "geometry", "geometry_weight", "color", "features"
    layouts = map(FIXED_POINT_LAYOUTS.get, names)
    arrays = [np.zeros((VOXEL_COUNT, *layout.voxel_shape), layout.dtype) for layout in layouts]
    add_steps(*arrays, steps.astype(np.float32))
    return dict(zip(names, map(formats.decode_voxels, arrays)))


def test_signed_values_are_stored_within_the_resolution():
    values = np.random.default_rng(0).uniform(-15, 15, (VOXEL_COUNT, VECTOR_WIDTH))
    stored = accumulate_steps(values[None])
    assert np.abs(stored["geometry"] - values[:, 0]).max() < RESOLUTIONS["geometry"]
    assert np.abs(stored["features"] - values).max() < RESOLUTIONS["features"]
    assert np.abs(stored["color"][:, :3] - values[:, :3]).max() < RESOLUTIONS["color"]
    assert np.abs(stored["color"][:, 3] ** 0.25 - np.abs(values[:, 3]) ** 0.25).max() < 1 / 16


def test_steps_below_the_resolution_add_up():
    steps = np.random.default_rng(0).uniform(0, 0.002, (1000, VOXEL_COUNT, VECTOR_WIDTH))
    stored = accumulate_steps(steps)
    for name in RESOLUTIONS:
        assert stored[name].mean() == pytest.approx(1, rel=0.2 if name == "color" else 0.05)
    assert stored["color"][:, :3].mean() == pytest.approx(1, rel=0.02)
    assert stored["geometry_weight"].mean() == pytest.approx(1, rel=0.4)


@pytest.mark.parametrize("sign", [1, -1])
def test_large_values_saturate(sign):
    stored = accumulate_steps(np.full((2, VOXEL_COUNT, VECTOR_WIDTH), sign * 1e12))
    assert (stored["geometry"] == sign * 500).all()
    assert (stored["features"] == sign * 500).all()
    assert (stored["color"][:, :3] == sign * 4095 / 256).all()
    assert (stored["geometry_weight"] > 60_000).all()


@pytest.mark.parametrize("name", FIXED_POINT_LAYOUTS)
def test_encoding_inverts_decoding(name):
    _, voxel_shape, dtype = FIXED_POINT_LAYOUTS[name]
    shape = (4,) if name == "color" else voxel_shape
    values = np.random.default_rng(0).uniform(-9, 9, (VOXEL_COUNT, *shape))
    if "weight" in name:
        values = np.abs(values)
    elif name == "color":
        values[:, 3] = np.abs(values[:, 3])
    codes = formats.encode_voxels(values, dtype)
    decoded = formats.decode_voxels(codes)
    assert codes.shape == (VOXEL_COUNT, *voxel_shape)
    np.testing.assert_allclose(decoded, values, rtol=0.2, atol=0.02)
    np.testing.assert_array_equal(formats.encode_voxels(decoded, dtype), codes)
