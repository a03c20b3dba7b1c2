"""Fast DDS's settings for this process. They must be chosen before its first node."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path

# By major version of Fast DDS. Version 3 renamed the variable and the tag heartbeatPeriod, and
# either version discards a whole profile for one unknown tag.
PROFILE_VARIABLES = {2: "FASTRTPS_DEFAULT_PROFILES_FILE", 3: "FASTDDS_DEFAULT_PROFILES_FILE"}
PROFILE_STEMS = {2: "fast_dds", 3: "fast_dds_3"}
# A user who sets one of these has chosen transports. On Humble, ours would also reach past
# ROS_LOCALHOST_ONLY.
TRANSPORT_VARIABLES = (
    *PROFILE_VARIABLES.values(),
    "FASTDDS_BUILTIN_TRANSPORTS",
    "ROS_LOCALHOST_ONLY",
)
MIN_UDP_BUFFER_BYTES = 2 << 20  # below the size of a frame, UDP loses as much as shared memory


def tune_fast_dds() -> None:
    """Select this package's profile, unless the user has one or uses another middleware."""
    if any(os.environ.get(name, "0") != "0" for name in TRANSPORT_VARIABLES):
        return
    major_version = detect_fast_dds_version()
    if major_version in PROFILE_VARIABLES:
        profile_path = get_profile_path(major_version, use_udp=is_udp_buffer_granted())
        os.environ[PROFILE_VARIABLES[major_version]] = str(profile_path)


def detect_fast_dds_version() -> int:
    """Return the major version of the Fast DDS library that rclpy loads, or 0 if it loads none."""
    from rclpy.utilities import get_rmw_implementation_identifier  # process.py needs no ROS

    # This call loads the middleware's libraries, but creates no participant.
    if not get_rmw_implementation_identifier().startswith("rmw_fastrtps"):
        return 0
    # The library is libfastrtps in version 2 and libfastdds from version 3.
    return 3 if re.search(rb"/libfastdds[.-]", Path("/proc/self/maps").read_bytes()) else 2


def get_profile_path(major_version: int, use_udp: bool) -> Path:
    suffix = "_udp.xml" if use_udp else ".xml"
    return Path(__file__).with_name(PROFILE_STEMS[major_version] + suffix)


def is_udp_buffer_granted() -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIN_UDP_BUFFER_BYTES)
        reported_bytes = probe.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
    return reported_bytes >= 2 * MIN_UDP_BUFFER_BYTES  # Linux reports double
