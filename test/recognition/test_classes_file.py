"""The classes file round-trips, and damaged or foreign files are refused."""

import json

import numpy as np
import pytest

from sem_nerf_ros import InputError
from sem_nerf_ros.features.tokens import LANGUAGE_WIDTH, normalize_rows
from sem_nerf_ros.recognition.classes_file import (
    ClassesFile,
    ClassRecord,
    EncoderIdentity,
    check_encoder,
    decode_classes_file,
    encode_classes_file,
)
from sem_nerf_ros.recognition.descriptors import DESCRIPTOR_WIDTH, Examples

CODES = np.random.default_rng(0).integers(-127, 128, (2, DESCRIPTOR_WIDTH), np.int8)
RECORD = ClassRecord(
    name="crates/KLT-4",
    color=(1, 2, 3),
    description="a blue crate",
    is_described=True,
    examples=Examples(CODES, np.array([0.1, 0.2], np.float32)),
    text_embedding=normalize_rows(np.ones(LANGUAGE_WIDTH)),
)
CONTENTS = ClassesFile(EncoderIdentity("owner/first", "01"), [RECORD], ["crates"], {"ramp": 0.2})


def test_round_trip_is_exact():
    data = encode_classes_file(CONTENTS)
    decoded = decode_classes_file(data)
    assert np.array_equal(decoded.classes[0].examples.codes, CODES)
    assert (decoded.encoder, decoded.zone_names) == (CONTENTS.encoder, ["crates"])
    assert encode_classes_file(decoded) == data


def test_other_encoder_is_refused_by_name():
    check_encoder(CONTENTS, EncoderIdentity("/a/copy", "01"))
    with pytest.raises(InputError, match="owner/first.*owner/second"):
        check_encoder(CONTENTS, EncoderIdentity("owner/second", "02"))


@pytest.mark.parametrize("data", [b"", b"\xff\x00", b"[]", encode_classes_file(CONTENTS)[:-9]])
def test_other_file_is_refused(data):
    with pytest.raises(InputError, match="not a classes file"):
        decode_classes_file(data)


@pytest.mark.parametrize(
    "key, value",
    [
        ("version", 2),
        ("encoder", None),
        ("zones", "crates"),
        ("classes", 3),
        ("speed_limits", [1]),
        ("name", ""),
        ("color", [1, 2, 300]),
        ("description", "x" * 600),
        ("examples", {"codes": "AAAA", "areas": [1]}),
        ("examples", {}),
        ("text_embedding", "!"),
    ],
)
def test_damaged_value_is_refused(key, value):
    document = json.loads(encode_classes_file(CONTENTS))
    (document if key in document else document["classes"][0])[key] = value
    with pytest.raises(InputError, match="classes file"):
        decode_classes_file(json.dumps(document).encode())
