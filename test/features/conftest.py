"""The real models, downloaded by name on first use."""

import cv2
import pytest

from sem_nerf_ros.core.config import DEFAULT_FEATURE_MODEL
from sem_nerf_ros.features.model_files import download_model_files
from sem_nerf_ros.features.service import get_encoder_service


@pytest.fixture(scope="session")
def model_files():
    return download_model_files(DEFAULT_FEATURE_MODEL)


@pytest.fixture(scope="session")
def encoder_service():
    return get_encoder_service(DEFAULT_FEATURE_MODEL, "cpu")


@pytest.fixture(scope="session")
def kitchen_color(data):
    path = sorted((data / "kitchen_kinect").glob("*.color.jpg"))[0]
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
