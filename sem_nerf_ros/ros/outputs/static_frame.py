"""A TF frame that the node defines on /tf_static."""

from __future__ import annotations

import numpy as np
from rclpy.node import Node
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.qos import LATCHED
from sem_nerf_ros.ros.runtime.lazy_publishing import VersionedPublisher


class StaticFrame:
    """The frame `<node name>_<suffix>`. Its publisher is created on first use."""

    def __init__(self, node: Node, suffix: str) -> None:
        self._node = node
        self._publisher: VersionedPublisher | None = None
        self.frame_id = f"{node.get_fully_qualified_name().strip('/')}_{suffix}"

    @property
    def is_published(self) -> bool:
        return self._publisher is not None

    def publish_transform(self, parent_header: Header, T_parent_frame: np.ndarray) -> None:
        if self._publisher is None:
            self._publisher = VersionedPublisher(self._node, TFMessage, "/tf_static", LATCHED)
        transform = messages.create_transform(parent_header, self.frame_id, T_parent_frame)
        self._publisher.publish(TFMessage(transforms=[transform]))
