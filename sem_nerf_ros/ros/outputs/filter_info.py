"""The latched messages that tell Nav2's costmap filters where a mask is, and how to read it."""

from __future__ import annotations

from importlib.util import find_spec

from rclpy.node import Node

from sem_nerf_ros.navigation.zone_masks import SPEED_STEP_M_S
from sem_nerf_ros.ros.common.qos import LATCHED

HAS_NAV2_MESSAGES = find_spec("nav2_msgs") is not None  # an optional dependency
KEEPOUT_FILTER_TYPE = 0
ABSOLUTE_SPEED_FILTER_TYPE = 2  # limits in m/s


def publish_filter_info(node: Node) -> None:
    """Publish `<mask topic>/filter_info` for both masks, if nav2_msgs is installed."""
    if not HAS_NAV2_MESSAGES:
        return
    from nav2_msgs.msg import CostmapFilterInfo

    for mask_topic, filter_type, multiplier in (
        ("~/keepout", KEEPOUT_FILTER_TYPE, 1.0),
        ("~/speed_mask", ABSOLUTE_SPEED_FILTER_TYPE, SPEED_STEP_M_S),
    ):
        info = CostmapFilterInfo(
            type=filter_type,
            filter_mask_topic=node.resolve_topic_name(mask_topic),
            base=0.0,
            multiplier=multiplier,
        )
        node.create_publisher(CostmapFilterInfo, f"{mask_topic}/filter_info", LATCHED).publish(info)
