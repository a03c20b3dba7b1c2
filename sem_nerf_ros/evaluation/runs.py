"""Builds maps within a budget, and caches each result on disk so that an evaluation can resume."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sem_nerf_ros.core.config import Config
from sem_nerf_ros.evaluation.metrics import ConfusionMatrix
from sem_nerf_ros.evaluation.scene import Scene, SceneFrames
from sem_nerf_ros.mapping.mapper import Mapper
from sem_nerf_ros.storage.files import open_atomic, translate_os_errors

Result = dict[str, Any]
CACHE_KEY_LENGTH = 10
MAX_TRAINING_CALL_S = 1.0


@dataclass(frozen=True)
class Budget:
    """Either seconds, which include adding the frames, or training steps."""

    seconds: float | None = None
    steps: int | None = None

    def apply_default(self, seconds: float) -> Budget:
        """Return this budget, or one of `seconds` if it is unspecified."""
        return Budget(seconds) if self == Budget() else self

    def __str__(self) -> str:
        return f"{self.seconds:g} s" if self.steps is None else f"{self.steps} steps"


@dataclass(frozen=True)
class ExperimentRunner:
    scene: Scene
    config: Config
    device: str
    seed_count: int
    output_directory: Path

    @cached_property
    def machine_description(self) -> str:
        core_count = len(os.sched_getaffinity(0))
        return f"device {Mapper(device=self.device).device}, {core_count} CPU cores"

    def describe_setup(self) -> str:
        return f"{self.scene.describe()}; {self.machine_description}; seeds: {self.seed_count}"

    def build_map(
        self, images: Mapping[str, np.ndarray], seed: int, budget: Budget, **config_overrides: Any
    ) -> tuple[Mapper, float]:
        """Map the training poses with `images`. Returns the mapper and the elapsed seconds."""
        Mapper.warm_up(self.device)
        config = dataclasses.replace(self.config, **config_overrides)
        mapper = Mapper(config, seed=seed, device=self.device)
        start_s = time.monotonic()
        add_frames(mapper, self.scene.train, images)
        if budget.steps:
            mapper.train(steps=budget.steps)
        train_until(mapper, start_s + (budget.seconds or 0))
        return mapper, time.monotonic() - start_s

    def get_cache_path(self, name: str, inputs: object) -> Path:
        """Return a JSON path that is unique to the scene, settings, code and `inputs`."""
        identity = repr(
            (self.scene.checksum, self.config, self.device, _compute_code_checksum(), inputs)
        )
        key = hashlib.sha256(identity.encode()).hexdigest()[:CACHE_KEY_LENGTH]
        return self.output_directory / "runs" / f"{name}_{key}.json"

    def load_or_run(self, cache_path: Path, run: Callable[[], Result]) -> Result:
        """Return the result at `cache_path`, after calling `run` if there is none."""
        if not cache_path.exists():
            with translate_os_errors(f"write to {self.output_directory}"):
                cache_path.parent.mkdir(parents=True, exist_ok=True)
                result = run()
                with open_atomic(cache_path) as file:
                    file.write(json.dumps(result).encode())
        return json.loads(cache_path.read_bytes())

    def write_report(self, name: str, results: Result, markdown: str) -> str:
        """Write `name`.json and `name`.md, and return the text to print."""
        report = {
            "scene": self.scene.name,
            "split": self.scene.describe(),
            "machine": self.machine_description,
            "settings": dataclasses.asdict(self.config),
            **results,
        }
        (self.output_directory / f"{name}.json").write_text(json.dumps(report, indent=1))
        (self.output_directory / f"{name}.md").write_text(markdown, encoding="utf-8")
        return f"{markdown}\nThe reports are in {self.output_directory}."


def add_frames(mapper: Mapper, frames: SceneFrames, images: Mapping[str, np.ndarray]) -> None:
    """Add the poses of `frames` with `images`, by stream. A frame's stamp is its index."""
    for index, pose in enumerate(frames.poses):
        frame = {stream: stack[index] for stream, stack in images.items()}
        if "labels" in frame and not frame["labels"].any():
            del frame["labels"]
        if frame:
            depth, color, labels = (frame.get(stream) for stream in ("depth", "color", "labels"))
            mapper.add_frame(frames.camera, pose, float(index), depth, color, labels)
    mapper.train(seconds=0)  # finishes pending work


def compute_view_confusion(mapper: Mapper, frames: SceneFrames) -> ConfusionMatrix:
    """Score the views that `mapper` renders at the poses of `frames`."""
    confusion = ConfusionMatrix()
    for pose, truth in zip(frames.poses, frames.labels):
        confusion.add(truth, mapper.render(frames.camera, pose).labels)
    return confusion


def train_until(mapper: Mapper, deadline_s: float) -> None:
    """Train until `time.monotonic()` reaches `deadline_s`."""
    while (remaining_s := deadline_s - time.monotonic()) > 0:
        mapper.train(seconds=min(remaining_s, MAX_TRAINING_CALL_S))


@cache
def _compute_code_checksum() -> str:
    """Hash the package's source, so that a table never mixes results of different versions."""
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()
