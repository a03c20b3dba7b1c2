"""The semantic classes and their tree.

A name is a path such as `furniture/chair`. Letter case and spaces around its parts are ignored.
Ids up to MAX_IMAGE_ID come from label images, and higher ones are assigned to operators' classes.
"""

from __future__ import annotations

import colorsys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.void import is_void_name

MAX_IMAGE_ID = 32767
ID_COUNT = 65536
MAX_NAME_LENGTH = 128
MAX_TREE_DEPTH = 8
MAX_CLASS_COUNT = 4096

UNLABELLED_COLOR = (128, 128, 128)
_GOLDEN_ANGLE_TURNS = 0.381966
_SATURATIONS = (0.8, 0.55, 0.9)
_BRIGHTNESSES = (0.95, 0.75)
_FORBIDDEN_UNICODE_CATEGORIES = ("Cc", "Cs")  # control characters and surrogates

Color = tuple[int, int, int]


class UnknownClassError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError would quote the message


@dataclass(frozen=True)
class SemanticClass:
    id: int  # the id in outputs
    name: str
    color: Color
    parent: int | None
    ids: tuple[int, ...]  # every id that means this class; a merge leaves several


def validate_class_name(name: Any) -> str:
    """Return `name` with its Unicode form and its spaces normalised."""
    if not isinstance(name, str):
        raise InputError(f"a class name must be text, not {type(name).__name__}")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"the class name is {len(name)} characters long; the limit is {MAX_NAME_LENGTH}"
        )
    parts = [" ".join(part.split()) for part in unicodedata.normalize("NFC", name).split("/")]
    if not any(parts):
        raise InputError("the class name is empty")
    if not all(parts):
        raise InputError(f"the class name {name!r} has an empty part")
    categories = map(unicodedata.category, "".join(parts))
    if any(category in _FORBIDDEN_UNICODE_CATEGORIES for category in categories):
        raise InputError(f"the class name {name!r} holds a control character")
    if len(parts) > MAX_TREE_DEPTH:
        raise InputError(f"the class name {name!r} nests more than {MAX_TREE_DEPTH} deep")
    return "/".join(parts)


def validate_color(color: Any) -> Color:
    message = f"color is {color!r}, but a colour is three whole numbers from 0 to 255"
    try:
        channels = np.asarray(color)
    except ValueError:
        raise InputError(message) from None
    is_integer_triple = channels.shape == (3,) and channels.dtype.kind in "iu"
    if not is_integer_triple or channels.min() < 0 or channels.max() > 255:
        raise InputError(message)
    return int(channels[0]), int(channels[1]), int(channels[2])


def _compute_default_color(class_id: int) -> Color:
    """Consecutive ids get hues a golden angle apart, which makes them easy to distinguish."""
    hue = class_id * _GOLDEN_ANGLE_TURNS % 1
    cycle, saturation_index = divmod(class_id, len(_SATURATIONS))
    brightness = _BRIGHTNESSES[cycle % len(_BRIGHTNESSES)]
    red, green, blue = colorsys.hsv_to_rgb(hue, _SATURATIONS[saturation_index], brightness)
    return round(255 * red), round(255 * green), round(255 * blue)


def _format_default_name(class_id: int) -> str:
    return f"class {class_id}"


def _get_parent_key(key: str) -> str:
    return key.rpartition("/")[0]


def _is_descendant(name: str, ancestor_name: str) -> bool:
    return name.casefold().startswith(ancestor_name.casefold() + "/")


def _validate_source_name(class_id: Any, name: str) -> None:
    if not isinstance(class_id, int | np.integer):
        raise InputError(f"the class id {class_id!r} in names is not a whole number")
    if not 0 <= class_id <= MAX_IMAGE_ID:
        raise InputError(f"the class id {class_id} is outside 0 to {MAX_IMAGE_ID}")
    if class_id == 0 and name != "" and not is_void_name(0, validate_class_name(name)):
        raise InputError(
            f"names calls id 0 {name!r}, but 0 means unlabelled; "
            "give that class another id in names and in the label images"
        )


class Classes:
    """The class tree, indexed by name or id. Change it through `Mapper`, which journals edits.

    A key is a case-folded name. The source is the segmenter that sends the label images.
    `hierarchy_token` is replaced when an existing class's ids, name or ancestors change.
    """

    def __init__(self) -> None:
        self._classes_by_key: dict[str, SemanticClass] = {}  # without `parent`
        self._keys_by_id: dict[int, str] = {}
        self._source_names: dict[int, str] = {}  # the last that the source sent for each id
        self._operator_named_ids: set[int] = set()  # the source cannot rename these
        self._next_id = MAX_IMAGE_ID + 1
        self._child_keys: dict[str, set[str]] = {}  # by the parent's key
        self.hierarchy_token = object()
        self._ordered_classes: list[SemanticClass] | None = None
        self._ancestor_paths: np.ndarray | None = None

    def __getitem__(self, name_or_id: str | int) -> SemanticClass:
        if isinstance(name_or_id, str):
            key = validate_class_name(name_or_id).casefold()
        elif isinstance(name_or_id, int | np.integer):
            key = self._keys_by_id.get(name_or_id, "")
        else:
            raise UnknownClassError(f"a class is selected by its name or id, not by {name_or_id!r}")
        if key not in self._classes_by_key:
            raise UnknownClassError(f"there is no class {name_or_id!r}")
        return self._get_class(key)

    def __contains__(self, name_or_id: Any) -> bool:
        if isinstance(name_or_id, int):  # a fast path, taken for each class of each frame
            return self._keys_by_id.get(name_or_id, "") in self._classes_by_key
        try:
            return bool(self[name_or_id])
        except InputError:
            return False

    def __iter__(self) -> Iterator[SemanticClass]:
        """Depth first: each class is followed by its descendants."""
        if self._ordered_classes is None:
            self._ordered_classes = self._sort_classes(self._classes_by_key)
        return iter(self._ordered_classes)

    def __len__(self) -> int:
        return len(self._classes_by_key)

    def get_subtree_ids(self, name_or_id: str | int) -> list[int]:
        """Return the ids of a class and of its descendants."""
        subtree = self._get_subtree(name_or_id)
        return [class_id for semantic_class in subtree for class_id in semantic_class.ids]

    def build_palette(self) -> np.ndarray:
        """Return the (ID_COUNT, 3) uint8 colour of each id."""
        colors = np.full((ID_COUNT, 3), UNLABELLED_COLOR, np.uint8)
        for semantic_class in self._classes_by_key.values():
            colors[list(semantic_class.ids)] = semantic_class.color
        return colors

    def compute_ancestor_paths(self) -> np.ndarray:
        """Return (ID_COUNT, tree depth) ids: each id's path from the root, padded with 0."""
        if self._ancestor_paths is None:
            self._ancestor_paths = self._build_ancestor_paths()
        return self._ancestor_paths

    def compute_subtree_spans(self, class_ids: Iterable[int]) -> np.ndarray:
        """Return (n, 2): the first and last index of each id's subtree in depth-first order."""
        ordered_classes = list(self)
        first = {semantic_class.id: index for index, semantic_class in enumerate(ordered_classes)}
        last = dict(first)
        for child in reversed(ordered_classes):
            if child.parent:
                last[child.parent] = max(last[child.parent], last[child.id])
        output_ids = (self[class_id].id for class_id in class_ids)
        return np.array([(first[output_id], last[output_id]) for output_id in output_ids])

    def copy(self) -> Classes:
        duplicate = Classes()
        duplicate._classes_by_key = dict(self._classes_by_key)
        duplicate._keys_by_id = dict(self._keys_by_id)
        duplicate._source_names = dict(self._source_names)
        duplicate._operator_named_ids = set(self._operator_named_ids)
        duplicate._next_id = self._next_id
        duplicate._child_keys = {key: set(keys) for key, keys in self._child_keys.items()}
        duplicate.hierarchy_token = self.hierarchy_token
        return duplicate

    def _get_class(self, key: str) -> SemanticClass:
        entry = self._classes_by_key[key]
        parent = self._classes_by_key.get(_get_parent_key(key))
        if parent is None:
            return entry
        return SemanticClass(entry.id, entry.name, entry.color, parent.id, entry.ids)

    def _sort_classes(self, keys: Iterable[str]) -> list[SemanticClass]:
        return list(map(self._get_class, sorted(keys, key=lambda key: key.split("/"))))

    def _get_subtree(self, name_or_id: str | int) -> list[SemanticClass]:
        keys = [self[name_or_id].name.casefold()]
        for key in keys:  # a breadth-first search, which extends the list
            keys += self._child_keys.get(key, ())
        return self._sort_classes(keys)

    def _build_ancestor_paths(self) -> np.ndarray:
        keys_by_depth: dict[int, list[str]] = {}
        for key in self._classes_by_key:
            keys_by_depth.setdefault(key.count("/"), []).append(key)
        paths = np.zeros((ID_COUNT, max(len(keys_by_depth), 1)), np.int32)
        for depth, keys in sorted(keys_by_depth.items()):
            rows = [
                (class_id, entry.id, entry.parent or 0)
                for entry in map(self._get_class, keys)
                for class_id in entry.ids
            ]
            class_ids, output_ids, parent_ids = map(list, zip(*rows))
            paths[class_ids] = paths[parent_ids]
            paths[class_ids, depth] = output_ids
        return paths

    # Edits of the tree

    def add(
        self, name: str, ids: tuple[int, ...] = (), color: Color | None = None
    ) -> SemanticClass:
        """Return the class `name`, created with its ancestors if necessary, and add `ids` to it."""
        parent_name, _, leaf_name = validate_class_name(name).rpartition("/")
        name = f"{self.add(parent_name).name}/{leaf_name}" if parent_name else leaf_name
        key = name.casefold()
        if existing := self._classes_by_key.get(key):
            if ids:
                self.hierarchy_token = object()
            name = existing.name
            color = existing.color
            ids = existing.ids + ids
        elif len(self) >= MAX_CLASS_COUNT or self._next_id == ID_COUNT:
            raise InputError(
                f"there are {len(self)} classes already; the limit is {MAX_CLASS_COUNT}"
            )
        elif not ids:
            ids = (self._next_id,)
            self._next_id += 1
        # Outputs use the label images' id, if the class has one.
        output_id = next((class_id for class_id in ids if class_id <= MAX_IMAGE_ID), ids[0])
        color = color or _compute_default_color(output_id)
        self._store_class(SemanticClass(output_id, name, color, None, ids))
        self._keys_by_id.update(dict.fromkeys(ids, key))
        return self[output_id]

    def set_color(self, name: str, color: Color) -> None:
        self._store_class(replace(self[name], color=validate_color(color), parent=None))

    def rename(self, old_name: str, new_name: str) -> None:
        """Move a class with its descendants. A class whose new name exists merges with that one."""
        root = self[old_name]
        new_name = validate_class_name(new_name)
        if _is_descendant(new_name, root.name):
            raise InputError(f"{root.name!r} cannot be put inside itself")
        subtree = self._get_subtree(old_name)
        for semantic_class in subtree:
            self._remove_class(semantic_class)
        for semantic_class in subtree:
            relative_path = semantic_class.name[len(root.name) :]
            self.add(new_name + relative_path, semantic_class.ids, semantic_class.color)

    def protect_names(self, name: str) -> None:
        """Record that an operator has named the class `name` and its descendants."""
        self._operator_named_ids.update(self.get_subtree_ids(name))

    def _store_class(self, semantic_class: SemanticClass) -> None:
        key = semantic_class.name.casefold()
        self._classes_by_key[key] = semantic_class
        if parent_key := _get_parent_key(key):
            self._child_keys.setdefault(parent_key, set()).add(key)
        self._ordered_classes = self._ancestor_paths = None

    def _remove_class(self, semantic_class: SemanticClass) -> None:
        key = semantic_class.name.casefold()
        del self._classes_by_key[key]
        if parent_key := _get_parent_key(key):
            self._child_keys[parent_key].remove(key)
        self._ordered_classes = self._ancestor_paths = None
        self.hierarchy_token = object()

    # Ids and names from the source

    def register_class_ids(self, class_ids: Iterable[int]) -> None:
        """Create a class for each id of a label image that has none."""
        for class_id in class_ids:
            if class_id not in self._keys_by_id:
                self.add(_format_default_name(class_id), (int(class_id),))

    def select_new_names(self, names: Mapping[int, str]) -> dict[int, str]:
        """Return the entries of `names` that differ from those that the source last sent.

        Applying a repeated name would undo an operator's edits.
        """
        if not isinstance(names, Mapping):
            raise InputError(f"names must map class ids to names, not be {type(names).__name__}")
        for class_id, name in names.items():
            _validate_source_name(class_id, name)
        return {
            int(class_id): name
            for class_id, name in names.items()
            if class_id and self._source_names.get(class_id) != validate_class_name(name)
        }

    def suggest_name(self, class_id: int, name: str) -> None:
        """Apply a name from the source, unless that changes an operator's name."""
        self.register_class_ids([class_id])
        is_merged = len(self[class_id].ids) > 1
        renamed_ids = [class_id] if is_merged else self.get_subtree_ids(class_id)
        if self._operator_named_ids.isdisjoint(renamed_ids):
            self.set_source_name(class_id, name)
        self._source_names[class_id] = validate_class_name(name)

    def set_source_name(self, class_id: int, name: str) -> None:
        """Apply a name from the source, even over an operator's name."""
        self.register_class_ids([class_id])
        self._operator_named_ids.discard(class_id)
        current = self[class_id]
        is_merged = len(current.ids) > 1
        # An operator's merge of an id that had no name yet outlasts its first name.
        keeps_merge = is_merged and class_id not in self._source_names
        if not is_merged and not _is_descendant(validate_class_name(name), current.name):
            self.rename(current.name, name)
        elif not keeps_merge:
            other_ids = tuple(other_id for other_id in current.ids if other_id != class_id)
            self._remove_class(current)
            self.add(current.name, other_ids, current.color)
            self.add(name, (class_id,))
        self._source_names[class_id] = validate_class_name(name)

    # Stored form

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": list(map(_encode_class, self)),
            "given_names": [list(pair) for pair in self._source_names.items()],
            "operator_named_ids": sorted(self._operator_named_ids),
            "next_class": self._next_id,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Classes:
        classes = cls()
        for entry in stored["classes"]:
            classes.add(entry["name"], tuple(entry["ids"]), validate_color(entry["color"]))
        classes._source_names = dict(stored["given_names"])
        classes._next_id = stored["next_class"]
        if "operator_named_ids" in stored:
            classes._operator_named_ids = set(stored["operator_named_ids"])
        else:  # format 1
            classes._operator_named_ids = classes._find_renamed_image_ids()
        return classes

    def _find_renamed_image_ids(self) -> set[int]:
        """Return the label images' ids whose name is not the source's, so an operator chose it."""
        renamed_ids = set()
        for class_id, key in self._keys_by_id.items():
            source_name = self._source_names.get(class_id, _format_default_name(class_id))
            if class_id <= MAX_IMAGE_ID and key != source_name.casefold():
                renamed_ids.add(class_id)
        return renamed_ids


def _encode_class(semantic_class: SemanticClass) -> dict[str, Any]:
    return {
        "name": semantic_class.name,
        "ids": list(semantic_class.ids),
        "color": list(semantic_class.color),
    }
