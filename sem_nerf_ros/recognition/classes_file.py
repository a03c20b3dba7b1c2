"""The classes file: names, colours, zones and example features as JSON, without any image."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sem_nerf_ros.core.classes import MAX_CLASS_COUNT, Color, validate_class_name, validate_color
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.features.tokens import LANGUAGE_WIDTH
from sem_nerf_ros.recognition.descriptors import DESCRIPTOR_WIDTH, Examples

FORMAT_NAME = "sem_nerf_ros classes"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 << 20
MAX_TEXT_LENGTH = 512


class EncoderIdentity(NamedTuple):
    """Features are comparable only if their fingerprints are equal."""

    name: str  # the value of feature_model
    fingerprint: str


@dataclass(frozen=True)
class ClassRecord:
    name: str
    color: Color
    description: str
    is_described: bool  # whether it shows from its name or description alone
    examples: Examples
    text_embedding: np.ndarray | None  # (LANGUAGE_WIDTH,) float32


@dataclass(frozen=True)
class ClassesFile:
    encoder: EncoderIdentity | None  # None if no class has features
    classes: list[ClassRecord]
    zone_names: list[str]  # of keep-out zones
    speed_limits: dict[str, float]  # metres per second, by class name


def validate_text(text: Any, parameter_name: str) -> str:
    """Return a description or a search text, with its white space normalised."""
    if not isinstance(text, str):
        raise InputError(f"{parameter_name} must be text, not {type(text).__name__}")
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(
            f"{parameter_name} has {len(text)} characters; the limit is {MAX_TEXT_LENGTH}"
        )
    text = " ".join(text.split())
    if not text.isprintable():
        raise InputError(f"{parameter_name} {text!r} holds a character that is not printable")
    return text


def encode_examples(examples: Examples) -> dict[str, Any]:
    return {"codes": _encode_array(examples.codes), "areas": examples.areas_m2.tolist()}


def decode_examples(stored: dict[str, Any]) -> Examples:
    areas_m2 = np.array(stored["areas"], np.float32).reshape(-1)
    if not (np.isfinite(areas_m2) & (areas_m2 >= 0)).all():
        raise ValueError("an example's area is negative or not finite")
    codes = _decode_array(stored["codes"], np.int8).reshape(len(areas_m2), DESCRIPTOR_WIDTH)
    return Examples(codes, areas_m2)


def encode_classes_file(contents: ClassesFile) -> bytes:
    encoder = contents.encoder
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "encoder": encoder and {"name": encoder.name, "fingerprint": encoder.fingerprint},
        "zones": contents.zone_names,
        "speed_limits": contents.speed_limits,
        "classes": [_encode_class(record) for record in contents.classes],
    }
    return json.dumps(document, indent=1).encode()


def decode_classes_file(data: bytes) -> ClassesFile:
    """Raise InputError unless all of `data` is valid."""
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"a classes file has at most {MAX_FILE_BYTES >> 20} MB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise InputError("this is not a classes file, or it is truncated")
    if document.get("version") != FORMAT_VERSION:
        raise InputError(
            f"the classes file has version {document.get('version')!r}, "
            f"but this release reads version {FORMAT_VERSION}"
        )
    try:
        return _decode_document(document)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"the classes file is damaged: {reason}") from None


def check_encoder(contents: ClassesFile, encoder: EncoderIdentity) -> None:
    """Refuse a file from another encoder. Without a fingerprint, the names are compared."""
    if contents.encoder is None:
        return
    is_same_name = contents.encoder.name == encoder.name
    is_same_weights = contents.encoder.fingerprint == encoder.fingerprint
    if not (is_same_weights or (is_same_name and not encoder.fingerprint)):
        raise InputError(
            "the classes file was made with feature_model {!r} (weights {}), ".format(
                *contents.encoder
            )
            + "but this map uses {!r} (weights {})".format(
                encoder.name, encoder.fingerprint or "absent"
            )
        )


def _encode_class(record: ClassRecord) -> dict[str, Any]:
    embedding = record.text_embedding
    return {
        "name": record.name,
        "color": list(record.color),
        "description": record.description,
        "described": record.is_described,
        "examples": encode_examples(record.examples),
        "text_embedding": None if embedding is None else _encode_array(embedding.astype("<f4")),
    }


def _decode_document(document: dict[str, Any]) -> ClassesFile:
    if len(document["classes"]) > MAX_CLASS_COUNT:
        raise ValueError(f"it has more than {MAX_CLASS_COUNT} classes")
    classes = [_decode_class(stored) for stored in document["classes"]]
    encoder = None
    if stored := document["encoder"]:
        encoder = EncoderIdentity(str(stored["name"]), str(stored["fingerprint"]))
    elif any(len(record.examples) or record.text_embedding is not None for record in classes):
        raise ValueError("it has features but names no encoder")
    if not isinstance(document["zones"], list):
        raise ValueError("zones is not a list")
    zone_names = [validate_class_name(name) for name in document["zones"]]
    speed_limits = {
        validate_class_name(name): limit for name, limit in dict(document["speed_limits"]).items()
    }
    return ClassesFile(encoder, classes, zone_names, speed_limits)


def _decode_class(stored: dict[str, Any]) -> ClassRecord:
    embedding = None
    if stored["text_embedding"] is not None:
        embedding = _decode_array(stored["text_embedding"], "<f4").reshape(LANGUAGE_WIDTH)
        if not np.isclose(np.linalg.norm(embedding), 1, atol=0.01):
            raise ValueError(f"the text embedding of {stored['name']!r} is not a unit vector")
    return ClassRecord(
        name=validate_class_name(stored["name"]),
        color=validate_color(stored["color"]),
        description=validate_text(stored["description"], "description"),
        is_described=bool(stored["described"]),
        examples=decode_examples(stored["examples"]),
        text_embedding=embedding,
    )


def _encode_array(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _decode_array(text: str, dtype: Any) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype)
