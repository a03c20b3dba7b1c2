import pytest
from simulated_robot import Robot

from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.discovery import discover_settings


@pytest.mark.parametrize(
    ("color", "depth", "other_topics"),
    [
        (
            "/camera/camera/color/image_raw",
            "/camera/camera/aligned_depth_to_color/image_raw",
            "/camera/camera/depth/image_rect_raw /camera/camera/infra1/image_rect_raw",
        ),
        (
            "/zed/zed_node/rgb/image_rect_color",
            "/zed/zed_node/depth/depth_registered",
            "/zed/zed_node/confidence/confidence_map /zed/zed_node/right/image_rect_color",
        ),
        (
            "/spot/camera/frontleft/image",
            "/spot/depth/frontleft/image",
            "/spot/camera/hand_color/image",
        ),
        (
            "/rgb/image_raw",
            "/depth_to_rgb/image_raw",
            "/depth/image_raw /ir/image_raw /rgb_to_depth/image_raw",
        ),
        (
            "/depth_camera/image_raw",
            "/depth_camera/depth/image_raw",
            "/semantic_mapper/semantic/labels /semantic_mapper/semantic/depth",
        ),
    ],
)
def test_image_topics_are_selected_for_common_drivers(color, depth, other_topics):
    topics = dict.fromkeys([color, depth, *other_topics.split()], messages.IMAGE)
    topics |= {
        f"{topic}/{transport}": messages.COMPRESSED_IMAGE
        for topic in topics
        for transport in ("compressed", "compressedDepth")
    }
    assert discover_settings(topics, [], {}) == {"color_topic": color, "depth_topic": depth}
    assert discover_settings(topics, [], {"depth_topic": "/mine"}).keys() == {"color_topic"}


def test_hints_offer_namespaced_tf_and_never_colour_as_depth():
    graph = dict.fromkeys(["/oak/rgb/image_raw", "/oak/left/image_raw"], messages.IMAGE)
    graph |= dict.fromkeys(["/robot/tf", "/robot/tf_static"], messages.TF)
    depth_hint, color_hint, *_, tf_hint = Robot().pipeline.create_report(graph).missing_topics
    assert "/oak" not in depth_hint
    assert "/oak/rgb/image_raw" in color_hint
    assert tf_hint.endswith("tf_topic could be /robot/tf")
