"""Fixtures that tests of several packages share."""

import pytest
from box_maps import TRAIN, build_map, copy_map


@pytest.fixture(scope="module")
def one_torch_thread():
    """At these tensor sizes, more threads only add synchronisation."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def trained():
    """Maps of the boxes, by whether their frames had label images. Tests must not change them."""
    return {
        True: build_map(TRAIN, 120),
        False: build_map(TRAIN.select_streams("depth", "color"), 120),
    }


@pytest.fixture
def blank(trained):
    """A map with no class yet."""
    return copy_map(trained[False])


@pytest.fixture
def taught(trained):
    """A map that was trained on label images."""
    return copy_map(trained[True])
