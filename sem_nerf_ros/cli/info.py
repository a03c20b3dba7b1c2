"""`sem-nerf info`."""

from __future__ import annotations

import dataclasses
import json
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sem_nerf_ros.cli.maps import load_map
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.results import Cloud, Keyframe
from sem_nerf_ros.storage.exports import CLASS_ID_COUNT
from sem_nerf_ros.storage.files import resolve_path

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

MAX_SAMPLE_POINTS = 200_000


def run_info(arguments: Namespace) -> None:
    summary = _summarize_map(arguments.map, load_map(arguments.map, "cpu"))
    if arguments.json:
        print(json.dumps(summary, indent=1))
    else:
        _print_summary(arguments.map, summary)


def _summarize_map(path: Path, mapper: Mapper) -> dict[str, Any]:
    cloud = mapper.cloud(max_points=MAX_SAMPLE_POINTS)
    bounds = None
    if len(cloud.points):
        bounds = [cloud.points.min(axis=0).tolist(), cloud.points.max(axis=0).tolist()]
    return {
        "bytes": resolve_path(path).stat().st_size,
        "frame_id": mapper.frame_id,
        "steps": mapper.status().steps,
        "bounds": bounds,
        "labels": len(mapper.labels),
        "classes": _summarize_classes(mapper, cloud),
        "keyframes": [_summarize_keyframe(keyframe) for keyframe in mapper.keyframes.values()],
        "settings": dataclasses.asdict(mapper.config),
    }


def _summarize_classes(mapper: Mapper, cloud: Cloud) -> list[dict[str, Any]]:
    label_counts = Counter(label.class_id for label in mapper.labels.values())
    point_counts = np.bincount(cloud.labels, minlength=CLASS_ID_COUNT)
    surface_fractions = point_counts / max(1, len(cloud.labels))
    return [
        {
            "id": semantic_class.id,
            "name": semantic_class.name,
            "share": float(surface_fractions[list(semantic_class.ids)].sum()),
            "labels": sum(label_counts[class_id] for class_id in semantic_class.ids),
        }
        for semantic_class in mapper.classes
    ]


def _summarize_keyframe(keyframe: Keyframe) -> dict[str, Any]:
    return {
        "id": keyframe.id,
        "stamp": keyframe.stamp,
        "source": keyframe.source,
        "pose": keyframe.pose.tolist(),
    }


def _print_summary(path: Path, summary: dict[str, Any]) -> None:
    specs = Config.get_specs()
    changed_settings = [
        f"{name}={value}"
        for name, value in summary["settings"].items()
        if value != specs[name].default
    ]
    print(f"{path}: {summary['bytes'] / 1e6:.1f} MB, in the frame {summary['frame_id']}")
    print(f"Keyframes: {len(summary['keyframes'])}")
    print(f"Training steps: {summary['steps']}")
    print(f"Surface: {_format_extent(summary['bounds'])}")
    print(f"Labels: {summary['labels']}")
    print("Settings:", " ".join(changed_settings) or "the defaults")
    print(f"\n{'id':>6} {'surface':>8} {'labels':>7}  class")
    for row in summary["classes"]:
        print(f"{row['id']:6} {row['share']:8.1%} {row['labels']:7}  {row['name']}")


def _format_extent(bounds: list[list[float]] | None) -> str:
    if bounds is None:
        return "none yet"
    return " x ".join(f"{upper - lower:.1f}" for lower, upper in zip(*bounds)) + " m"
