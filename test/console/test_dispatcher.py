"""The mapper's side of the console, with a real mapper and no ROS."""

import json
import zlib
from dataclasses import asdict

import numpy as np
import pytest

from sem_nerf_ros import Camera, Mapper
from sem_nerf_ros.console.anchors import AnchoredPose, create_anchors, encode_anchors
from sem_nerf_ros.console.dispatcher import (
    MAX_PENDING_REQUESTS,
    REFRESH_INTERVALS_S,
    RequestDispatcher,
)
from sem_nerf_ros.console.protocol import parse_header
from sem_nerf_ros.console.view_cache import LiveFrame
from sem_nerf_ros.mapping.persistence import MapStore, StoreSettings

CAMERA = Camera(64, 48, 80.0, 80.0, 31.5, 23.5)
VIEW = {"camera": asdict(CAMERA), "pose": np.eye(4).tolist()}
POINT_LABEL = {"op": "label", "id": "one", "name": "wall", "points": [[0, 0, 1]]}
PIXEL_LABEL = {"op": "label", "id": "two", "name": "wall", "pixels": [[9, 9]], **VIEW}


class DispatcherClient:
    """Sends requests as a page does, to a new dispatcher."""

    def __init__(self, map_store):
        self.replies = []
        self.dispatcher = RequestDispatcher(self.replies.append)
        self._map_store = map_store
        self.live_frame = LiveFrame(CAMERA, AnchoredPose(np.eye(4)), None)

    def submit_request(self, **request):
        self.dispatcher.submit(json.dumps({"ticket": "t", "client": "page", **request}))

    def serve_once(self):
        self.dispatcher.serve(self._map_store, self.live_frame)

    def send_request(self, **request):
        self.submit_request(**request)
        while not self.replies:
            self.serve_once()
        return parse_header(self.replies.pop(0))

    def send_edit(self, edit):
        return self.send_request(ask="edit", edit=edit)


@pytest.fixture
def map_store(tmp_path):
    map_store = MapStore(StoreSettings(str(tmp_path / "wall.map")), Mapper)
    map_store.mapper.add_frame(CAMERA, np.eye(4), 0.0, depth=np.ones(CAMERA.shape, np.float32))
    map_store.mapper.train(seconds=0)
    yield map_store
    map_store.close()


@pytest.fixture
def client(map_store):
    return DispatcherClient(map_store)


def create_answer(question, **fields):
    answer = {"op": "answer", "request": question["id"], "name": "door"}
    return {**answer, "points": [question["point"]], **fields}


def test_image_request_waits_for_a_change_and_is_compressed(client, map_store):
    client.submit_request(ask="live", have=client.send_request(ask="live")["version"])
    client.serve_once()
    assert not client.replies

    client.submit_request(ask="edit", edit=POINT_LABEL)
    while len(client.replies) < 2:
        client.serve_once()
    edit_reply, image_reply = client.replies
    header = parse_header(image_reply)
    part_sizes = dict(header["parts"])
    pixel_count = header["camera"]["width"] * header["camera"]["height"]
    classes_part = image_reply[-sum(part_sizes.values()) :][: part_sizes["classes"]]
    class_ids = np.frombuffer(zlib.decompress(classes_part), "<u2", pixel_count)
    assert parse_header(edit_reply)["label"] == "one"
    assert np.median(class_ids) == map_store.mapper.classes["wall"].id
    assert len(image_reply) < pixel_count / 2


def test_idle_page_causes_no_work_and_the_queue_is_bounded(client, map_store):
    client.send_request(ask="live")
    map_store.mapper.train(steps=1)
    assert not client.dispatcher.has_pending_requests
    for _ in range(2 * MAX_PENDING_REQUESTS):
        client.submit_request(ask="nonsense")
    while client.dispatcher.has_pending_requests:
        client.serve_once()
    assert len(client.replies) == MAX_PENDING_REQUESTS


def test_repeated_edits_apply_once_even_after_a_restart(client, map_store):
    question = client.send_request(ask="question")["question"]
    answer = create_answer(question, id="two")
    rename = {"op": "rename_class", "id": "3", "name": "wall", "to": "side"}
    removal = {"op": "remove_label", "id": "4", "label": "one"}
    for edit in (POINT_LABEL, answer, rename, removal):
        reply = client.send_edit(edit)
        assert "error" not in reply
        assert client.send_edit(edit) == reply

    restarted_client = DispatcherClient(map_store)
    for edit in (answer, removal):
        assert "error" not in restarted_client.send_edit(edit)
    assert "removed" in restarted_client.send_edit(POINT_LABEL)["error"]
    assert list(map_store.mapper.labels) == [question["id"]]
    assert map_store.mapper.edit_serial == 4


def test_conflicting_answer_is_rejected_and_a_late_one_becomes_a_plain_label(client):
    question = client.send_request(ask="question")["question"]

    def send_answer(**fields):
        return client.send_edit(create_answer(question, **fields))["label"]

    assert send_answer(id="first") == question["id"]
    assert send_answer(id="agrees") is None
    assert client.send_edit(create_answer(question, name="wall"))["cause"] == "conflict"
    assert send_answer(id="late", request="unknown") == "late"


def test_point_label_waits_for_the_rebuild_and_follows_its_keyframe(client, map_store):
    mapper = map_store.mapper
    rear_pose = np.eye(4)
    rear_pose[:3, 3] = (1.0, 0, -1)
    corrected_pose = np.eye(4)
    corrected_pose[:3, 3] = (1.5, 0, -1)
    mapper.add_frame(CAMERA, rear_pose, 30.0, depth=np.full(CAMERA.shape, 2, np.float32))
    mapper.train(seconds=0)
    anchors = encode_anchors(create_anchors(mapper.keyframes.values()))
    assert mapper.correct_poses([30.0], [corrected_pose]) == 1

    anchored_label = {**POINT_LABEL, "points": [[1, 0, 1]], "anchors": anchors}
    client.submit_request(ask="edit", edit=anchored_label)
    client.serve_once()
    assert not client.replies
    assert "rebuilt" in client.send_request(ask="cloud")["error"]
    mapper.train(seconds=0)
    client.serve_once()
    assert parse_header(client.replies.pop())["label"] == "one"
    assert mapper.labels["one"].point == pytest.approx([1.5, 0, 1])

    restarted_client = DispatcherClient(map_store)
    assert "'one'" in restarted_client.send_edit({**POINT_LABEL, "name": "door"})["error"]
    assert restarted_client.send_edit(anchored_label)["label"] == "one"

    answer = {**POINT_LABEL, "op": "answer", "id": "two", "request": "unknown", "anchors": anchors}
    assert client.send_edit(answer)["label"] == "two"
    assert mapper.labels["two"].point == pytest.approx([0, 0, 1])
    unmeasured_label = {**anchored_label, "id": "three", "points": [[0.6, 0, 3]]}
    assert "loop closure" in client.send_edit(unmeasured_label)["error"]
    evicted_anchor = [-1, *anchors[0][1:]]
    reply = client.send_edit({**POINT_LABEL, "id": "four", "anchors": [evicted_anchor]})
    assert "no longer in the map" in reply["error"]


def test_skip_and_removal_are_reverted_also_after_a_restart(client, map_store):
    mapper = map_store.mapper
    question_id = client.send_request(ask="question")["question"]["id"]
    client.send_edit({"op": "answer", "request": question_id})
    assert mapper.skipped == [question_id]
    client.send_edit({"op": "unskip", "request": question_id})
    client.send_edit(POINT_LABEL)
    client.send_edit({"op": "remove_label", "label": "one"})
    corrected_pose = np.eye(4)
    corrected_pose[0, 3] = 0.5
    mapper.correct_poses([0.0], [corrected_pose])
    client.send_edit({"op": "revise_label", "label": "one", "name": "door"})
    assert mapper.labels["one"].point == pytest.approx([0.5, 0, 1])

    restarted = Mapper.load(map_store.path)
    assert not restarted.skipped
    assert not restarted.removed_labels
    assert restarted.classes[restarted.labels["one"].class_id].name == "door"


def test_class_edits_follow_renames_and_apply_whole_or_not_at_all(client, map_store):
    mapper = map_store.mapper
    road_id, street_id, path_id = (mapper.add_class(name).id for name in ("road", "Straße", "path"))
    update = {"op": "update_class", "class_id": road_id, "color": [1, 2, 3], "leaf_name": "lane"}
    for invalid_fields in ({"leaf_name": "Strasse"}, {"parent_id": road_id}, {"color": [1]}):
        assert client.send_edit({**update, **invalid_fields})["error"]
    assert mapper.edit_serial == 3

    mapper.rename_class("road", "avenue")
    client.send_edit({**POINT_LABEL, "name": "road", "class_id": road_id})
    assert mapper.labels["one"].class_id == road_id
    client.send_edit(update)
    assert mapper.classes["lane"].color == (1, 2, 3)

    mapper.merge_classes("path", "lane")
    merge = {"op": "merge_classes", "name": "path", "into": "Straße"}
    assert (
        "since" in client.send_edit({**merge, "ids": [path_id], "into_ids": [street_id]})["error"]
    )


def test_pixel_label_does_not_land_behind_the_surface_that_was_seen(client):
    assert client.send_edit({**PIXEL_LABEL, "depth": 0.6})["cause"] == "no_surface"
    assert client.send_edit({**PIXEL_LABEL, "depth": 1.0})["label"] == "two"


def test_edit_from_before_a_reset_is_rejected(client, map_store):
    old_map_id = client.send_request(ask="state")["map"]
    map_store.reset()
    reply = client.send_edit({"op": "add_class", "name": "wall", "map": old_map_id})
    assert "another map" in reply["error"]
    assert client.send_request(ask="question")["question"] is None
    assert client.send_request(ask="cloud")["count"] == 0


def test_malformed_requests_are_ignored_or_rejected(client, map_store):
    for text in ("", "[]", "{}", "[" * 10_000):
        client.dispatcher.submit(text)
    assert not client.dispatcher.has_pending_requests
    assert client.send_request()["error"]
    assert client.send_request(ask="keyframe", keyframe=9)["error"]
    assert client.send_request(ask="thumbnail", keyframe=[])["error"]
    assert client.send_request(ask="live", pose=1)["error"]
    assert "feature_model" in client.send_request(ask="search", text="mug")["error"]
    reply = client.send_request(ask="download", path=str(map_store.path), offset=0)
    assert "not a file that this mapper has exported" in reply["error"]
    for fields in ({"size": 1 << 40}, {"offset": 5}, {"data": "?"}, {}):
        upload = {"size": 2, "offset": 0, "data": "e30=", **fields}
        assert client.send_request(ask="import_classes", **upload)["error"]


def test_malformed_edits_are_rejected_and_change_nothing(client, map_store):
    new_class = {"op": "add_class", "name": "wall", "color": [1, 2, 3]}
    valid_edits = [POINT_LABEL, PIXEL_LABEL, new_class]
    invalid_values = (None, [], {}, "\0/", [[float("nan")] * 3], [[10**400] * 3])
    invalid_edits = [None, [], {"op": "label"}]
    for edit in valid_edits:
        for key in edit.keys() - {"id"}:
            invalid_edits += [{**edit, key: value} for value in invalid_values]
    for key in ("anchors", "capture"):
        for value in (None, 1, [[1]], [["a"] * 14], [[float("inf")] * 14]):
            invalid_edits.append({**PIXEL_LABEL, key: value})

    for edit in invalid_edits:
        assert client.send_edit(edit).get("error"), edit
    assert map_store.mapper.edit_serial == 0
    for edit in valid_edits:
        assert "error" not in client.send_edit(edit)


def test_urgent_pass_serves_edits_and_their_views_but_no_refresh(client, map_store, monkeypatch):
    monkeypatch.setitem(REFRESH_INTERVALS_S, "live", 0.0)
    version = client.send_request(ask="live")["version"]
    map_store.mapper.train(steps=1)
    client.submit_request(ask="live", have=version)
    assert client.dispatcher.has_new_requests
    client.dispatcher.serve(map_store, client.live_frame, urgent_only=True)
    assert not client.replies and not client.dispatcher.has_new_requests

    client.submit_request(ask="edit", edit=POINT_LABEL)
    client.dispatcher.serve(map_store, client.live_frame, urgent_only=True)
    edit_reply, view_reply = map(parse_header, client.replies)
    assert edit_reply["label"] == view_reply["marks"][0]["id"] == POINT_LABEL["id"]
