"""Keep-out and speed zones: names bound to class ids, so that no class edit lifts a zone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from sem_nerf_ros.core.classes import Classes, validate_class_name
from sem_nerf_ros.core.errors import InputError


@dataclass(frozen=True)
class Zone:
    name: str  # as it was requested; its classes may have been renamed since
    class_ids: frozenset[int] = frozenset()  # every id that the zone has ever covered
    speed_limit: float | None = None  # metres per second; None for a keep-out zone

    def to_json(self) -> dict[str, Any]:
        limit = {} if self.speed_limit is None else {"speed_limit": self.speed_limit}
        return {"name": self.name, "class_ids": sorted(self.class_ids), **limit}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Zone:
        return cls(stored["name"], frozenset(stored["class_ids"]), stored.get("speed_limit"))


def validate_zone_names(names: Any) -> list[str]:
    """Return the normalised class names in `names`, which is one name or several."""
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, Iterable):
        raise InputError(f"names must be a list of class names, not {type(names).__name__}")
    return [validate_class_name(name) for name in names]


def bind_zone(zone: Zone, classes: Classes) -> Zone:
    """Extend `zone` to the classes that have its name at any depth or share one of its ids.

    Their descendants are included. No id is ever removed.
    """
    path_segment = f"/{zone.name.casefold()}/"
    class_ids = set(zone.class_ids)
    for entry in classes:  # parents come before their children
        has_name = path_segment in f"/{entry.name.casefold()}/"
        if has_name or entry.parent in class_ids or not class_ids.isdisjoint(entry.ids):
            class_ids.update(entry.ids)
    return replace(zone, class_ids=frozenset(class_ids))


def is_resolved(zone: Zone, classes: Classes) -> bool:
    return any(class_id in classes for class_id in zone.class_ids)


def get_current_names(zone: Zone, classes: Classes) -> list[str]:
    """Return the names of the zone's topmost classes, or its own name while it has no class."""
    covered = [classes[class_id] for class_id in sorted(zone.class_ids) if class_id in classes]
    return [entry.name for entry in covered if entry.parent not in zone.class_ids] or [zone.name]


def add_zones(zones: Iterable[Zone], names: Iterable[str], classes: Classes) -> tuple[Zone, ...]:
    """Return `zones`, followed by a bound keep-out zone for each of `names` that has none."""
    zones = list(zones)
    keys = {zone.name.casefold() for zone in zones if zone.speed_limit is None}
    for name in names:
        if name.casefold() not in keys:
            keys.add(name.casefold())
            zones.append(bind_zone(Zone(name), classes))
    return tuple(zones)


def replace_zones(zones: tuple[Zone, ...], names: list[str], classes: Classes) -> tuple[Zone, ...]:
    """Return the keep-out zones for exactly `names`. `zones` holds no speed zone.

    A zone whose classes are requested under other names stays, so that its name stays bound.
    """
    requested_keys = {name.casefold() for name in names}
    requested = [
        zone for zone in add_zones(zones, names, classes) if zone.name.casefold() in requested_keys
    ]
    current_names = {name for zone in requested for name in get_current_names(zone, classes)}
    retained = [
        zone for zone in zones if current_names.issuperset(get_current_names(zone, classes))
    ]
    return add_zones(retained, names, classes)


def set_speed_zone(
    zones: Iterable[Zone], name: str, speed_limit: float | None, classes: Classes
) -> tuple[Zone, ...]:
    """Return the speed `zones` with a new limit for the class `name`, or without one for None.

    `name` also selects a zone that was requested under another name of its class.
    """
    requested = bind_zone(Zone(name, speed_limit=speed_limit), classes)
    requested_keys = {name.casefold(), *map(str.casefold, get_current_names(requested, classes))}
    result = []
    has_match = False
    for zone in zones:
        current_names = get_current_names(zone, classes)
        other_names = [other for other in current_names if other.casefold() not in requested_keys]
        if zone.name.casefold() == name.casefold() or not other_names:
            has_match = True
            result += [] if speed_limit is None else [replace(zone, speed_limit=speed_limit)]
        elif len(other_names) == len(current_names):
            result.append(zone)
        else:  # a child has been moved out of the zone's class, and the others keep their limit
            result += [
                bind_zone(Zone(other, speed_limit=zone.speed_limit), classes)
                for other in other_names
            ]
    return tuple(result if has_match or speed_limit is None else [*result, requested])
