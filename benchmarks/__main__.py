"""Run every benchmark, or those that are named, in turn. Exits 1 if any of them fails.

    scripts/run python -m benchmarks --data DATA [NAME ...]

DATA holds office0, apartment and kitchen_kinect. Each script also runs by itself, with its own
options.
"""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.common import DATA_VARIABLE, create_parser, select_names

# The scenes of the scripts that take them as arguments. The others read SEM_NERF_DATA.
SCENE_ARGUMENTS = {
    "baseline": ["office0"],
    "conflicts": ["kitchen_kinect", "office0", "apartment"],
    "console": ["kitchen_kinect"],
    "gpu": ["office0"],
    "input": ["office0", "kitchen_kinect"],
    "speed": ["office0", "kitchen_kinect"],
    "storage": ["office0", "apartment"],
}
LONG_BENCHMARKS = ("days", "kills", "soak")  # a quarter of an hour or more each
GPU_BENCHMARKS = ("gpu",)


def find_scripts():
    paths = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return {path.stem: path for path in paths if "__main__" in path.read_text()}


def main():
    scripts = find_scripts()
    parser = create_parser(__doc__, data="required")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(scripts))
    parser.add_argument("--long", action="store_true", help=f"add {', '.join(LONG_BENCHMARKS)}")
    options = parser.parse_args()
    names = select_names(parser, options.names, scripts)
    if not options.names:
        excluded = GPU_BENCHMARKS if options.long else GPU_BENCHMARKS + LONG_BENCHMARKS
        names = [name for name in names if name not in excluded]
    if not options.data.is_dir():
        parser.error(f"--data is {options.data}, which is not a directory")
    os.environ[DATA_VARIABLE] = str(options.data.resolve())

    cores = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores"
    memory_gb = psutil.virtual_memory().total >> 30
    print(f"# Benchmarks on {cores}, {memory_gb} GB, Python {platform.python_version()}")
    failed_names = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        start = time.monotonic()
        scenes = [options.data / scene for scene in SCENE_ARGUMENTS.get(name, ())]
        if subprocess.call([sys.executable, scripts[name], *scenes]):
            failed_names.append(name)
        print(f"({time.monotonic() - start:.0f} s)", flush=True)
    sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
