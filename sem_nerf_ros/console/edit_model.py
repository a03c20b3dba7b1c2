"""The base classes of the JSON edits."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

from sem_nerf_ros.console.anchors import PoseLookup

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper


class Edit(BaseModel):
    # Geometry arrives as extra fields, which the camera, pose and point validators check.
    model_config = ConfigDict(strict=True, extra="allow")

    id: str = ""

    @abstractmethod
    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> str | None:
        """Change the map, and return the id of the label that was created, if any."""

    def has_field(self, field_name: str) -> bool:
        return field_name in self.model_fields_set


class ClassReferenceEdit(Edit):
    """An edit that refers to a class by `class_id`, which survives a rename, or else by `name`."""

    name: str = ""
    class_id: int = 0

    @property
    def has_class(self) -> bool:
        return self.has_field("name") or self.has_field("class_id")

    def get_class_name(self, mapper: Mapper) -> str:
        if not self.has_class:
            raise KeyError("name")
        # A crash loses the classes that only unsaved label images had registered.
        if self.class_id in mapper.classes or not self.has_field("name"):
            return mapper.classes[self.class_id].name
        return self.name
