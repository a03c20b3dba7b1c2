"""Time a click in Chromium until it is stored and until it is drawn, while frames stream in.

    scripts/run python benchmarks/console.py [SCENE] [--rate 30]

The camera, the mapper, the console and the browser all share this machine.
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from common import create_parser, print_table
from playwright.sync_api import sync_playwright

from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.recording import write_bag
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.ros.tools.process import (
    Process,
    build_node_command,
    enter_private_graph,
    find_executable,
)

VIEW_NAMES = ("Live", "Keyframes", "3D map")
# Each click has a class of its own. The timer stops at the first drawn frame with that class.
START_TIMER = """async (className) => {
  const { store } = await import("./store.js");
  const { findClassByName } = await import("./class_tree.js");
  const classId = findClassByName(className).id;
  const TIMEOUT_MS = 5000;
  window.timing = new Promise((resolve) => addEventListener("pointerup", (click) => {
    let storedMs;
    let wasQueued = false;
    const poll = () => {
      const elapsedMs = performance.now() - click.timeStamp;
      const entry = store.editEntries.find(({ edit }) => edit.class_id === classId);
      wasQueued ||= Boolean(entry);
      if (!entry) storedMs ??= elapsedMs;
      if (!wasQueued || (entry && entry.status !== "unsent")) resolve(null);
      else if (storedMs && store.frame?.classIds.includes(classId)) resolve([storedMs, elapsedMs]);
      else if (elapsedMs > TIMEOUT_MS) resolve([storedMs ?? elapsedMs, elapsedMs]);
      else setTimeout(poll, 8);
    };
    poll();
  }, { once: true }));
}"""


def time_click(page, class_name, rng):
    """Return the milliseconds until stored and until shown, or None if the click hit nothing."""
    page.get_by_label("New class", exact=True).fill(class_name)
    page.keyboard.press("Enter")
    page.locator(f'#classes [value="{class_name}"]').wait_for()
    time.sleep(rng.uniform(0.5, 0.8))  # a quicker click could be half of a double click
    page.evaluate(START_TIMER, class_name)
    viewport = page.locator("#viewport-canvas").bounding_box()
    x = viewport["x"] + viewport["width"] * rng.uniform(0.4, 0.6)
    y = viewport["y"] + viewport["height"] * rng.uniform(0.4, 0.6)
    page.mouse.click(x, y)
    return page.evaluate("timing")


def measure_views(address, click_count):
    """Yield a table row for each of `VIEW_NAMES`."""
    rng = np.random.default_rng(0)
    with sync_playwright() as playwright:
        chromium_path = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium_path, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(address)
        for view_name in VIEW_NAMES:
            page.locator("#views").get_by_text(view_name).click()
            page.locator("#placeholder").wait_for(state="hidden")
            timings = [time_click(page, f"{view_name} {i}", rng) for i in range(click_count)]
            stored_ms, shown_ms = np.array(list(filter(None, timings))).T
            yield {
                "View": view_name,
                "Clicks": len(shown_ms),
                "Stored, median ms": f"{np.median(stored_ms):.0f}",
                "Shown, median ms": f"{np.median(shown_ms):.0f}",
                "Shown, 90% ms": f"{np.percentile(shown_ms, 90):.0f}",
            }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("scene", type=Path, nargs="?", help="default: the synthetic room")
    parser.add_argument("--rate", type=float, default=30.0, help="frames a second")
    parser.add_argument("--clicks", type=int, default=15, help="in each view")
    options = parser.parse_args()
    enter_private_graph()
    dataset = open_directory(options.scene) if options.scene else create_room_dataset(150, 320)
    with tempfile.TemporaryDirectory() as directory:
        bag_path = Path(directory, "bag")
        write_bag(dataset, bag_path, labels="none", rate=options.rate)
        with (
            Process(build_node_command("mapping_node", serve_console=True)) as mapper,
            Process(build_node_command("console_node", port=0)) as console,
        ):
            mapper.wait_for_output("Ready")
            address = console.wait_for_output(r"http://\S+")[0]
            with Process([find_executable("sem-nerf"), "play", bag_path, "--loop"]):
                print_table(list(measure_views(address, options.clicks)))


if __name__ == "__main__":
    main()
