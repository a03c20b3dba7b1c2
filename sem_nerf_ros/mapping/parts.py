"""Builds the parts of a map, and passes each its collaborators."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.backbones.factory import create_backbone
from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.compute.device_selection import open_device
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.requests import RequestQueue
from sem_nerf_ros.mapping.class_editor import ClassEditor
from sem_nerf_ros.mapping.classes_transfer import ClassesTransfer
from sem_nerf_ros.mapping.drift_removal import DriftRemover
from sem_nerf_ros.mapping.feature_scheduler import FeatureScheduler
from sem_nerf_ros.mapping.frame_matcher import FrameMatcher
from sem_nerf_ros.mapping.frame_placer import FramePlacer
from sem_nerf_ros.mapping.integrator import FrameIntegrator
from sem_nerf_ros.mapping.keepout_zones import KeepoutZones
from sem_nerf_ros.mapping.label_editor import LabelEditor
from sem_nerf_ros.mapping.localization import SourceLocalizer
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.mapping.pose_corrector import PoseCorrector
from sem_nerf_ros.mapping.reader import MapReader
from sem_nerf_ros.mapping.scene_collector import SceneCollector
from sem_nerf_ros.mapping.scheduler import MaintenanceScheduler
from sem_nerf_ros.mapping.sessions import SessionTable
from sem_nerf_ros.slam.change_detection import ChangeDetector
from sem_nerf_ros.slam.loop_closure import PoseHistory
from sem_nerf_ros.slam.refinement import PoseRefiner
from sem_nerf_ros.slam.relocalisation import Relocaliser
from sem_nerf_ros.slam.tracking import Tracker
from sem_nerf_ros.slam.verification import PoseVerifier
from sem_nerf_ros.storage.lineage import Lineage

BYTES_PER_MB = 1 << 20
GRID_UNITS_PER_VOXEL = 2


class MapParts:
    def __init__(self, config: Config, seed: int, device: str | Device) -> None:
        self.lineage = Lineage()

        # The data, and the field that is derived from it.
        unit_m = config.voxel_size / GRID_UNITS_PER_VOXEL
        self.grid_frame = GridFrame(unit_m, config.min_depth, config.max_depth, np.zeros(3))
        self.device = open_device(device)
        keyframe_bytes = config.keyframe_memory * BYTES_PER_MB
        self.keyframe_store = store = KeyframeStore(self.device, self.grid_frame, keyframe_bytes)
        self.label_store = label_store = LabelStore(store)
        self.state = state = MapState(config, self.grid_frame, store, label_store)
        self.backbone = backbone = create_backbone(config, seed, store, label_store)

        # Reading and labelling.
        self.reader = MapReader(state, backbone)
        self.request_queue = RequestQueue(
            store, label_store, backbone, backbone.gain_source, backbone.recognizer
        )
        self.label_editor = LabelEditor(state, backbone, self.request_queue)
        self.class_editor = ClassEditor(label_store)
        self.zones = KeepoutZones(label_store)
        self.scene_collector = SceneCollector(state, backbone, self.reader, self.zones)

        # Pretrained features.
        self.recognizer = recognizer = backbone.recognizer
        self.feature_scheduler = (
            FeatureScheduler(recognizer, backbone, store) if recognizer else None
        )
        self.classes_transfer = ClassesTransfer(label_store, self.zones, recognizer)

        # Poses and frames.
        self.pose_history = PoseHistory(store)
        self.relocaliser = relocaliser = Relocaliser(store)
        self.tracker = Tracker(store, relocaliser)
        self.drift_remover = DriftRemover(store, relocaliser)
        self.refiner = PoseRefiner(store)
        self.sessions = sessions = SessionTable(state)
        verifier = PoseVerifier(store, backbone.render_probe)
        self.localizer = SourceLocalizer(state, sessions, verifier, relocaliser)
        self.matcher = FrameMatcher(store, self.pose_history, self.refiner, sessions)
        surface_editor = backbone.surface_editor
        self.change_detector = ChangeDetector(store, label_store, backbone.render, surface_editor)
        scheduler = MaintenanceScheduler(
            state, self.refiner, self.change_detector, surface_editor, self.request_queue
        )
        self.scheduler = scheduler
        self.integrator = FrameIntegrator(state, backbone, scheduler, self.request_queue)
        self.corrector = PoseCorrector(
            state, self.tracker, self.refiner, sessions, scheduler, self.request_queue
        )
        self.placer = FramePlacer(
            state,
            backbone,
            sessions,
            self.localizer,
            self.tracker,
            self.drift_remover,
            scheduler,
            self.integrator,
        )
