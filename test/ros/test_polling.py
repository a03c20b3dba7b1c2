"""The order in which a poll delivers the messages of several topics."""

import time

import pytest
from std_msgs.msg import String

from sem_nerf_ros.ros.common import polling
from sem_nerf_ros.ros.common.lifecycle import open_temporary_node
from sem_nerf_ros.ros.common.qos import LOSSLESS
from sem_nerf_ros.ros.tools.process import wait_until


@pytest.mark.parametrize("timestamp_key", ["received_timestamp", "source_timestamp"])
def test_topics_are_merged_in_publication_order(timestamp_key):
    topics = list("baabab")
    received = []
    with open_temporary_node("poller", "/polling") as node:
        poller = polling.Poller(node)
        poller._timestamp_key = timestamp_key  # the second is used under Cyclone DDS
        publishers = {topic: node.create_publisher(String, topic, LOSSLESS) for topic in "ab"}
        for topic, publisher in publishers.items():
            poller.subscribe(String, topic, lambda message: received.append(message.data), LOSSLESS)
            wait_until(publisher.get_subscription_count, f"a subscriber to {topic}")
        for topic in topics:
            publishers[topic].publish(String(data=topic))
            time.sleep(0.002)
        wait_until(lambda: poller.poll() or len(received) == len(topics), "the messages")
    assert received == topics
