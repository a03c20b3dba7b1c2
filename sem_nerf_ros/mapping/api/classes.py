"""`Mapper`'s methods for classes and classes files."""

from __future__ import annotations

import os
from collections.abc import Mapping

from sem_nerf_ros.core.classes import Classes, Color, SemanticClass
from sem_nerf_ros.core.validation import (
    validate_path,
    validate_type,
)
from sem_nerf_ros.mapping.parts import MapParts
from sem_nerf_ros.recognition.classes_file import MAX_FILE_BYTES
from sem_nerf_ros.storage.small_files import read_small_file, write_small_file


class ClassesApi:
    _parts: MapParts

    def add_class(
        self, name: str, color: Color | None = None, description: str | None = None
    ) -> SemanticClass:
        """Add a class that shows without a label, from `description` or else from its name.

        It shows once `train` has encoded the text. `description=None` keeps the present one.
        """
        self._parts.state.check_writable("add_class")
        return self._parts.class_editor.add_class(name, color, description)

    def get_class_description(self, name: str) -> str:
        return self._parts.class_editor.get_description(name)

    def name_classes(self, names: Mapping[int, str]) -> None:
        """Name the ids of label images. A name that an operator set by a rename or merge stays."""
        self._parts.state.check_writable("name_classes")
        self._parts.class_editor.name_classes(names)

    def recolor_class(self, name: str, color: Color) -> None:
        self._parts.state.check_writable("recolor_class")
        self._parts.class_editor.recolor_class(name, color)

    def rename_class(self, name: str, new_name: str) -> None:
        """Rename a class; `furniture/chair` nests it. The name of another class is refused."""
        self._parts.state.check_writable("rename_class")
        self._parts.class_editor.rename_class(name, new_name)

    def merge_classes(self, name: str, into: str) -> None:
        """Merge the class `name` into the class `into`. This cannot be undone."""
        self._parts.state.check_writable("merge_classes")
        self._parts.class_editor.merge_classes(name, into)

    @property
    def classes(self) -> Classes:
        return self._parts.label_store.classes

    def export_classes(self) -> bytes:
        """Return a classes file: names, colours, zones and example features, and no image."""
        return self._parts.classes_transfer.export_classes()

    def import_classes(self, data: bytes) -> list[str]:
        """Add the classes of a classes file, and return their names. A repeat changes nothing."""
        self._parts.state.check_writable("import_classes")
        return self._parts.classes_transfer.import_classes(validate_type("data", data, bytes))

    def save_classes(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        validate_path(path)
        write_small_file(path, self.export_classes(), overwrite)

    def load_classes(self, path: str | os.PathLike[str]) -> list[str]:
        self._parts.state.check_writable("load_classes")
        validate_path(path)
        return self.import_classes(read_small_file(path, MAX_FILE_BYTES))
