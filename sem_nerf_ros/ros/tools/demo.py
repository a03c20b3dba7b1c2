"""Plays the synthetic room into the real nodes, then teaches, searches and plans by script."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import Image
from std_msgs.msg import String
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.datasets.recording import write_bag
from sem_nerf_ros.datasets.room import Room, create_room_camera, create_room_dataset
from sem_nerf_ros.ros.common.messages import get_coordinates
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.demo_pictures import draw_plan, mark_points, write_png
from sem_nerf_ros.ros.tools.process import (
    Process,
    build_node_command,
    enter_private_graph,
    find_executable,
    wait_until,
)
from sem_nerf_ros.sensors.images import get_pixels
from sem_nerf_ros.sensors.messages import to_pose_matrix

FRAME_COUNT = 36
IMAGE_WIDTH_PX = 480
CAMERA = create_room_camera(IMAGE_WIDTH_PX)
ANSWER_COUNT = 12
MIN_STEP_COUNT = 600  # of training, before the first picture
STARTUP_TIMEOUT_S = 1200.0  # the first start compiles the kernels
MAX_FRAME_WAIT_S = 30.0  # so that a busy machine drops no frame
NAMED_CLASSES = ("wall", "floor", "sofa", "plant")  # taught without a click
SEARCH_TEXT = "something to read"
GOAL_TEXT = "the shelf"
# These views are not on the camera's trajectory.
SOFA_POSE = look_at((-0.05, -0.78, 1.45), (-0.5, 1.8, 0.8))
TABLE_POSE = look_at((-0.75, -0.05, 1.5), (1.85, -0.2, 0.65))
SHELF_POSE = look_at((0.35, 0.6, 1.45), (-0.9, -1.9, 0.75))
TEST_POSES = [SOFA_POSE, TABLE_POSE, SHELF_POSE]
CLASS_COLORS = {
    "wall": "a9c7ee",
    "floor": "4fb286",
    "ceiling": "d9d2f2",
    "sofa": "5b4be0",
    "cushion": "ff5fa2",
    "table": "ff9f1c",
    "chair": "e63946",
    "shelf": "00a6d6",
    "book": "ffe14d",
    "plant": "9be22d",
    "picture": "ff7043",
    "switch": "ffea00",
    "mat": "f500b8",
    "lamp": "ffb703",
    "door": "ff9e6d",
    "bin": "b5179e",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument(
        "--headless", action="store_true", help="exit when the images and the cloud are written"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("demo_output"),
        help="each run creates a subdirectory in this directory",
    )
    arguments = parser.parse_args()
    output_directory = arguments.output.resolve() / time.strftime("%Y-%m-%d_%H%M%S")
    enter_private_graph()
    try:
        with suppress(KeyboardInterrupt):
            run_demo(output_directory, arguments.headless)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")


def run_demo(output_directory: Path, headless: bool) -> None:
    output_directory.mkdir(parents=True)
    bag_path = output_directory / "room_bag"
    dataset = create_room_dataset(FRAME_COUNT, IMAGE_WIDTH_PX)
    readers = {stream: cache(dataset.readers[stream]) for stream in ("depth", "color")}
    dataset = replace(dataset, readers=readers)  # the bag and the node get the same frames
    write_bag(dataset, bag_path, labels="none", progress=True)
    mapper_command = build_node_command(
        "mapping_node",
        serve_console=True,
        map_path=output_directory / "room.map",
        export_path=output_directory / "room.ply",
        max_wait=MAX_FRAME_WAIT_S,
        view_width=IMAGE_WIDTH_PX,
        search_count=3,
    )
    with ExitStack() as stack:
        mapper = stack.enter_context(Process(mapper_command, echo=True))
        console = stack.enter_context(Process(build_node_command("console_node", port=0)))
        console_url = console.wait_for_output(r"http://\S+")[0]
        print(f"The console is at {console_url}", flush=True)
        mapper.wait_for_output("Ready", STARTUP_TIMEOUT_S)
        client = stack.enter_context(Client())

        print("Playing a lap of the room, with no labels.", flush=True)
        client.publish_dataset_losslessly(dataset)
        run_script(client, output_directory)
        if not headless:
            player_command = [find_executable("sem-nerf"), "play", bag_path, "--loop"]
            stack.enter_context(Process([*player_command, "--rate", "0.5"]))
            print(f"\nYour turn: answer the mapper's questions at {console_url}", end=" ")
            print("(Ctrl-C ends the demo).", flush=True)
            mapper.wait()


def run_script(client: Client, output_directory: Path) -> None:
    """Run each step, and write its picture as one panel of demo.png."""
    room = Room()
    clicks = dict(room.choose_clicks())
    report = wait_for_map(client)
    has_features = report["feature state"] == "ready"
    panels = [draw_panel(client, "color", SOFA_POSE, "The learned field, from a new viewpoint")]
    if has_features:
        panels.append(teach_names(client))
        panels.append(click_chair(client, clicks.pop("chair")))
        panels.append(search_room(client))
        clicks = {name: point for name, point in clicks.items() if name not in NAMED_CLASSES}
    else:
        print(f"Skipping names and search: {report['features']}", flush=True)

    print(f"Clicking once on each of {len(clicks)} classes: {', '.join(clicks)}.", flush=True)
    for class_name, point in clicks.items():
        click_class(client, class_name, point)
    wait_for_map(client)
    question_image = client.wait_for_message(Image, "~/label_requests/image")
    write_png(output_directory / "question.png", get_pixels(question_image))
    print(f"Answering {ANSWER_COUNT} of the mapper's questions.", flush=True)
    answer_questions(client, room)
    click_count = int(wait_for_map(client)["labels"]) - ANSWER_COUNT
    result = f"{compute_accuracy(client, room):.0%} of pixels right"
    caption = f"{click_count} clicks and {ANSWER_COUNT} answers: {result}"
    panels.append(draw_panel(client, "overlay", SHELF_POSE, caption))
    panels.append(plan_goal(client))

    rows = [np.hstack(panels[index : index + 3]) for index in range(0, len(panels), 3)]
    write_png(output_directory / "demo.png", np.vstack(rows))
    uncertainty = draw_panel(
        client, "uncertainty", SOFA_POSE, "Dark blue is certain, yellow is not"
    )
    write_png(output_directory / "uncertainty.png", uncertainty)
    client.call_trigger("export")
    print(f"{result}. The pictures, cloud and map are in {output_directory}", flush=True)


def wait_for_map(client: Client) -> dict[str, str]:
    """Return the diagnostics once the map is trained and encoded, however long that takes."""
    client.receive_diagnostics()  # this report may precede the last edit
    printed_state = "ready"
    while True:
        report = client.receive_diagnostics()
        feature_state = report["feature state"]
        is_trained = int(report["steps"]) >= MIN_STEP_COUNT or report["state"] == "converged"
        if is_trained and feature_state not in ("loading", "encoding"):
            return report
        if feature_state != printed_state:
            printed_state = feature_state
            print(f"Training. Encoders: {report['features']}", flush=True)


def publish_class_edit(client: Client, operation: str, class_name: str) -> None:
    edit = {"op": operation, "name": class_name, "color": get_class_color(class_name)}
    client.publish("classes/edit", String(data=json.dumps(edit)))


def get_class_color(class_name: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(CLASS_COLORS[class_name]))


def click_class(client: Client, class_name: str, point: np.ndarray) -> None:
    client.add_label(point, class_name)
    publish_class_edit(client, "recolor_class", class_name)


def teach_names(client: Client) -> np.ndarray:
    caption = f"No click, only names: {', '.join(NAMED_CLASSES)}"
    print(f"{caption}.", flush=True)
    for class_name in NAMED_CLASSES:
        publish_class_edit(client, "add_class", class_name)
    wait_until(lambda: len(client.get_class_names()) == len(NAMED_CLASSES), "the classes")
    wait_for_map(client)
    return draw_panel(client, "overlay", SOFA_POSE, caption)


def click_chair(client: Client, point: np.ndarray) -> np.ndarray:
    print("Clicking on one chair.", flush=True)
    click_class(client, "chair", point)
    wait_for_map(client)
    return draw_panel(client, "overlay", TABLE_POSE, "After one click on one chair", [point])


def search_room(client: Client) -> np.ndarray:
    print(f"Searching for {SEARCH_TEXT!r}.", flush=True)
    points = [
        get_coordinates(item.bbox.center.position) for item in client.search_text(SEARCH_TEXT)
    ]
    return draw_panel(client, "color", SHELF_POSE, f'Search: "{SEARCH_TEXT}"', points)


def plan_goal(client: Client) -> np.ndarray:
    print(f"Keeping out of the mat, and asking for a goal at {GOAL_TEXT}.", flush=True)
    client.set_parameters(keepout_classes=["mat"])
    plan = draw_plan(
        CAMERA.shape,
        client.wait_for_message(OccupancyGrid, "~/occupancy"),
        client.wait_for_message(OccupancyGrid, "~/keepout"),
        client.wait_for_message(Detection3DArray, "~/objects").detections,
        to_pose_matrix(client.find_goal(GOAL_TEXT).results[0].pose.pose),
        {class_name: get_class_color(class_name) for class_name in CLASS_COLORS},
    )
    return visualization.add_caption(plan, f'Obstacles, objects, keep-out, and "go to {GOAL_TEXT}"')


def answer_questions(client: Client, room: Room) -> None:
    answered_ids: set[str] = set()

    def is_current(questions: Detection3DArray) -> bool:
        question_ids = [question.id for question in questions.detections]
        return bool(question_ids) and answered_ids.isdisjoint(question_ids)

    for _ in range(ANSWER_COUNT):
        question = client.wait_for_message(
            Detection3DArray, "~/label_requests", is_current
        ).detections[0]
        class_name = room.find_class_name(get_coordinates(question.bbox.center.position))
        answered_ids.add(client.answer_question(question.id, class_name))


def render_image(client: Client, image_name: str, pose: np.ndarray) -> np.ndarray:
    return get_pixels(client.render_view(pose, [image_name])[image_name])


def draw_panel(
    client: Client,
    image_name: str,
    pose: np.ndarray,
    caption: str,
    marked_points: Sequence[np.ndarray] = (),
) -> np.ndarray:
    image = mark_points(render_image(client, image_name, pose), CAMERA, pose, marked_points)
    return visualization.add_caption(image, caption)


def compute_accuracy(client: Client, room: Room) -> float:
    """Return the fraction of the test views' pixels that have the true class."""
    predicted_ids = np.array([render_image(client, "labels", pose) for pose in TEST_POSES])
    room_ids = np.array([room.render(CAMERA, pose).labels for pose in TEST_POSES])
    map_ids = {class_name: class_id for class_id, class_name in client.get_class_names().items()}
    # Id 0 is unlabelled in both. A class that the map lacks gets -1, which matches no pixel.
    map_id_by_room_id = np.array([0, *(map_ids.get(name, -1) for name in room.names.values())])
    return float(np.mean(map_id_by_room_id[room_ids] == predicted_ids))


if __name__ == "__main__":
    main()
