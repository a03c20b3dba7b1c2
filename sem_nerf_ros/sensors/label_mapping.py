"""From a segmenter's values to the map's class ids, in which 0 means unlabelled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from sem_nerf_ros.core.classes import MAX_IMAGE_ID, validate_class_name
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.void import is_void_name
from sem_nerf_ros.sensors.settings import SensorSettings

UINT8_VOID = 255
UINT16_VOID = 65535
MAX_QUOTED_NAME_LENGTH = 40


class LabelMapping:
    """An immutable mapping, derived from the settings and the segmenter's names by value."""

    def __init__(self, settings: SensorSettings, names: Mapping[int, str] | None = None) -> None:
        self.settings = settings
        self.names = dict(names or {})
        self._void_values = {
            value for value, name in self.names.items() if is_void_name(value, name)
        }
        self._void_values.add(settings.ignore_label)
        self._class_values = self.names.keys() - self._void_values
        self._zero_id = self._select_zero_id()
        self._void_values.discard(0)  # `_zero_id` decides

    def get_class_names(self, values: Iterable[int] | None = None) -> dict[int, str]:
        """Return the names of `values`, by default all, by their class ids in the map."""
        names = {
            value or self._zero_id: self.names[value]
            for value in (self.names if values is None else values)
            if value not in self._void_values
        }
        names.pop(0, None)
        return names

    def convert_values(self, values: np.ndarray) -> np.ndarray:
        """Return (h, w) uint16 class ids for (h, w) integer `values`."""
        is_labelled = np.ones(values.shape, bool)
        for void_value in self._void_values | self._infer_void_values(values.dtype):
            is_labelled &= values != void_value
        class_ids = np.where(is_labelled, values, 0)
        min_id = int(class_ids.min())
        max_id = int(class_ids.max())
        if min_id < 0 or max_id > MAX_IMAGE_ID:
            value = min_id if min_id < 0 else max_id
            raise InputError(
                f"the label {value} is outside 0 to {MAX_IMAGE_ID}; "
                f"if it means unlabelled, set ignore_label:={value}"
            )
        class_ids = class_ids.astype(np.uint16)
        if self._zero_id:
            if (class_ids == self._zero_id).any():
                raise InputError(
                    f"the label image holds {self._zero_id}, which is the id of class 0; "
                    "set label_zero_as to an id that is free"
                )
            class_ids[values == 0] = self._zero_id
        return class_ids

    def check_ambiguous_void(self, values: np.ndarray) -> str | None:
        """Return a warning if `values` holds a 255 that is void by convention alone."""
        if self.names or UINT8_VOID not in self._infer_void_values(values.dtype):
            return None
        if not (values == UINT8_VOID).any():
            return None
        return (
            "the label 255 has no name and is read as unlabelled; set ignore_label:=255 to "
            "confirm that, or ignore_label:=0 if 255 is a class"
        )

    def _select_zero_id(self) -> int:
        """Return the class id of the value 0, or 0 if that value means unlabelled."""
        if self.settings.ignore_label == 0:
            return 0
        if self.settings.label_zero_as or 0 not in self._class_values:
            return self.settings.label_zero_as
        # The highest free id stays the same after a restart, and when the class list grows.
        free_ids = (value for value in range(MAX_IMAGE_ID, 0, -1) if value not in self.names)
        return next(free_ids, MAX_IMAGE_ID)

    def _infer_void_values(self, dtype: np.dtype) -> set[int]:
        """Return the conventional void values, unless ignore_label or a name overrides them."""
        if self.settings.ignore_label != SensorSettings.ignore_label:
            return set()
        void_values = {UINT16_VOID} if dtype == np.uint16 else set()
        is_beyond_names = bool(self._class_values) and max(self._class_values) < UINT8_VOID
        if dtype == np.uint8 or is_beyond_names:
            void_values.add(UINT8_VOID)
        return void_values - self._class_values - set(self.settings.palette.values())


def validate_class_entry(class_id: int, name: str) -> str:
    """Return the validated name of an entry in a segmenter's class list."""
    if not 0 < class_id <= MAX_IMAGE_ID:
        raise InputError(
            f"the class {name[:MAX_QUOTED_NAME_LENGTH]!r} has the id {class_id}, outside 1 to "
            f"{MAX_IMAGE_ID}; if it is void, set ignore_label:={class_id}"
        )
    return validate_class_name(name)
