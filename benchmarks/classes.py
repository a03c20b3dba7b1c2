"""How far classes generalise with image features: names, search, clicks, answers and transfer.

Each scene is trained for a fixed number of steps and fully encoded, so the figures do not depend
on the machine's speed. Scores are mean IoU at the true surface points of the test frames.
"""

from itertools import islice
from pathlib import Path

import numpy as np
from common import add_frames, create_parser, print_table
from scipy.spatial import KDTree

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation import operators
from sem_nerf_ros.evaluation.metrics import CLASS_ID_COUNT
from sem_nerf_ros.evaluation.scene import Scene

SCENE_NAMES = ("office0", "apartment")
LABEL_COUNTS = (40, 80, 120)
TRANSFER_CLICK_COUNT = 80
MIN_SEARCH_PIXEL_COUNT = 500
MAX_SURFACE_DISTANCE_M = 0.08
CONFIDENCE_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.01)
CALIBRATION_CLASS_STRIDE = 3  # every third class is taught, so most surface fits none


class NamedLearner:
    """A copy of a map whose classes have the data set's names, or meaningless ones."""

    def __init__(self, snapshot, scene, is_anonymous=False):
        self.mapper = Mapper.restore(snapshot)
        self.scene = scene
        self.names = {
            class_id: f"item {class_id}" if is_anonymous else scene.class_names[class_id]
            for class_id in scene.class_ids.tolist()
        }
        self.test_frames = scene.test.subsample(
            operators.SCORED_PIXEL_COUNT, operators.MAX_FRAME_COUNT
        )
        self.candidate_hits = []

    def add_click(self, point, class_id):
        self.mapper.add_label(point, self.names[class_id])

    def add_names(self, stride=1):
        for name in list(self.names.values())[::stride]:
            self.mapper.add_class(name)

    def answer_question(self):
        (request,) = self.mapper.requests(1)
        keyframe = self.mapper.keyframes[request.keyframe]
        column, row = request.pixel
        frames = self.scene.train
        frame_index = np.abs(frames.poses - keyframe.pose).sum(axis=(1, 2)).argmin()
        name = self.names.get(frames.labels[frame_index, row, column])
        if name:
            self.candidate_hits.append(name in request.candidates[:3])
        self.mapper.answer(request.id, name)

    def predict_labels(self, points):
        return self.query_points(points)[0]

    def query_points(self, points):
        """Return the data set's class ids and their confidence."""
        self.mapper.finish_encoding()
        true_ids = np.zeros(CLASS_ID_COUNT, np.uint16)
        for class_id, name in self.names.items():
            if name in self.mapper.classes:
                true_ids[self.mapper.classes[name].id] = class_id
        result = self.mapper.query(points)
        return true_ids[result.labels], result.confidence

    def compute_miou(self, class_ids=None):
        confusion = operators.compute_confusion(self, self.test_frames)
        is_scored = confusion.true_counts > 0
        if class_ids is not None:
            is_scored &= np.isin(np.arange(len(is_scored)), class_ids)
        return float(
            np.mean(confusion.correct_counts[is_scored] / confusion.union_counts[is_scored])
        )

    def create_clicks(self):
        rng = np.random.default_rng(0)
        return operators.create_operator("correct", self, self.scene.train, rng)


def build_snapshot(scene, step_count, cache_directory):
    path = cache_directory and cache_directory / f"{scene.name}.map"
    if path and path.exists():
        return Mapper.load(path).snapshot()
    mapper = Mapper()
    add_frames(mapper, scene.train, ("depth", "color"))
    mapper.train(steps=step_count)
    mapper.finish_encoding()
    if path:
        mapper.save(path)
    return mapper.snapshot()


def measure_search(learner):
    """Return the fraction of class names whose best match has that class."""
    frames = learner.scene.train
    labels = frames.surface_labels
    tree = KDTree(frames.points[:, ::2, ::2].reshape(-1, 3), balanced_tree=False)
    hits = []
    for class_id, name in learner.names.items():
        if np.count_nonzero(labels == class_id) >= MIN_SEARCH_PIXEL_COUNT:
            distance, index = tree.query(learner.mapper.search_text(name, 1)[0].point)
            is_hit = labels[:, ::2, ::2].flat[index] == class_id
            hits.append(is_hit and distance < MAX_SURFACE_DISTANCE_M)
    return np.mean(hits)


def measure_names(learner):
    row = {"Search, top 1": measure_search(learner)}
    learner.add_names()
    row["Names alone"] = learner.compute_miou()
    for _ in range(LABEL_COUNTS[0]):
        learner.answer_question()
    row[f"And {LABEL_COUNTS[0]} answers"] = learner.compute_miou()
    row["Candidates, top 3"] = np.mean(learner.candidate_hits)
    return row


def measure_curve(learner, use_answers):
    """Return the scores at LABEL_COUNTS, and the classes file at TRANSFER_CLICK_COUNT."""
    clicks = learner.create_clicks()
    row = {}
    classes_file = None
    for count in range(1, LABEL_COUNTS[-1] + 1):
        if use_answers:
            learner.mapper.finish_encoding()
            learner.answer_question()
        else:
            next(clicks)
        if count in LABEL_COUNTS:
            row[f"At {count}"] = learner.compute_miou()
        if count == TRANSFER_CLICK_COUNT:
            classes_file = learner.mapper.export_classes()
    return row, classes_file


def measure_transfer(learner, classes_file):
    loaded_names = learner.mapper.import_classes(classes_file)
    return learner.compute_miou(
        [key for key, name in learner.names.items() if name in loaded_names]
    )


def measure_calibration(learner):
    """Return the accuracy within each range of confidence, and the pixels' fraction there."""
    frames = learner.test_frames
    is_scored = frames.surface_labels > 0
    labels, confidence = learner.query_points(frames.points[is_scored])
    is_right = labels == frames.labels[is_scored]
    row = {}
    for low, high in zip(CONFIDENCE_EDGES, CONFIDENCE_EDGES[1:]):
        is_inside = (confidence >= low) & (confidence < high)
        cell = (
            f"{is_right[is_inside].mean():.2f} ({is_inside.mean():.0%})" if is_inside.any() else ""
        )
        row[f"{low} to {min(high, 1)}"] = cell
    return row


def measure_calibrations(snapshot, scene):
    named = NamedLearner(snapshot, scene)
    named.add_names(CALIBRATION_CLASS_STRIDE)
    clicked = NamedLearner(snapshot, scene)
    list(islice(clicked.create_clicks(), len(clicked.names)))
    for index, label_id in enumerate(list(clicked.mapper.labels)):
        if index % CALIBRATION_CLASS_STRIDE:
            clicked.mapper.remove_label(label_id)
    return [
        {"Scene": scene.name, "A third of the classes": kind, **measure_calibration(learner)}
        for kind, learner in (("named", named), ("clicked once", clicked))
    ]


def print_scores(rows):
    print_table(
        [
            {key: value if isinstance(value, str) else f"{value:.3f}" for key, value in row.items()}
            for row in rows
        ]
    )


def main():
    parser = create_parser(__doc__, data="required")
    parser.add_argument("--steps", type=int, default=1100, help="of training (default: 1100)")
    parser.add_argument("--maps", type=Path, help="a directory that keeps the maps between runs")
    options = parser.parse_args()
    scenes = [Scene.from_dataset(name, open_directory(options.data / name)) for name in SCENE_NAMES]
    maps = [(build_snapshot(scene, options.steps, options.maps), scene) for scene in scenes]
    print_scores(
        [{"Scene": entry[1].name, **measure_names(NamedLearner(*entry))} for entry in maps]
    )
    print_scores([row for entry in maps for row in measure_calibrations(*entry)])

    curves = []
    transfers = []
    for source, target in zip(maps, maps[::-1]):
        for kind in ("clicks", "anonymous clicks", "answers"):
            is_anonymous = kind == "anonymous clicks"
            row, data = measure_curve(NamedLearner(*source, is_anonymous), kind == "answers")
            curves.append({"Scene": source[1].name, "Labels": kind, **row})
            if kind != "answers":
                miou = measure_transfer(NamedLearner(*target, is_anonymous), data)
                route = f"{source[1].name} to {target[1].name}"
                transfers.append({"Transfer": route, "Labels": kind, "Common classes": miou})
    print_scores(curves)
    print_scores(transfers)


if __name__ == "__main__":
    main()
