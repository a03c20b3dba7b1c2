import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.evaluation.scene import Scene


def test_full_sequence_is_split_and_halved_as_in_the_paper():
    camera = Camera(640, 8, 320, 320, 319.5, 3.5)
    poses = np.tile(np.eye(4), (900, 1, 1))
    readers = {"labels": lambda index: np.full(camera.shape, index, np.uint16)}
    scene = Scene.from_dataset("room_0", Dataset(camera, poses, np.arange(900), readers))
    assert scene.train.labels[:, 0, 0].tolist() == list(range(0, 900, 5))
    assert scene.test.labels[:, 0, 0].tolist() == list(range(2, 900, 5))
    assert scene.train.camera == Camera(320, 4, 160, 160, 159.75, 1.75)
