"""Edits of the class tree. `Mapper` documents the calls."""

from __future__ import annotations

from collections.abc import Mapping

from sem_nerf_ros.core.classes import (
    Classes,
    Color,
    SemanticClass,
    validate_class_name,
    validate_color,
)
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.recognition.classes_file import validate_text


class ClassEditor:
    def __init__(self, label_store: LabelStore) -> None:
        self._label_store = label_store

    @property
    def _classes(self) -> Classes:
        """Each edit replaces the tree, so it must not be cached."""
        return self._label_store.classes

    def add_class(self, name: str, color: Color | None, description: str | None) -> SemanticClass:
        if color is not None:
            color = validate_color(color)
        name = validate_class_name(name)
        old_description = None  # while the class does not show from its text
        if name in self._classes and self._label_store.priors.is_described(self._classes[name]):
            old_description = self.get_description(name)
        if description is None:
            description = old_description or ""
        description = validate_text(description, "description")
        if color or description != old_description:
            edit = {"kind": "class", "name": name, "color": color, "description": description}
            self._label_store.commit(edit)
        return self._classes[name]

    def get_description(self, name: str) -> str:
        return self._label_store.priors.get_description(self._classes[name])

    def name_classes(self, names: Mapping[int, str]) -> None:
        if new_names := self._classes.select_new_names(names):
            pairs = [[class_id, name] for class_id, name in new_names.items()]
            self._label_store.commit({"kind": "names", "names": pairs, "keep_operator_names": True})

    def recolor_class(self, name: str, color: Color) -> None:
        name = self._classes[name].name
        self._label_store.commit({"kind": "class", "name": name, "color": validate_color(color)})

    def rename_class(self, name: str, new_name: str) -> None:
        classes = self._classes
        source = classes[name]
        new_name = validate_class_name(new_name)
        if new_name in classes and classes[new_name].id != source.id:
            raise InputError(
                f"the class {classes[new_name].name!r} exists already; "
                f"to merge {source.name!r} into it, which cannot be undone, use merge_classes"
            )
        self._label_store.commit({"kind": "rename", "name": source.name, "to": new_name})

    def merge_classes(self, name: str, target_name: str) -> None:
        source = self._classes[name]
        target = self._classes[target_name]
        self._label_store.commit({"kind": "rename", "name": source.name, "to": target.name})
