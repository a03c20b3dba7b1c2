"""Building small maps of the boxes scene, and scoring them."""

import numpy as np

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.boxes import BOXES, create_boxes_dataset
from sem_nerf_ros.evaluation.metrics import ConfusionMatrix

TRAIN = create_boxes_dataset(12, 160)
TEST = create_boxes_dataset(12, 64, start=0.5).subsample_frames(3)
# A point well inside a face of each object, in the order of their class ids.
OBJECT_POINTS = {
    "wall": (-1.5, 0, 0.3),
    "floor": (0.8, 0.6, 0),
    "crate": (-0.35, -0.25, 0.45),
    "pillar": (0.35, -0.25, 0.8),
    "step": (0.15, 0.45, 0.2),
}


def add_frames(mapper, dataset):
    for index, pose in enumerate(dataset.poses):
        images = dataset.read_images(index)
        mapper.add_frame(dataset.camera, pose, dataset.stamps[index], **vars(images))
    return mapper


def build_map(dataset, steps, seed=0, device="cpu", **settings):
    mapper = add_frames(Mapper(Config(**settings), seed, device), dataset)
    mapper.train(steps=steps)
    return mapper


def copy_map(mapper):
    return Mapper.restore(mapper.snapshot(), "cpu")


def create_x_translation(distance_m):
    transform = np.eye(4)
    transform[0, 3] = distance_m
    return transform


def compute_true_surface(dataset):
    """Return every pixel's true point, and its class id."""
    points = []
    class_ids = []
    for index, pose in enumerate(dataset.poses):
        images = dataset.read_images(index)
        points.append(transform_points(pose, dataset.camera.unproject(images.depth)))
        class_ids.append(images.labels)
    return np.reshape(points, (-1, 3)), np.ravel(class_ids)


SURFACE_POINTS, SURFACE_CLASS_IDS = compute_true_surface(TEST)


def get_class_id(object_name):
    return list(BOXES).index(object_name) + 1


def get_object_points(object_name):
    return SURFACE_POINTS[SURFACE_CLASS_IDS == get_class_id(object_name)]


def find_object_name(point):
    """Return the name of the box whose faces are nearest to `point`."""
    lows, highs, _ = map(np.array, zip(*BOXES.values()))
    distances = np.abs(np.maximum(lows - point, point - highs).max(axis=1))
    return list(BOXES)[distances.argmin()]


def query_class_name(mapper, point, level=None):
    class_id = mapper.query([point], level).labels[0]
    return mapper.classes[class_id].name if class_id else None


def compute_class_fraction(mapper, object_name, class_name, level=None):
    """Return the fraction of an object's surface that shows a class."""
    class_ids = mapper.query(get_object_points(object_name), level).labels
    return np.mean(class_ids == mapper.classes[class_name].id)


def render_view(mapper, level=None):
    return mapper.render(TEST.camera, TEST.poses[0], level)


def score_views(mapper, dataset):
    """Return mIoU and accuracy, the median depth error and the mean colour error of its views."""
    views = [mapper.render(dataset.camera, pose) for pose in dataset.poses]
    truths = [dataset.read_images(index) for index in range(len(dataset))]

    def stack(frames, name):
        return np.array([getattr(frame, name) for frame in frames])

    def compute_errors(name):
        return np.abs(stack(views, name).astype(float) - stack(truths, name))

    confusion = ConfusionMatrix().add(stack(truths, "labels"), stack(views, "labels"))
    return confusion.compute_scores() | {
        "depth": np.median(compute_errors("depth")),
        "color": compute_errors("color").mean(),
    }


def assert_same_view(actual, expected):
    for name, image in vars(actual).items():
        np.testing.assert_array_equal(image, getattr(expected, name), name)
