"""Subscriptions that adapt to their publishers' QoS, since a mismatch silently delivers nothing."""

from __future__ import annotations

import importlib
from dataclasses import dataclass

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.common.polling import MessageCallback, Poller
from sem_nerf_ros.ros.common.qos import create_profile
from sem_nerf_ros.sensors.messages import get_compatible_types

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
IMAGE_QUEUE_DEPTH = 16
DEFAULT_QUEUE_DEPTH = 256


def is_image_type(type_name: str) -> bool:
    return type_name in (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)


def import_message_type(type_name: str) -> type:
    """Return the class for a name such as `sensor_msgs/msg/Image`."""
    package, module, class_name = type_name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.{module}"), class_name)
    except (ModuleNotFoundError, AttributeError):
        raise InputError(
            f"the type {type_name} is not installed; install and source a {package} that has it"
        ) from None


def get_published_topics(node: Node) -> dict[str, str]:
    """Return the type name of each topic that another node publishes."""
    own_name = (node.get_name(), node.get_namespace())
    return {
        topic: publisher.topic_type
        for topic, _ in node.get_topic_names_and_types()
        for publisher in node.get_publishers_info_by_topic(topic)
        if (publisher.node_name, publisher.node_namespace) != own_name
    }


@dataclass(frozen=True)
class _SubscriptionSpec:
    topic: str
    type_name: str
    is_reliable: bool = True
    is_latched: bool = False


class AdaptiveSubscription:
    """One input. An image that is only published compressed is read from `compressed_subtopic`."""

    def __init__(
        self,
        node: Node,
        poller: Poller,
        topic: str,
        type_name: str,
        callback: MessageCallback,
        compressed_subtopic: str = "",
    ) -> None:
        self._node = node
        self._poller = poller
        self._callback = callback
        self._candidates = [(topic, type_name)]  # in order of preference
        self._candidates += [
            (topic, name) for name in get_compatible_types(type_name) - {type_name}
        ]
        if type_name == IMAGE_TYPE and compressed_subtopic:
            subtopic = f"{node.resolve_topic_name(topic)}/{compressed_subtopic}"
            self._candidates.append((subtopic, COMPRESSED_IMAGE_TYPE))
        self._subscriptions: dict[_SubscriptionSpec, Subscription] = {}
        self._set_subscriptions({_SubscriptionSpec(topic, type_name)})

    def match_publishers(self) -> bool:
        """Subscribe to the first candidate topic that has publishers. Return whether one has."""
        for topic, type_name in self._candidates:
            resolved_topic = self._node.resolve_topic_name(topic)
            publishers = self._node.get_publishers_info_by_topic(resolved_topic)
            profiles = [info.qos_profile for info in publishers if info.topic_type == type_name]
            if profiles:
                self._set_subscriptions(_select_specs(topic, type_name, profiles))
                return True
        return False

    def _set_subscriptions(self, specs: set[_SubscriptionSpec]) -> None:
        obsolete = [self._subscriptions.pop(spec) for spec in self._subscriptions.keys() - specs]
        if obsolete:
            self._poller.poll()  # deliver what they have already received
        for subscription in obsolete:
            self._node.destroy_subscription(subscription)
        for spec in specs - self._subscriptions.keys():
            depth = IMAGE_QUEUE_DEPTH if is_image_type(spec.type_name) else DEFAULT_QUEUE_DEPTH
            qos = create_profile(depth, spec.is_reliable, spec.is_latched)
            message_type = import_message_type(spec.type_name)
            subscription = self._poller.subscribe(message_type, spec.topic, self._callback, qos)
            self._subscriptions[spec] = subscription


def _select_specs(topic: str, type_name: str, profiles: list[QoSProfile]) -> set[_SubscriptionSpec]:
    """Return the subscriptions that together receive from publishers with all of `profiles`."""
    is_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles)
    if is_image_type(type_name):  # a latched image is stale, so it is not requested
        return {_SubscriptionSpec(topic, type_name, is_reliable)}
    # A latched subscription matches no volatile publisher, and a volatile one misses latched
    # messages, so mixed publishers need both. A duplicate transform or calibration is harmless.
    latching = {profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles}
    return {_SubscriptionSpec(topic, type_name, is_reliable, is_latched) for is_latched in latching}
