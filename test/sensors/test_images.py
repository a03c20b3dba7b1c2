import struct
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from simulated_robot import (
    COLOR,
    WALL,
    create_compressed_image,
    create_raw_image,
    encode_image,
    encode_rvl,
)

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.bags import Bag
from sem_nerf_ros.sensors.images import (
    decode_color,
    decode_depth,
    decode_label_values,
    get_pixels,
    read_image_size,
)
from sem_nerf_ros.sensors.label_mapping import LabelMapping
from sem_nerf_ros.sensors.settings import SensorSettings

hypothesis_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)
shapes = array_shapes(min_dims=2, max_dims=2, max_side=9)
# Publishers leave the header of 16-bit compressedDepth data uninitialised.
UNINITIALIZED_HEADER = b"\x07\x00\x00\x008\xa9\xe0N\xa1\x7f\x00\x00"
DEFAULT_SETTINGS = SensorSettings()


def decode_labels(message, settings):
    return LabelMapping(settings).convert_values(decode_label_values(message, settings))


def to_expected_metres(millimetres):
    return np.where(millimetres == 65535, 0, millimetres / 1000)


@pytest.mark.parametrize(
    ("value", "encoding", "scale"),
    [
        (np.uint16(2000), "16UC1", 0),
        (np.uint16(2000), "mono16", 0),
        (np.float32(2), "32FC1", 0),
        (np.float32(2000), "32FC1", 1000),
        (np.uint16(13107), "16UC1", 6553.5),
        (np.uint16(10000), "16UC1", 5000),
    ],
)
def test_depth_encodings_and_scales_give_metres(value, encoding, scale):
    depth = decode_depth(create_raw_image(np.full((4, 6), value), encoding), scale)
    assert depth.dtype == np.float32
    assert np.abs(depth - 2).max() < 1e-3


def test_invalid_depth_becomes_zero():
    floats = np.array([[np.nan, np.inf, -np.inf, 0, -1, 65535, 2]], np.float32)
    assert decode_depth(create_raw_image(floats, "32FC1")).tolist() == [[0, 0, 0, 0, 0, 0, 2]]
    integers = np.array([[0, 65535, 2000]], np.uint16)
    assert decode_depth(create_raw_image(integers, "16UC1")).tolist() == [[0, 0, 2]]


@hypothesis_settings
@given(
    st.data(),
    st.sampled_from(
        [
            ("16UC1", "u2", 1),
            ("32SC1", "i4", 1),
            ("32FC1", "f4", 1),
            ("rgb8", "u1", 3),
            ("rgba16", "u2", 4),
        ]
    ),
)
def test_padding_and_byte_order_do_not_change_pixels(data, layout):
    encoding, dtype, channels = layout
    image = data.draw(arrays(dtype, (*data.draw(shapes), channels)))
    padding = data.draw(st.integers(0, 7))
    is_big_endian = data.draw(st.booleans())
    rows = (
        image.astype((">" if is_big_endian else "<") + dtype).reshape(len(image), -1).view(np.uint8)
    )
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=0xAB)
    message = create_raw_image(
        image, encoding, data=rows.ravel(), step=rows.shape[1], is_bigendian=int(is_big_endian)
    )
    np.testing.assert_array_equal(get_pixels(message).reshape(image.shape), image)


@pytest.mark.parametrize(
    ("encoding", "order"),
    [("rgb8", "012"), ("bgr8", "210"), ("rgba8", "0123"), ("bgra8", "2103"), ("8UC3", "210")],
)
def test_channel_orders_give_same_rgb(encoding, order):
    rgba = np.dstack([COLOR, np.zeros_like(COLOR[..., 0])])
    np.testing.assert_array_equal(
        decode_color(create_raw_image(rgba[..., list(map(int, order))], encoding)), COLOR
    )


def test_mono_bayer_and_yuv_are_converted_to_rgb():
    np.testing.assert_array_equal(
        decode_color(create_raw_image(COLOR[..., 0], "mono8")), COLOR[..., [0, 0, 0]]
    )
    np.testing.assert_array_equal(
        decode_color(create_raw_image(COLOR[..., 0] * np.uint16(256), "mono16")),
        COLOR[..., [0, 0, 0]],
    )
    for pattern in ("rggb", "bggr", "gbrg", "grbg"):
        channels = {"r": 200, "g": 100, "b": 30}
        cell = np.array([channels[channel] for channel in pattern], np.uint8).reshape(2, 2)
        rgb = decode_color(create_raw_image(np.tile(cell, (4, 4)), f"bayer_{pattern}8"))
        assert rgb[4, 4].tolist() == [200, 100, 30]
    red_uyvy = np.tile(np.array([[90, 81], [240, 81]], np.uint8), (4, 2, 1))
    for message in (
        create_raw_image(red_uyvy, "yuv422"),
        create_raw_image(red_uyvy[..., ::-1], "yuv422_yuy2"),
    ):
        np.testing.assert_allclose(decode_color(message)[1, 1], (255, 0, 0), atol=2)


@pytest.mark.parametrize(
    "fields", [{"data": np.zeros(100, np.uint8)}, {"width": 0}, {"step": 127}, {"encoding": "nv99"}]
)
def test_malformed_image_is_rejected(fields):
    with pytest.raises(InputError):
        decode_depth(replace(create_raw_image(WALL, "16UC1"), **fields))


@pytest.mark.parametrize(
    "image_format",
    ["png", "rgb8; png compressed bgr8", "bgr8; png compressed bgr8", "bgra8; png compressed bgr8"],
)
def test_png_color_is_decoded_to_rgb(image_format):
    np.testing.assert_array_equal(
        decode_color(create_compressed_image(encode_image(COLOR[..., ::-1]), image_format)), COLOR
    )


def test_jpeg_color_is_decoded():
    orange = np.full((16, 16, 3), (255, 128, 0), np.uint8)
    message = create_compressed_image(
        encode_image(orange[..., ::-1], ".jpg"), "rgb8; jpeg compressed bgr8"
    )
    np.testing.assert_allclose(decode_color(message), orange, atol=3)


@hypothesis_settings
@given(arrays(np.uint16, shapes), st.sampled_from(["", " png", " rvl"]))
def test_compressed_depth_round_trips_integers(image, codec):
    message = create_compressed_image(
        UNINITIALIZED_HEADER + (encode_rvl(image) if codec == " rvl" else encode_image(image)),
        f"16UC1; compressedDepth{codec}",
    )
    np.testing.assert_array_equal(
        np.rint(decode_depth(message) * 1000), np.rint(to_expected_metres(image) * 1000)
    )


def test_rvl_matches_worked_example():
    stream = UNINITIALIZED_HEADER + struct.pack("<II", 6, 1) + bytes.fromhex("23f38a2300000010")
    np.testing.assert_allclose(
        decode_depth(create_compressed_image(stream, "16UC1; compressedDepth rvl")),
        [[0, 0, 1, 1.001, 0.999, 0]],
        1e-6,
    )


@pytest.mark.parametrize(("codec", "encode"), [("png", encode_image), ("rvl", encode_rvl)])
def test_compressed_float_depth_is_inverse_depth(codec, encode):
    stream = struct.pack("<iff", 0, 10100, -1009) + encode(np.array([[4041, 0]], np.uint16))
    assert decode_depth(
        create_compressed_image(stream, f"32FC1; compressedDepth {codec}")
    ).tolist() == [[2, 0]]


def test_jpeg_depth_and_labels_are_rejected_despite_format_field():
    message = create_compressed_image(encode_image(COLOR[..., 0], ".jpg"), "png")
    for decode in (decode_depth, lambda message: decode_labels(message, DEFAULT_SETTINGS)):
        with pytest.raises(InputError, match="JPEG"):
            decode(message)


def test_oversized_image_is_rejected_before_allocation():
    png = bytearray(encode_image(WALL))
    jpeg = bytearray(encode_image(COLOR, ".jpg"))
    png[16:24] = struct.pack(">II", 65535, 65535)
    size_offset = jpeg.index(b"\xff\xc0") + 5  # in the start-of-frame segment
    jpeg[size_offset : size_offset + 4] = b"\xff" * 4
    rvl_message = create_compressed_image(
        UNINITIALIZED_HEADER + struct.pack("<III", 65535, 65535, 0), "16UC1; compressedDepth rvl"
    )
    for message in (
        create_compressed_image(png, "png"),
        create_compressed_image(jpeg, "jpeg"),
        rvl_message,
        create_raw_image(COLOR, "rgb8", width=65535, height=65535),
    ):
        tracemalloc.start()
        with pytest.raises(InputError, match="65535x65535"):
            decode_color(message)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 50e6


ENCODED_IMAGES = {
    "png": encode_image(COLOR[:8, :8]),
    "jpeg": encode_image(COLOR[:8, :8], ".jpg"),
    "16UC1; compressedDepth png": UNINITIALIZED_HEADER + encode_image(WALL[:8, :8]),
    "32FC1; compressedDepth rvl": UNINITIALIZED_HEADER + encode_rvl(COLOR[:8, :8, 0]),
}


@pytest.mark.parametrize("image_format", ENCODED_IMAGES)
def test_truncated_data_is_rejected(image_format):
    decode_image = decode_depth if "Depth" in image_format else decode_color
    data = ENCODED_IMAGES[image_format]
    for length in range(len(data) - 4):
        with pytest.raises(InputError):
            decode_image(create_compressed_image(data[:length], image_format))


def test_jpeg_thumbnail_affects_neither_size_nor_truncation_check():
    jpeg = encode_image(COLOR, ".jpg")
    thumbnail = encode_image(COLOR[:8, :8], ".jpg")
    segment = b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    data = jpeg[:2] + segment + jpeg[2:]
    assert read_image_size(create_compressed_image(data, "jpeg")) == (64, 48)
    assert decode_color(create_compressed_image(data, "jpeg")).shape == COLOR.shape
    with pytest.raises(InputError, match="truncated"):
        decode_color(create_compressed_image(data[:-100], "jpeg"))


@settings(hypothesis_settings, max_examples=300)
@given(
    st.sampled_from(list(ENCODED_IMAGES)),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_corrupted_data_gives_valid_image_or_input_error(image_format, damage):
    stream = bytearray(ENCODED_IMAGES[image_format])
    for index, value in damage:
        stream[index % len(stream)] = value
    for decode in (
        decode_color,
        decode_depth,
        lambda message: decode_labels(message, DEFAULT_SETTINGS),
    ):
        try:
            image = decode(create_compressed_image(stream, image_format))
        except InputError:
            continue
        assert np.isfinite(image).all()
        assert image.min() >= 0


@pytest.mark.parametrize(
    ("encoding", "dtype", "values", "expected_ids"),
    [
        ("mono8", "u1", [0, 7, 254], [0, 7, 254]),
        ("16UC1", "u2", [0, 7, 255, 300], [0, 7, 255, 300]),
        ("16SC1", "i2", [0, 7, 255, 300, -1], [0, 7, 255, 300, 0]),
        ("32SC1", "i4", [0, 7, 255, 300, -1, 32767], [0, 7, 255, 300, 0, 32767]),
    ],
)
def test_label_ids_round_trip(encoding, dtype, values, expected_ids):
    message = create_raw_image(np.array([values], dtype), encoding)
    assert decode_labels(message, DEFAULT_SETTINGS).tolist() == [expected_ids]


@pytest.mark.parametrize("value", [-2, 32768, 65536 + 7])
def test_out_of_range_label_is_rejected_with_remedy(value):
    message = create_raw_image(np.array([[7, value]], np.int32), "32SC1")
    with pytest.raises(InputError, match=f"ignore_label:={value}"):
        decode_labels(message, DEFAULT_SETTINGS)
    assert decode_labels(message, SensorSettings(ignore_label=value)).tolist() == [[7, 0]]


def test_class_zero_gets_its_own_id():
    cityscapes = SensorSettings(ignore_label=255, label_zero_as=300)
    message = create_raw_image(np.array([[0, 1, 255]], np.uint8), "mono8")
    assert decode_labels(message, cityscapes).tolist() == [[300, 1, 0]]
    label_mapping = LabelMapping(cityscapes, {0: "road", 1: "sidewalk", 255: "void"})
    assert label_mapping.get_class_names() == {300: "road", 1: "sidewalk"}
    with pytest.raises(InputError, match="free"):
        decode_labels(create_raw_image(np.array([[0, 300]], np.uint16), "16UC1"), cityscapes)


def test_palette_colors_become_ids_and_other_colors_are_unlabelled():
    image = np.array(
        [[(255, 128, 0), (0, 0, 255), (128, 64, 128), (255, 255, 255), (0, 9, 0)]], np.uint8
    )
    palette = SensorSettings(
        label_colors=("7=#FF8000", "300: 0, 0, 255", "0=000900"), label_zero_as=9
    )
    message = create_raw_image(image[..., ::-1], "bgr8")
    assert decode_labels(message, palette).tolist() == [[7, 300, 0, 0, 9]]
    with pytest.raises(InputError, match="label_colors"):
        decode_labels(create_raw_image(image, "rgb8"), DEFAULT_SETTINGS)
    for entries in (("7=orange",), ("7=300 0 0",), ("7=ff0000", "8=ff0000")):
        with pytest.raises(InputError, match="label_colors"):
            SensorSettings(label_colors=entries)


def test_one_bit_png_is_rejected():
    mask = cv2.imencode(".png", np.eye(8, dtype=np.uint8), [cv2.IMWRITE_PNG_BILEVEL, 1])[1]
    with pytest.raises(InputError, match="1 bits"):
        decode_labels(create_compressed_image(mask, "png"), DEFAULT_SETTINGS)


def test_recorded_compressed_images_match_raw_images(data):
    messages = {}
    for name in ("raw", "compressed", "compressedDepth"):
        with Bag(data / "bags/spot_images" / f"{name}.bag") as bag:
            messages |= {topic: message for topic, _, message in bag.read_messages()}
    depth = decode_depth(messages["/spot/depth/frontleft/image"])
    assert 0.3 < np.median(depth[depth > 0]) < 5
    for transport in ("compressed", "compressedDepth"):
        message = messages[f"/spot/depth/frontleft/image/{transport}"]
        np.testing.assert_array_equal(decode_depth(message), depth)
    for camera in ("hand_color", "hand_mono", "frontleft"):
        raw_color = decode_color(messages[f"/spot/camera/{camera}/image"])
        jpeg_color = decode_color(messages[f"/spot/camera/{camera}/image/compressed"])
        # The blur removes the sensor noise, which JPEG does not preserve.
        difference = cv2.blur(raw_color.astype(float) - jpeg_color, (7, 7))
        assert np.abs(difference).mean() < 1
