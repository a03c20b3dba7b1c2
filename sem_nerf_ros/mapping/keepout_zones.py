"""The keep-out and speed zones of a map. `Mapper` documents the calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from sem_nerf_ros.core.classes import validate_class_name
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.validation import validate_number
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.zones import (
    Zone,
    add_zones,
    bind_zone,
    get_current_names,
    is_resolved,
    replace_zones,
    set_speed_zone,
    validate_zone_names,
)
from sem_nerf_ros.navigation.labelling import ZoneClasses
from sem_nerf_ros.navigation.zone_masks import MAX_SPEED_LIMIT_M_S, SPEED_STEP_M_S


class KeepoutZones:
    def __init__(self, label_store: LabelStore) -> None:
        self._label_store = label_store

    @property
    def class_names(self) -> tuple[str, ...]:
        classes = self._label_store.classes
        names = (name for zone in self._keepout_zones for name in get_current_names(zone, classes))
        return tuple(dict.fromkeys(names))

    @property
    def unresolved_names(self) -> tuple[str, ...]:
        return self._find_unresolved_names(self._keepout_zones)

    @property
    def speed_limits(self) -> dict[str, float]:
        """The limits by current class name. Of several for one class, the lowest holds."""
        limits: dict[str, float] = {}
        for zone in self._speed_zones:
            for name in get_current_names(zone, self._label_store.classes):
                _lower_limit(limits, name, zone)
        return limits

    @property
    def unresolved_speed_names(self) -> tuple[str, ...]:
        return self._find_unresolved_names(self._speed_zones)

    @property
    def _keepout_zones(self) -> tuple[Zone, ...]:
        return tuple(zone for zone in self._label_store.zones if zone.speed_limit is None)

    @property
    def _speed_zones(self) -> tuple[Zone, ...]:
        return tuple(zone for zone in self._label_store.zones if zone.speed_limit is not None)

    def add_classes(self, names: Iterable[str]) -> None:
        store = self._label_store
        self._commit_zones(add_zones(store.zones, validate_zone_names(names), store.classes))

    def set_classes(self, names: Iterable[str]) -> None:
        classes = self._label_store.classes
        zones = replace_zones(self._keepout_zones, validate_zone_names(names), classes)
        self._commit_zones(zones + self._speed_zones)

    def remove_class(self, name: str) -> None:
        store = self._label_store
        key = validate_class_name(name).casefold()
        removed_keys = {key}
        for zone in self._keepout_zones:
            if zone.name.casefold() == key:
                removed_keys.update(map(str.casefold, get_current_names(zone, store.classes)))
        names = self.class_names
        remaining_names = [other for other in names if other.casefold() not in removed_keys]
        if len(remaining_names) == len(names):
            raise InputError(f"{name!r} is not in keepout_classes, which is {names}")
        self.set_classes(remaining_names)

    def update_speed_limits(self, limits: Mapping[str, float | None]) -> None:
        """Set the limits of some classes in one edit. A limit of None lifts it."""
        zones = self._speed_zones
        for name, limit in limits.items():
            name = validate_class_name(name)
            if limit is not None:
                limit = validate_number(
                    f"the speed limit of {name!r} in m/s",
                    limit,
                    SPEED_STEP_M_S,
                    MAX_SPEED_LIMIT_M_S,
                )
            zones = set_speed_zone(zones, name, limit, self._label_store.classes)
        self._commit_zones(self._keepout_zones + zones)

    def replace_speed_limits(self, limits: Mapping[str, float]) -> None:
        if not isinstance(limits, Mapping):
            raise InputError(f"limits must map class names to m/s, not be {type(limits).__name__}")
        classes = self._label_store.classes
        retained_names: set[str] = set()
        for name in map(validate_class_name, limits):
            namesakes = [
                zone for zone in self._speed_zones if zone.name.casefold() == name.casefold()
            ]
            for zone in (*namesakes, bind_zone(Zone(name), classes)):
                retained_names.update(get_current_names(zone, classes))
        lifted = {name: None for name in self.speed_limits if name not in retained_names}
        self.update_speed_limits({**lifted, **limits})

    def collect_zone_classes(self) -> ZoneClasses:
        speed_limits: dict[int, float] = {}
        for zone in self._speed_zones:
            for class_id in zone.class_ids:
                _lower_limit(speed_limits, class_id, zone)
        keepout_ids = frozenset(key for zone in self._keepout_zones for key in zone.class_ids)
        return ZoneClasses(keepout_ids, bool(self.unresolved_names), speed_limits)

    def _find_unresolved_names(self, zones: Iterable[Zone]) -> tuple[str, ...]:
        classes = self._label_store.classes
        return tuple(zone.name for zone in zones if not is_resolved(zone, classes))

    def _commit_zones(self, zones: tuple[Zone, ...]) -> None:
        if set(zones) != set(self._label_store.zones):
            self._label_store.commit({"kind": "zones", "zones": [zone.to_json() for zone in zones]})


def _lower_limit(limits: dict[Any, float], key: str | int, zone: Zone) -> None:
    assert zone.speed_limit is not None
    limits[key] = min(zone.speed_limit, limits.get(key, zone.speed_limit))
