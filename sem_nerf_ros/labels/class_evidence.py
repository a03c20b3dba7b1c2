"""Collects each class's text and examples from the labels, the priors and the encoder."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from sem_nerf_ros.labels.label_examples import LabelExamples
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.recognition.descriptors import Examples


class ClassTraits(NamedTuple):
    """What labels do not change about a class."""

    id: int  # the id in outputs
    prompt: str
    is_described: bool
    prior_examples: list[Examples]


class TaughtClass(NamedTuple):
    traits: ClassTraits
    example_groups: list[Examples]
    has_paths: bool  # whether it has a label that is not orphaned


class EvidenceCollector:
    def __init__(self, label_store: LabelStore, label_examples: LabelExamples) -> None:
        self._label_store = label_store
        self._label_examples = label_examples
        self._traits: dict[int, ClassTraits] = {}  # by any id of the class
        self._traits_inputs: Hashable = None

    def get_taught_traits(self, fingerprint: str) -> dict[int, ClassTraits]:
        """Return the traits by each id that has labels or a prior.

        Only the examples of the encoder with `fingerprint` are included.
        """
        store = self._label_store
        inputs = store.classes.hierarchy_token, store.priors.revision, fingerprint
        if inputs != self._traits_inputs:
            self._traits = {}
            self._traits_inputs = inputs
        class_ids = {label.class_id for label in store.labels.values()}
        class_ids.update(store.priors.by_class_id)
        for class_id in class_ids - self._traits.keys():
            if class_id in store.classes:
                entry = store.classes[class_id]
                self._traits[class_id] = ClassTraits(
                    entry.id,
                    store.priors.get_prompt(entry),
                    store.priors.is_described(entry),
                    store.priors.get_examples(entry, fingerprint),
                )
        return {key: self._traits[key] for key in sorted(class_ids & self._traits.keys())}

    def collect_classes(self, fingerprint: str, superseded_ids: set[str]) -> list[TaughtClass]:
        store = self._label_store
        traits_by_id = self.get_taught_traits(fingerprint)
        classes = {traits.id: traits for traits in traits_by_id.values()}
        groups = {class_id: [*traits.prior_examples] for class_id, traits in classes.items()}
        clicked_ids = set()
        examples_by_label_id = self._label_examples.by_label_id
        for label_id, label in store.labels.items():
            class_id = traits_by_id[label.class_id].id
            if label_id in examples_by_label_id and label_id not in superseded_ids:
                groups[class_id].append(examples_by_label_id[label_id])
            if label_id not in store.orphaned:
                clicked_ids.add(class_id)
        return [
            TaughtClass(traits, groups[class_id], class_id in clicked_ids)
            for class_id, traits in classes.items()
        ]
