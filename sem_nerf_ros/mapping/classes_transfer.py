"""Export and import of a map's classes. `Mapper` documents the calls."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from sem_nerf_ros.core.classes import SemanticClass
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.validation import validate_number
from sem_nerf_ros.labels.class_priors import ClassPrior
from sem_nerf_ros.labels.label_store import Edit, LabelStore
from sem_nerf_ros.labels.recognizer import ClassRecognizer
from sem_nerf_ros.labels.zones import Zone, add_zones, bind_zone
from sem_nerf_ros.mapping.keepout_zones import KeepoutZones
from sem_nerf_ros.navigation.zone_masks import MAX_SPEED_LIMIT_M_S, SPEED_STEP_M_S
from sem_nerf_ros.recognition.classes_file import (
    ClassesFile,
    ClassRecord,
    check_encoder,
    decode_classes_file,
    encode_classes_file,
)
from sem_nerf_ros.recognition.descriptors import Examples, concatenate_examples

MAX_EXAMPLES_PER_CLASS = 64


class ClassesTransfer:
    def __init__(
        self, label_store: LabelStore, zones: KeepoutZones, recognizer: ClassRecognizer | None
    ) -> None:
        self._label_store = label_store
        self._zones = zones
        self._recognizer = recognizer

    def export_classes(self) -> bytes:
        store = self._label_store
        recognizer = self._recognizer
        examples = recognizer.collect_examples() if recognizer else {}
        embeddings = recognizer.encoder.text_embeddings if recognizer else {}
        records = [
            ClassRecord(
                name=entry.name,
                color=entry.color,
                description=store.priors.get_description(entry),
                is_described=store.priors.is_described(entry),
                examples=_limit_examples(concatenate_examples(examples.get(entry.id, []))),
                text_embedding=embeddings.get(store.priors.get_prompt(entry)),
            )
            for entry in store.classes
        ]
        has_features = any(len(record.examples) for record in records) or any(
            record.text_embedding is not None for record in records
        )
        identity = recognizer.encoder.identity if recognizer and has_features else None
        zone_names = list(self._zones.class_names)
        contents = ClassesFile(identity, records, zone_names, self._zones.speed_limits)
        return encode_classes_file(contents)

    def import_classes(self, data: bytes) -> list[str]:
        store = self._label_store
        contents = decode_classes_file(data)
        if contents.encoder:
            if self._recognizer is None:
                raise InputError("the classes file has image features, which need backbone 'grid'")
            check_encoder(contents, self._recognizer.encoder.resolve_identity())
        fingerprint = contents.encoder.fingerprint if contents.encoder else ""
        entries = [self._encode_entry(record, fingerprint) for record in contents.classes]
        zones = self._merge_zones(contents)
        if any(entries) or zones != store.zones:
            zone_entries = [zone.to_json() for zone in zones]
            entries = list(filter(None, entries))
            store.commit({"kind": "classes", "classes": entries, "zones": zone_entries})

        classes = [store.classes[record.name] for record in contents.classes]
        self._import_embeddings(contents, classes)
        return [entry.name for entry in classes]

    def _merge_zones(self, contents: ClassesFile) -> tuple[Zone, ...]:
        """Return the map's zones and those of the file. No zone is lifted, and no limit raised."""
        store = self._label_store
        zones = add_zones(store.zones, contents.zone_names, store.classes)
        present_limits = {
            name.casefold(): limit for name, limit in self._zones.speed_limits.items()
        }
        for name, limit in contents.speed_limits.items():
            limit = validate_number(
                f"the speed limit of {name!r} in m/s", limit, SPEED_STEP_M_S, MAX_SPEED_LIMIT_M_S
            )
            if limit < present_limits.get(name.casefold(), math.inf):
                zones += (bind_zone(Zone(name, speed_limit=limit), store.classes),)
        return zones

    def _encode_entry(self, record: ClassRecord, fingerprint: str) -> Edit | None:
        """Return the class's part of the journal record, or None if it would change nothing."""
        store = self._label_store
        prior = ClassPrior(record.is_described, record.description, record.examples, fingerprint)
        if record.name in store.classes:
            old_prior = store.priors.merge_priors(store.classes[record.name], fingerprint)
            prior = replace(
                prior,
                is_described=prior.is_described or old_prior.is_described,
                description=old_prior.description or prior.description,
                examples=prior.examples or old_prior.examples,
            )
            if prior.to_json() == old_prior.to_json():
                return None
        return {"name": record.name, "color": list(record.color), **prior.to_json()}

    def _import_embeddings(self, contents: ClassesFile, classes: list[SemanticClass]) -> None:
        """They only save the text encoder's time, so they are not journalled."""
        if not (self._recognizer and contents.encoder):
            return
        priors = self._label_store.priors
        embeddings = {
            priors.get_prompt(entry): record.text_embedding
            for entry, record in zip(classes, contents.classes)
            if record.text_embedding is not None
            and priors.get_description(entry) == record.description
        }
        self._recognizer.encoder.add_text_embeddings(embeddings, contents.encoder.fingerprint)


def _limit_examples(examples: Examples) -> Examples:
    count = min(len(examples), MAX_EXAMPLES_PER_CLASS)
    return examples.select_rows(np.linspace(0, len(examples) - 1, count).astype(int))
