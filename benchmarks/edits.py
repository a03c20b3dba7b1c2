"""Time clicks, undo, questions and search in one generated room and in ten, side by side.

    scripts/run python benchmarks/edits.py

Times are medians of the process's CPU time, so the encoder process is not counted. The rooms are
copies, and share the first room's image tokens. Each room has one click for each class.
"""

import time
from dataclasses import replace

import numpy as np
from common import click_and_query, create_parser, print_table

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.room import Room, create_room_camera

ROOM_COUNT = 10
ROOMS_PER_ROW = 4
ROOM_SPACING_M = 8.0
FRAME_COUNT = 8
IMAGE_WIDTH_PX = 240
REPEAT_COUNT = 20
NEW_KEYFRAME_COUNT = 3
STROKE_COUNT = 1000
STROKE_POINT_COUNT = 200
CLASS_COUNT = 4000
SEARCH_TEXT = "a chair"

ROOM = Room()
CAMERA = create_room_camera(IMAGE_WIDTH_PX)
POSES = ROOM.create_trajectory(FRAME_COUNT)
IMAGES = [ROOM.render(CAMERA, pose) for pose in POSES]
POINTS = np.array(
    [transform_points(pose, CAMERA.unproject(frame.depth)) for pose, frame in zip(POSES, IMAGES)]
)
CLASS_IDS = np.array([frame.labels for frame in IMAGES])
ROOM_CLICKS = ROOM.choose_clicks()


def measure_cpu_ms(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return (time.process_time() - start) * 1000


def sample_clicks(count, seed):
    """Return (class name, point) pairs in the first room."""
    indices = np.random.default_rng(seed).choice(np.flatnonzero(CLASS_IDS), count)
    points = POINTS.reshape(-1, 3)[indices]
    return [(ROOM.names[key], point) for key, point in zip(CLASS_IDS.flat[indices], points)]


def get_room_offset(room_index):
    row, column = divmod(room_index, ROOMS_PER_ROW)
    return np.array([column, row, 0]) * ROOM_SPACING_M


class TiledRooms:
    def __init__(self, room_count, tokens_by_frame):
        """`tokens_by_frame` is filled in by the first map that has features."""
        self.mapper = Mapper(Config(), device="cpu")
        self._tokens_by_frame = tokens_by_frame
        self._added_count = 0
        for _ in range(room_count * FRAME_COUNT):
            self.add_frame()
        for room_index in range(room_count):
            for name, point in ROOM_CLICKS:
                if np.linalg.norm(POINTS - point, axis=-1).min() < 0.03:
                    self.mapper.add_label(point + get_room_offset(room_index), name)

    def add_frame(self):
        room_index, frame_index = divmod(self._added_count, FRAME_COUNT)
        pose = POSES[frame_index].copy()
        pose[:3, 3] += get_room_offset(room_index)
        frame = IMAGES[frame_index]
        self.mapper.add_frame(CAMERA, pose, self._added_count, depth=frame.depth, color=frame.color)
        self._added_count += 1

    def encode_keyframes(self):
        encoder = self.mapper._backbone.recognizer.encoder
        encoder.verify_identity()
        encoder.queue.sync_keyframes()
        frames = {key: int(item.stamp) % FRAME_COUNT for key, item in self.mapper.keyframes.items()}
        for keyframe_id, frame_index in frames.items():
            if frame_index in self._tokens_by_frame:
                encoder.queue.add_tokens(keyframe_id, self._tokens_by_frame[frame_index])
        self.mapper.finish_encoding()
        for keyframe_id, tokens in encoder.queue.tokens.items():
            self._tokens_by_frame[frames[keyframe_id]] = tokens


def time_edits(mapper):
    def click_and_render(point, name):
        mapper.add_label(point, name)
        mapper.render(CAMERA, POSES[0])

    def undo_and_query(point):
        mapper.remove_label(next(reversed(mapper.labels)))
        mapper.query([point])

    mapper.requests(1)
    mapper.render(CAMERA, POSES[0])
    times_ms = {}
    for name, point in sample_clicks(REPEAT_COUNT, seed=0):
        for title, function, *arguments in (
            ("Click and view", click_and_render, point, name),
            ("Undo and query", undo_and_query, point),
            ("Click and query", click_and_query, mapper, point, name),
            ("Question after a click", mapper.requests, 1),
            ("Undo and query", undo_and_query, point),
        ):
            times_ms.setdefault(title, []).append(measure_cpu_ms(function, *arguments))
    return {title: np.median(values) for title, values in times_ms.items()}


def time_new_keyframes(rooms):
    """Return the times to segment a keyframe of another room, and then to pool its features."""
    mapper = rooms.mapper
    name, point = sample_clicks(1, seed=1)[0]
    times_ms = []
    for _ in range(NEW_KEYFRAME_COUNT):
        rooms.add_frame()
        click_ms = measure_cpu_ms(click_and_query, mapper, point, name)
        times_ms.append((click_ms, measure_cpu_ms(rooms.encode_keyframes)))
    return np.median(times_ms, axis=0)


def time_rooms(rooms):
    mapper = rooms.mapper
    config = mapper.config
    mapper.config = replace(config, feature_model="none")
    times_ms = {f"{title}, features off": value for title, value in time_edits(mapper).items()}
    mapper.config = config
    rooms.encode_keyframes()
    times_ms |= {f"{title}, features on": value for title, value in time_edits(mapper).items()}
    mapper.prepare_text(SEARCH_TEXT).result()
    search_ms = [measure_cpu_ms(mapper.search_text, SEARCH_TEXT) for _ in range(REPEAT_COUNT)]
    times_ms["Search for an encoded text"] = np.median(search_ms)
    click_ms, pooling_ms = time_new_keyframes(rooms)
    times_ms["Click after a new keyframe"] = click_ms
    times_ms["Pooling after a new keyframe"] = pooling_ms
    return times_ms


def time_many_labels(mapper):
    def time_clicks(create_name):
        clicks = enumerate(sample_clicks(REPEAT_COUNT, seed=2))
        arguments = [(point, create_name(index, name)) for index, (name, point) in clicks]
        return np.median([measure_cpu_ms(click_and_query, mapper, *pair) for pair in arguments])

    rng = np.random.default_rng(3)
    old_label_ids = set(mapper.labels)
    for _ in range(STROKE_COUNT):
        frame_index, row = rng.integers((FRAME_COUNT, CAMERA.height))
        class_ids = CLASS_IDS[frame_index, row, :STROKE_POINT_COUNT]
        points = POINTS[frame_index, row, :STROKE_POINT_COUNT]
        mapper.add_label(points, ROOM.names.get(class_ids[len(class_ids) // 2], "other"))
    mapper.query(POINTS[0, 0])
    times_ms = {f"Click after {STROKE_COUNT} strokes": time_clicks(lambda _, name: name)}
    for label_id in mapper.labels.keys() - old_label_ids:
        mapper.remove_label(label_id)
    for index, (_, point) in enumerate(sample_clicks(CLASS_COUNT - len(mapper.classes), seed=4)):
        mapper.add_label(point, f"item {index}")
    mapper.query(POINTS[0, 0])
    title = f"Click with a new class, after {CLASS_COUNT} clicked classes"
    times_ms[title] = time_clicks(lambda index, _: f"new item {index}")
    for count in (CLASS_COUNT // 10, CLASS_COUNT):
        names = {class_id: f"item {class_id}" for class_id in range(1, count + 1)}
        times_ms[f"name_classes, {count} ids"] = measure_cpu_ms(Mapper().name_classes, names)
    return times_ms


def main():
    create_parser(__doc__).parse_args()
    Mapper.warm_up()
    tokens_by_frame = {}
    one_room = TiledRooms(1, tokens_by_frame)
    small_ms = time_rooms(one_room)
    large_ms = time_rooms(TiledRooms(ROOM_COUNT, tokens_by_frame))
    print_table(
        [
            {
                "Call": title,
                "1 room, ms": f"{small_ms[title]:.2f}",
                f"{ROOM_COUNT} rooms, ms": f"{large_ms[title]:.2f}",
                "Ratio": f"{large_ms[title] / small_ms[title]:.1f}",
            }
            for title in small_ms
        ]
    )
    times_ms = time_many_labels(one_room.mapper)
    print_table([{"Call": title, "ms": f"{value:.1f}"} for title, value in times_ms.items()])


if __name__ == "__main__":
    main()
