"""The experiments of "Semantic Is Enough", with its Tables I to V (Replica room_0, Sequence_1)."""

from __future__ import annotations

from dataclasses import dataclass

Scores = tuple[float, float, float]  # mIoU, total accuracy, average accuracy


@dataclass(frozen=True)
class Experiment:
    table_title: str
    title: str
    label_only_scores: Scores | None  # of the paper's method
    color_scores: Scores | None  # of its run of Semantic-NeRF

    def get_published_scores(self, column: str) -> Scores | None:
        return {"labels": self.label_only_scores, "color": self.color_scores}.get(column)


@dataclass(frozen=True)
class Column:
    title: str
    streams: tuple[str, ...]  # in addition to the labels
    default_budget_s: float


COLUMNS = {
    "labels": Column("Labels only", (), 180.0),
    "color": Column("Colour and labels", ("color",), 180.0),
    "rgbd": Column("RGB-D and labels", ("color", "depth"), 30.0),
}
EXPERIMENTS = {
    "none": Experiment(
        "View synthesis", "All labels", (0.973, 0.996, 0.986), (0.972, 0.995, 0.984)
    ),
    "frames10": Experiment(
        "Sparse frames", "10% of frames", (0.886, 0.983, 0.930), (0.932, 0.991, 0.957)
    ),
    "noise50": Experiment("Pixel noise", "50% noise", (0.959, 0.994, 0.975), (0.957, 0.994, 0.978)),
    "noise90": Experiment("Pixel noise", "90% noise", (0.869, 0.987, 0.898), (0.863, 0.990, 0.885)),
    "dense8": Experiment(
        "Super-resolution", "Dense x8", (0.603, 0.890, 0.707), (0.617, 0.895, 0.717)
    ),
    "dense16": Experiment(
        "Super-resolution", "Dense x16", (0.423, 0.794, 0.535), (0.431, 0.810, 0.537)
    ),
    "sparse8": Experiment(
        "Super-resolution", "Sparse x8", (0.881, 0.983, 0.925), (0.901, 0.986, 0.942)
    ),
    "sparse16": Experiment(
        "Super-resolution", "Sparse x16", (0.795, 0.968, 0.851), (0.826, 0.974, 0.886)
    ),
    "area1": Experiment(
        "Label propagation", "1% of each class", (0.654, 0.900, 0.897), (0.739, 0.946, 0.952)
    ),
    "area5": Experiment(
        "Label propagation", "5% of each class", (0.815, 0.948, 0.928), (0.882, 0.977, 0.959)
    ),
    "area10": Experiment(
        "Label propagation", "10% of each class", (0.869, 0.967, 0.934), (0.910, 0.984, 0.959)
    ),
    "click": Experiment("Label propagation", "Single click", None, None),
}
