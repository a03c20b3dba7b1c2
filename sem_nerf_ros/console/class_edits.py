"""The JSON edits of classes. `docs/console.md` lists them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import Field

from sem_nerf_ros.console.anchors import PoseLookup
from sem_nerf_ros.console.edit_model import ClassReferenceEdit, Edit
from sem_nerf_ros.core.classes import validate_class_name, validate_color
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.navigation.zone_masks import MAX_SPEED_LIMIT_M_S, SPEED_STEP_M_S
from sem_nerf_ros.recognition.classes_file import validate_text

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper


class AddClass(Edit):
    name: str
    color: list[Any] = []
    description: str | None = None

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        color = tuple(self.color) if self.has_field("color") else None
        mapper.add_class(self.name, color, self.description)


class RenameClass(ClassReferenceEdit):
    to: str

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        mapper.rename_class(self.get_class_name(mapper), self.to)


class RecolorClass(ClassReferenceEdit):
    color: list[Any]

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        mapper.recolor_class(self.get_class_name(mapper), tuple(self.color))


class MergeClasses(Edit):
    name: str
    into: str
    # The `ids` of both classes as the operator saw them. They take precedence over the names.
    ids: list[int] = []
    into_ids: list[int] = []

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        if not (self.ids and self.into_ids):
            mapper.merge_classes(self.name, self.into)
            return
        source = mapper.classes[self.ids[0]]
        target = mapper.classes[self.into_ids[0]]
        if source == target:
            return
        if set(source.ids) != set(self.ids) or set(target.ids) != set(self.into_ids):
            raise InputError(f"{self.name!r} or {self.into!r} was merged with another class since")
        mapper.merge_classes(source.name, target.name)


class UpdateClass(ClassReferenceEdit):
    """Changes the given fields of one class. If one is invalid, none changes."""

    leaf_name: str = ""
    parent_id: int = 0  # 0 for a top class
    color: list[Any] = []
    description: str = ""
    keepout: bool = False
    speed_limit: float | None = Field(None, ge=SPEED_STEP_M_S, le=MAX_SPEED_LIMIT_M_S)

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        name = mapper.classes[self.get_class_name(mapper)].name
        new_name = self._compute_new_name(mapper, name)
        color = validate_color(self.color) if self.has_field("color") else None
        description = validate_text(self.description, "description")

        if new_name != name:  # first, since it is validated only by applying it
            mapper.rename_class(name, new_name)
            name = mapper.classes[new_name].name
        if color:
            mapper.recolor_class(name, color)
        if self.has_field("description"):
            mapper.add_class(name, description=description)
        if self.has_field("speed_limit"):
            mapper.set_speed_limit(name, self.speed_limit)
        if self.keepout:
            mapper.add_keepout_classes([name])
        elif self.has_field("keepout") and name in mapper.keepout_classes:
            mapper.remove_keepout_class(name)

    def _compute_new_name(self, mapper: Mapper, name: str) -> str:
        parent_name, _, leaf_name = name.rpartition("/")
        if self.has_field("leaf_name"):
            leaf_name = validate_class_name(self.leaf_name)
        if self.has_field("parent_id"):
            parent_name = mapper.classes[self.parent_id].name if self.parent_id else ""
        new_name = f"{parent_name}/{leaf_name}" if parent_name else leaf_name
        if new_name in mapper.classes and mapper.classes[new_name].name != name:
            raise InputError(f"the class {mapper.classes[new_name].name!r} exists already")
        return new_name
