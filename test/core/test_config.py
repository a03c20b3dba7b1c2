"""Validation of settings."""

import pytest

from sem_nerf_ros import Config, InputError


def test_all_invalid_values_are_reported_together():
    with pytest.raises(InputError) as error:
        Config.from_dict({"voxel_sise": 0.02, "max_depth": 99, "max_requests": True})
    assert str(error.value).split("; ") == [
        "there is no setting 'voxel_sise' (did you mean 'voxel_size'?)",
        "max_depth is 99 but must be from 0.5 to 60.0 m",
        "max_requests is True but must be of type int",
    ]


def test_integer_is_converted_for_float_setting():
    assert type(Config(max_depth=5).max_depth) is float
