"""Adds the evidence of pretrained features to the labels' shortest paths."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.features.tokens import LANGUAGE_WIDTH
from sem_nerf_ros.features.vocabulary import COMMON_NAMES
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.labels.class_evidence import EvidenceCollector, TaughtClass
from sem_nerf_ros.labels.classification import PropagationArrays
from sem_nerf_ros.labels.feature_pooling import FeaturePooler
from sem_nerf_ros.labels.label_examples import LabelExamples
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.patch_blender import PatchBlender, PatchSelector
from sem_nerf_ros.labels.propagation import LabelPropagator
from sem_nerf_ros.recognition.descriptors import Examples, PartDescriptors
from sem_nerf_ros.recognition.map_encoder import MapEncoder
from sem_nerf_ros.recognition.score_cache import ScoreCache
from sem_nerf_ros.recognition.scoring import ClassEvidence, ClassScorer, CommonNames

MAX_FIELD_MEMORY_FRACTION = 0.25
BYTES_PER_MB = 1 << 20


class ClassRecognizer:
    def __init__(
        self,
        propagator: LabelPropagator,
        keyframe_store: KeyframeStore,
        label_store: LabelStore,
        config: Config,
    ) -> None:
        self._propagator = propagator
        self._label_store = label_store
        grid_frame = keyframe_store.grid_frame
        self.encoder = MapEncoder(keyframe_store, config.feature_model)
        self.pooler = FeaturePooler(propagator, keyframe_store, self.encoder)
        self.blender = PatchBlender(keyframe_store.device, propagator.shortest_paths)
        self._find_patches = lambda points: propagator.locator.find_seed_patches(
            grid_frame.to_grid_units(points)
        )
        self._label_examples = LabelExamples(label_store, self._find_patches)
        self._evidence = EvidenceCollector(label_store, self._label_examples)
        self._examples_fingerprint = ""
        self._prompts: dict[int, str] = {}
        self._prompts_revision = -1  # of the label store
        self._blend_inputs: Hashable = None
        self._blended_paths: PropagationArrays | None = None
        self._score_inputs: Hashable = None
        self._scores = ScoreCache(np.zeros(0, bool))
        # By class id and `is_clicked`, since an unclicked class's scorer reads every part.
        self._scorers: dict[tuple[int, bool], tuple[object, ClassScorer]] = {}
        self._common_names: CommonNames | None = None
        self.configure(config)

    @property
    def is_blending(self) -> bool:
        return self._label_store.is_taught and self.pooler.features is not None

    def get_arrays(self, select_patches: PatchSelector = lambda: None) -> PropagationArrays:
        """Return the best classes of the selected patches, with their masses as path costs."""
        paths = self._propagator.arrays
        features = self.pooler.features if self._label_store.is_taught else None
        if features is None:
            return paths
        parameters = self._propagator.parameters
        inputs = (
            features,
            self._label_store.revision,
            len(self.encoder.text_embeddings),
            self.encoder.vocabulary is None,
            parameters,
        )
        if paths is not self._blended_paths or inputs != self._blend_inputs:
            self._sync_scorers(features.parts)
            self.blender.set_inputs(features.part_of_patch, self._scores, parameters.blend)
            self._blended_paths = paths
            self._blend_inputs = inputs
        return self.blender.get_arrays(select_patches)

    @property
    def byte_count(self) -> int:
        features = self.pooler.features
        return self.encoder.queue.byte_count + (features.byte_count if features else 0)

    @property
    def is_taught(self) -> bool:
        return self._label_store.is_taught

    @property
    def is_memory_full(self) -> bool:
        return self.byte_count >= self._budget_bytes

    def configure(self, config: Config) -> None:
        self.encoder.set_feature_model(config.feature_model)
        self._budget_bytes = MAX_FIELD_MEMORY_FRACTION * config.field_memory * BYTES_PER_MB

    def get_warnings(self) -> list[str]:
        status = self.encoder.get_status()
        warnings = [status.message] if status.message else []
        if status.waiting_keyframes and self.is_memory_full:
            warnings.append(
                f"image features fill their part of field_memory: {status.waiting_keyframes} "
                "keyframes are not encoded"
            )
        return warnings

    def precompute_arrays(self) -> None:
        """Fill the lazy caches, so that the next click does not wait for them."""
        if self.pooler.features:
            self.get_arrays()

    def score_names(self, point: np.ndarray) -> tuple[dict[str, float], dict[str, float]]:
        """Return the text scores at a (3,) world point, of classes and of common names."""
        features = self.pooler.features
        vocabulary = self.encoder.vocabulary
        if features is None or vocabulary is None:
            return {}, {}
        parts = features.part_of_patch[self._find_patches(point[None])]
        if not features.parts.coverage[parts].all():
            return {}, {}
        part = features.parts.select_rows(parts)
        embeddings = self.encoder.text_embeddings
        classes = self._label_store.classes
        prompts = {
            key: prompt for key, prompt in self.get_prompts().items() if prompt in embeddings
        }
        texts = np.reshape(
            [embeddings[prompt] for prompt in prompts.values()], (-1, LANGUAGE_WIDTH)
        )
        names = (classes[class_id].name for class_id in prompts)
        class_scores = dict(zip(names, part.compute_text_scores(texts)[0].tolist()))
        common_scores = part.compute_text_scores(vocabulary)[0].tolist()
        return class_scores, dict(zip(COMMON_NAMES, common_scores))

    def get_prompts(self) -> dict[int, str]:
        """Return the prompt of each class that has labels or a prior, by its id."""
        store = self._label_store
        if self._prompts_revision != store.revision:
            taught_traits = self._evidence.get_taught_traits(self._examples_fingerprint)
            self._prompts = {traits.id: traits.prompt for traits in taught_traits.values()}
            self._prompts_revision = store.revision
        return self._prompts

    def collect_examples(self) -> dict[int, list[Examples]]:
        """Return the groups of examples from labels and from classes files, by class id."""
        return {entry.traits.id: entry.example_groups for entry in self._collect_classes()}

    def create_snapshot(self) -> Snapshot:
        self.collect_examples()
        encoder = self.encoder.create_snapshot(self.get_prompts().values())
        examples = self._label_examples.create_snapshot()
        arrays = encoder.arrays | examples.arrays | self.pooler.to_arrays()
        return Snapshot(encoder.meta | examples.meta, arrays)

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        self.encoder.restore_snapshot(snapshot)
        self.pooler.restore_arrays(snapshot.arrays)
        self._label_examples.restore_snapshot(snapshot, self.pooler.features)
        if self.encoder.identity:
            self._examples_fingerprint = self.encoder.identity.fingerprint

    def _collect_classes(self) -> list[TaughtClass]:
        fingerprint = self.encoder.identity.fingerprint if self.encoder.identity else ""
        if fingerprint != self._examples_fingerprint:
            self._label_examples.by_label_id.clear()
            self._examples_fingerprint = fingerprint
        superseded_ids = self._propagator.superseded_label_ids
        if features := self.pooler.features:
            self._label_examples.update_examples(features)
        return self._evidence.collect_classes(fingerprint, superseded_ids)

    def _sync_scorers(self, parts: PartDescriptors) -> None:
        """Only the classes whose evidence has changed get a new scorer."""
        vocabulary = self.encoder.vocabulary
        parameters = self._propagator.parameters.score
        inputs = parts, vocabulary is None, parameters
        if inputs != self._score_inputs:
            self._score_inputs = inputs
            self._scorers = {}
            self._scores = ScoreCache(parts.coverage > 0)
            self._common_names = None if vocabulary is None else CommonNames(parts, vocabulary)
        scorers = {}
        for traits, groups, has_paths in self._collect_classes():
            embedding = self.encoder.text_embeddings.get(traits.prompt)
            if not groups and (embedding is None or not traits.is_described):
                continue
            is_clicked = bool(groups) and has_paths
            key = groups, traits.prompt, embedding is None
            entry = self._scorers.get((traits.id, is_clicked))
            if entry is None or entry[0] != key:
                evidence = ClassEvidence(groups, embedding, is_clicked)
                entry = key, ClassScorer(parts, evidence, self._common_names, parameters)
                self._scorers[traits.id, is_clicked] = entry
            scorers[traits.id] = entry[1]
        self._scores.set_scorers(scorers)
