"""Creating the backbone that `Config.backbone` names."""

from __future__ import annotations

from sem_nerf_ros.backbones.backbone import Backbone
from sem_nerf_ros.backbones.grid.grid_backbone import GridBackbone
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore


def create_backbone(
    config: Config, seed: int, keyframe_store: KeyframeStore, label_store: LabelStore
) -> Backbone:
    if config.backbone == "grid":
        return GridBackbone(config, seed, keyframe_store, label_store)
    from sem_nerf_ros.backbones.mlp import ilabel, nerf  # torch takes seconds to import

    if config.backbone == "nerf":
        return nerf.NerfBackbone(config, seed, keyframe_store, label_store)
    return ilabel.ILabelBackbone(config, seed, keyframe_store, label_store)
