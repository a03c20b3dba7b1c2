"""The floor plan's replies, from a real mapper."""

import numpy as np
import pytest

from sem_nerf_ros.console.floor_plan import FloorPlanCache
from sem_nerf_ros.console.protocol import Request
from sem_nerf_ros.ros.tools.process import wait_until


def request_plan(cache, mapper, goal_text):
    """Return the header of the first reply that has the goal."""

    def find_header():
        if not cache.prepare_plan(mapper):
            return None
        header = cache.create_reply(Request("t", "plan", {"goal": goal_text}, 0.0), None).header
        return header if header["goal"] else None

    return wait_until(find_header, "the goal")


def test_goal_faces_its_object_and_an_unknown_name_is_an_error(taught):
    taught.name_classes({1: "wall", 2: "floor", 3: "crate"})
    cache = FloorPlanCache()
    header = request_plan(cache, taught, "the crate")
    (crate,) = taught.find_objects("crate")
    assert header["goal"]["name"] == f"crate {crate.id}"
    (outline,) = [item["outline"] for item in header["objects"] if item["classId"] == 3]
    position, axis_point = np.array(header["goal"]["pose"])
    offset = np.mean(outline, axis=0) - position
    direction = (axis_point - position) * header["resolution"]
    assert direction == pytest.approx(offset / np.linalg.norm(offset), abs=0.01)
    assert "no object is named 'piano'" in request_plan(cache, taught, "piano")["goal"]["error"]
