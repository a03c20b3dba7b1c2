"""Quality-of-service profiles."""

from __future__ import annotations

from rclpy.qos import DurabilityPolicy, HistoryPolicy, QoSProfile, ReliabilityPolicy


def create_profile(depth: int, reliable: bool = True, latched: bool = False) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


LOSSLESS = QoSProfile(history=HistoryPolicy.KEEP_ALL)  # blocks the publisher instead of dropping
LATEST_ONLY = create_profile(depth=1)
LATCHED = create_profile(depth=1, latched=True)
