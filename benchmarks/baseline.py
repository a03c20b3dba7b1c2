"""Score the mapper beside a baseline that learns nothing: a TSDF mesh with labels on its vertices.

    scripts/run python benchmarks/baseline.py SCENE [SCENE ...]

From label images, each vertex takes the majority label of the pixels that fall on it. From clicks,
it takes the class of the click that is nearest along the mesh, where creases add to the distance.
The same simulated operator clicks both, and both are scored at the test frames' true surface.
"""

from pathlib import Path

import numpy as np
from common import create_parser
from open3d_tsdf import Open3dTsdf, convert_images
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from tabulate import tabulate

from sem_nerf_ros import Config
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation.metrics import ConfusionMatrix
from sem_nerf_ros.evaluation.operators import MapLearner, click_errors
from sem_nerf_ros.evaluation.runs import Budget, ExperimentRunner
from sem_nerf_ros.evaluation.scene import Scene

CLICK_COUNTS = (40, 120)
OPERATOR_PIXEL_COUNT = 200_000
OPERATOR_FRAME_COUNT = 200
TRAINING_PER_CLICK_S = 0.2
CREASE_COST_M = 10.0  # for a right angle between the normals at the ends of an edge
COLOR_COST_M = 5.0  # for a unit distance between their RGB colours


class MeshLearner:
    """Open3D's mesh of the training frames, with a class for each vertex."""

    def __init__(self, frames):
        tsdf = Open3dTsdf(frames.camera)
        for pose, depth, color in zip(frames.poses, frames.images["depth"], frames.images["color"]):
            tsdf.add_frame(pose, *convert_images(depth, color))
        mesh = tsdf.extract_mesh()
        self._vertices = KDTree(mesh.vertex.positions.numpy())
        self._edge_costs = compute_edge_costs(mesh)
        self._distances = np.full(self._vertices.n, np.inf)
        self._class_ids = np.zeros(self._vertices.n, np.uint16)

    def vote(self, frames):
        is_labelled = frames.surface_labels > 0
        _, vertices = self._vertices.query(frames.points[is_labelled], workers=-1)
        votes = coo_array((np.ones(len(vertices)), (vertices, frames.labels[is_labelled]))).tocsr()
        voted = np.unique(vertices)
        _, nearest = KDTree(self._vertices.data[voted]).query(self._vertices.data, workers=-1)
        self._class_ids = votes.argmax(axis=1)[voted[nearest]].astype(np.uint16)

    def add_click(self, point, class_id):
        _, vertex = self._vertices.query(point)
        distances = dijkstra(self._edge_costs, directed=False, indices=vertex)
        is_nearer = np.isfinite(distances) & (distances <= self._distances)
        self._distances[is_nearer] = distances[is_nearer]
        self._class_ids[is_nearer] = class_id

    def predict_labels(self, points):
        return self._class_ids[self._vertices.query(points, workers=-1)[1]]


def compute_edge_costs(mesh):
    """Return the sparse (vertices, vertices) matrix of edge costs, in metres."""
    triangles = mesh.triangle.indices.numpy()
    edges = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    first, second = np.unique(edges, axis=0).T
    positions, normals, colors = (
        mesh.vertex[name].numpy() for name in ("positions", "normals", "colors")
    )
    costs = np.linalg.norm(positions[first] - positions[second], axis=1) + 1e-6
    costs += CREASE_COST_M * np.clip(1 - np.sum(normals[first] * normals[second], axis=1), 0, 1)
    costs += COLOR_COST_M * np.linalg.norm(colors[first] - colors[second], axis=1)
    return coo_array((costs, (first, second)), shape=(len(positions),) * 2).tocsr()


def compute_miou(query_labels, frames):
    is_scored = frames.surface_labels > 0
    predicted = query_labels(frames.points[is_scored])
    return ConfusionMatrix().add(frames.labels[is_scored], predicted).compute_scores()["miou"]


def score_clicks(learner, scene):
    """Return the mIoU at each of `CLICK_COUNTS`."""
    frames = scene.train.subsample(OPERATOR_PIXEL_COUNT, OPERATOR_FRAME_COUNT)
    operator = click_errors(learner, frames, np.random.default_rng(0))
    mious = []
    for click_count in range(1, max(CLICK_COUNTS) + 1):
        next(operator, None)
        if isinstance(learner, MapLearner):
            learner.mapper.train(seconds=TRAINING_PER_CLICK_S)
        if click_count in CLICK_COUNTS:
            mious.append(compute_miou(learner.predict_labels, scene.test))
    return mious


def compare_on_scene(directory, budget):
    scene = Scene.from_dataset(directory.name, open_directory(directory))
    runs = ExperimentRunner(scene, Config(), "cpu", 1, directory)
    supervised, _ = runs.build_map(scene.train.images, 0, budget)
    mapper_row = [compute_miou(lambda points: supervised.query(points).labels, scene.test)]
    unlabelled = {stream: scene.train.images[stream] for stream in ("depth", "color")}
    mapper_row += score_clicks(MapLearner(runs.build_map(unlabelled, 0, budget)[0]), scene)

    mesh_learner = MeshLearner(scene.train)
    click_mious = score_clicks(mesh_learner, scene)
    mesh_learner.vote(scene.train)
    baseline_row = [compute_miou(mesh_learner.predict_labels, scene.test), *click_mious]

    header = [f"{scene.name}, mIoU", "Label images", *(f"{count} clicks" for count in CLICK_COUNTS)]
    rows = [["Mapper", *mapper_row], ["Baseline", *baseline_row]]
    print(tabulate(rows, header, "github", floatfmt=".3f"), end="\n\n")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("scenes", nargs="+", type=Path, metavar="SCENE")
    parser.add_argument("--seconds", type=float, default=30, help="for adding frames and training")
    arguments = parser.parse_args()
    for directory in arguments.scenes:
        compare_on_scene(directory, Budget(arguments.seconds))


if __name__ == "__main__":
    main()
