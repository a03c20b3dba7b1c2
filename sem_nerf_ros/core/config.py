"""Settings with their types, units, defaults and ranges, and the settings of a `Mapper`.

ROS parameters, the default YAML file and the parameter docs are generated from these definitions.
"""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from sem_nerf_ros.core.errors import InputError

DEFAULT_FEATURE_MODEL = "google/siglip2-base-patch16-224"
NO_FEATURE_MODEL = "none"

T = TypeVar("T")
S = TypeVar("S", bound="Settings")

_ACCEPTED_TYPES: dict[type, tuple[type, ...]] = {float: (float, int), tuple: (tuple, list)}


@dataclass(frozen=True)
class SettingSpec:
    """What a setting means and which values it takes. Its type is that of its default."""

    default: Any
    description: str
    unit: str = ""
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()

    def find_error(self, value: Any) -> str | None:
        """Return the requirement that `value` violates, or None."""
        value_type = type(self.default)
        if not _has_type(value, value_type):
            return f"must be of type {'list' if value_type is tuple else value_type.__name__}"
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            return f"must be from {self.limits[0]} to {self.limits[1]} {self.unit}".rstrip()
        if self.choices and value not in self.choices:
            return f"must be one of {', '.join(self.choices)}"
        return None


def _has_type(value: Any, value_type: type) -> bool:
    if isinstance(value, bool):  # a subclass of int
        return value_type is bool
    return isinstance(value, _ACCEPTED_TYPES.get(value_type, value_type))


def define_setting(
    default: T,
    description: str,
    unit: str = "",
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
) -> T:
    """Define a field of a `Settings` dataclass."""
    spec = SettingSpec(default, description, unit, limits, choices)
    return dataclasses.field(default=default, metadata={"spec": spec})


@dataclass(frozen=True)
class Settings:
    """A group of settings. Validation reports every bad value at once."""

    def __post_init__(self) -> None:
        values = {name: getattr(self, name) for name in self.get_specs()}
        self._validate_values(values)
        for name, spec in self.get_specs().items():
            object.__setattr__(self, name, type(spec.default)(values[name]))

    @classmethod
    def get_specs(cls) -> dict[str, SettingSpec]:
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    @classmethod
    def find_errors(cls, values: Mapping[str, Any]) -> list[str]:
        """Return one message for each unknown name and each invalid value."""
        specs = cls.get_specs()
        errors = []
        for name, value in values.items():
            if name not in specs:
                errors.append(describe_unknown_setting(name, list(specs)))
            elif requirement := specs[name].find_error(value):
                errors.append(f"{name} is {value!r} but {requirement}")
        return errors

    @classmethod
    def from_dict(cls: type[S], values: Mapping[str, Any]) -> S:
        cls._validate_values(values)
        return cls(**values)

    @classmethod
    def _validate_values(cls, values: Mapping[str, Any]) -> None:
        if errors := cls.find_errors(values):
            raise InputError("; ".join(errors))


def describe_unknown_setting(name: str, known_names: list[str]) -> str:
    matches = difflib.get_close_matches(str(name), known_names, n=1)
    hint = f" (did you mean {matches[0]!r}?)" if matches else ""
    return f"there is no setting {name!r}{hint}"


@dataclass(frozen=True)
class Config(Settings):
    """The settings of a `Mapper`. A map stores them under these names."""

    # These cannot change in an existing map, since its stored values depend on them.
    IMMUTABLE_SETTINGS: ClassVar = (
        "backbone",
        "color_head",
        "label_head",
        "voxel_size",
        "min_depth",
        "max_depth",
    )

    backbone: str = define_setting(
        "grid",
        "The field: sparse grids, or the papers' MLPs, which are too slow to run live",
        choices=("grid", "nerf", "ilabel"),
    )
    color_head: bool = define_setting(
        True, "Whether the nerf backbone has Semantic-NeRF's colour head, and so learns from colour"
    )
    label_head: str = define_setting(
        "flat",
        "The MLPs' classes: one softmax, or iLabel's binary tree with a sigmoid for each level",
        choices=("flat", "tree"),
    )
    voxel_size: float = define_setting(
        0.016, "Spacing of the grid that holds surfaces; detail gets half of it", "m", (0.004, 0.2)
    )
    min_depth: float = define_setting(
        0.1, "Nothing nearer to the camera is mapped or drawn", "m", (0.01, 10.0)
    )
    max_depth: float = define_setting(
        10.0, "Nothing farther from the camera is mapped", "m", (0.5, 60.0)
    )
    keyframe_memory: int = define_setting(
        768,
        "Budget for keyframe images; the most redundant are evicted first, and their surface "
        "stays in the map",
        "MB",
        (1, 65536),
    )
    field_memory: int = define_setting(
        4096, "Budget for the field; when it is full, no new space is mapped", "MB", (16, 262144)
    )
    refine_poses: bool = define_setting(
        True, "Adjust the poses of keyframes whose depth disagrees with that of their neighbours"
    )
    assume_same_frame: bool = define_setting(
        False,
        "After a restart, map unseen space at the given poses before any mapped view is recognised",
    )
    feature_weight: float = define_setting(
        1.0,
        "Weight of the field's learned class features in click propagation; 0 disables them",
        limits=(0.0, 4.0),
    )
    feature_model: str = define_setting(
        DEFAULT_FEATURE_MODEL,
        "The pretrained image features: a model's name on its hub, a directory, or none",
    )
    request_strategy: str = define_setting(
        "gain",
        "How questions are chosen: by expected gain, or by an uncertainty measure as in iLabel",
        choices=("gain", "entropy", "least_confidence", "margin"),
    )
    max_requests: int = define_setting(16, "The maximum number of open questions", limits=(1, 256))
    min_confidence: float = define_setting(
        0.3,
        "Less certain surface is unlabelled in the cloud and objects, and less certain ground is "
        "unknown in a keep-out mask with zones",
        limits=(0.0, 1.0),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_depth >= self.max_depth:
            raise InputError(
                f"min_depth is {self.min_depth} but must be less than max_depth, "
                f"which is {self.max_depth}"
            )
