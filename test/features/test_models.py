"""Model resolution, and the worker process."""

import time

import numpy as np
import psutil
import pytest

from sem_nerf_ros.core.config import DEFAULT_FEATURE_MODEL
from sem_nerf_ros.features.model_files import (
    REQUIRED_FILES,
    ModelUnavailableError,
    copy_model_files,
    download_model_files,
    find_model_files,
)
from sem_nerf_ros.features.service import EncoderService
from sem_nerf_ros.features.vocabulary import COMMON_NAMES, build_prompt


def write_damaged_models(directory):
    for subdirectory, names in REQUIRED_FILES.items():
        (directory / subdirectory).mkdir(parents=True)
        for name in names:
            (directory / subdirectory / name).write_text(f"not {subdirectory}")
    return str(directory)


def test_copied_directory_has_the_same_fingerprint(tmp_path, model_files):
    source = find_model_files(write_damaged_models(tmp_path / "source"))
    copy_model_files(source, tmp_path / "copy")
    fingerprint = find_model_files(str(tmp_path / "copy")).compute_fingerprint()
    assert fingerprint == source.compute_fingerprint() != model_files.compute_fingerprint()


def test_incomplete_directory_names_the_file_and_the_remedy(tmp_path):
    with pytest.raises(ModelUnavailableError, match="siglip/model.safetensors.*download-models"):
        download_model_files(str(tmp_path))


def test_model_that_is_not_downloaded_names_the_remedy():
    with pytest.raises(ModelUnavailableError, match="example/absent.*download-models"):
        find_model_files("example/absent")


def test_damaged_checkpoint_fails_the_job_and_stops_the_worker(tmp_path):
    service = EncoderService(write_damaged_models(tmp_path), "cpu")
    with pytest.raises(ModelUnavailableError, match="SafetensorError"):
        service.load_models().result()
    assert not service.is_worker_running


def test_worker_restarts_after_a_crash_and_exits_when_idle(model_files):
    other_children = set(psutil.Process().children())
    service = EncoderService(DEFAULT_FEATURE_MODEL, "cpu", idle_timeout_s=0.5)
    future = service.load_models()
    while not (workers := set(psutil.Process().children()) - other_children):
        time.sleep(0.01)
    workers.pop().kill()
    with pytest.raises(ModelUnavailableError, match="exited with status -9"):
        future.result()
    assert service.load_models().result() == model_files.compute_fingerprint()
    (worker,) = set(psutil.Process().children()) - other_children
    psutil.wait_procs([worker], timeout=60)
    assert not worker.is_running()


def test_vocabulary_rows_are_the_embeddings_of_the_names(encoder_service):
    embeddings = encoder_service.encode_vocabulary().result()
    assert len(embeddings) == len(COMMON_NAMES) == len(set(COMMON_NAMES))
    fridge = encoder_service.encode_text(build_prompt("fridge")).result()
    assert COMMON_NAMES[np.argmax(embeddings @ fridge)] == "refrigerator"


@pytest.mark.parametrize(
    "description, expected",
    [("Wall-Plug", "a photo of a wall plug."), ("a blue crate", "a photo of a blue crate.")],
)
def test_prompt_has_one_determiner(description, expected):
    assert build_prompt(description) == expected
