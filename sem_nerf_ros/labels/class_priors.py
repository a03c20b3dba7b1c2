"""What is known of a class apart from its labels: a description, and examples from another map."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sem_nerf_ros.core.classes import SemanticClass
from sem_nerf_ros.features.vocabulary import build_prompt
from sem_nerf_ros.recognition.classes_file import decode_examples, encode_examples
from sem_nerf_ros.recognition.descriptors import NO_EXAMPLES, Examples, concatenate_examples


@dataclass(frozen=True)
class ClassPrior:
    is_described: bool = False  # whether the class shows from its text alone
    description: str = ""  # if empty, the text is the class's leaf name
    examples: Examples = NO_EXAMPLES
    fingerprint: str = ""  # of the encoder that made `examples`

    def to_json(self) -> dict[str, Any]:
        return {
            "described": self.is_described,
            "description": self.description,
            "examples": encode_examples(self.examples),
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ClassPrior:
        examples = decode_examples(stored["examples"])
        return cls(stored["described"], stored["description"], examples, stored["fingerprint"])


class ClassPriors:
    """Priors are kept by class id, so they follow a class through renaming and merging."""

    def __init__(self) -> None:
        self.by_class_id: dict[int, ClassPrior] = {}
        self.revision = 0

    def is_described(self, semantic_class: SemanticClass) -> bool:
        return any(prior.is_described for prior in self._get_priors(semantic_class))

    def get_description(self, semantic_class: SemanticClass) -> str:
        descriptions = (prior.description for prior in self._get_priors(semantic_class))
        return next(filter(None, descriptions), "")

    def get_prompt(self, semantic_class: SemanticClass) -> str:
        leaf_name = semantic_class.name.rpartition("/")[2]
        return build_prompt(self.get_description(semantic_class) or leaf_name)

    def get_examples(self, semantic_class: SemanticClass, fingerprint: str) -> list[Examples]:
        """Return the groups of examples that the encoder with `fingerprint` made."""
        priors = self._get_priors(semantic_class)
        return [
            prior.examples
            for prior in priors
            if prior.fingerprint == fingerprint and len(prior.examples)
        ]

    def merge_priors(self, semantic_class: SemanticClass, fingerprint: str) -> ClassPrior:
        """Return one prior for all ids of the class."""
        return ClassPrior(
            self.is_described(semantic_class),
            self.get_description(semantic_class),
            concatenate_examples(self.get_examples(semantic_class, fingerprint)),
            fingerprint,
        )

    def set_description(self, semantic_class: SemanticClass, description: str) -> None:
        for class_id in semantic_class.ids:
            prior = self.by_class_id.get(class_id, ClassPrior())
            self.by_class_id[class_id] = replace(prior, is_described=True, description=description)
        self.revision += 1

    def set_prior(self, semantic_class: SemanticClass, prior: ClassPrior) -> None:
        for class_id in semantic_class.ids:
            self.by_class_id.pop(class_id, None)
        self.by_class_id[semantic_class.id] = prior
        self.revision += 1

    def to_json(self) -> list[dict[str, Any]]:
        return [{"class_id": key, **prior.to_json()} for key, prior in self.by_class_id.items()]

    def restore(self, stored: list[dict[str, Any]]) -> None:
        self.by_class_id = {entry["class_id"]: ClassPrior.from_json(entry) for entry in stored}
        self.revision += 1

    def _get_priors(self, semantic_class: SemanticClass) -> list[ClassPrior]:
        return [self.by_class_id[key] for key in semantic_class.ids if key in self.by_class_id]
