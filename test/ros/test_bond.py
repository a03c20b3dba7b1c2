"""The bond that Nav2's lifecycle manager forms with each node that it activates."""

import pytest
from lifecycle_msgs.msg import Transition
from node_harness import change_state

from sem_nerf_ros.ros.tools.process import wait_until

bondpy = pytest.importorskip("bondpy.bondpy", reason="there is no bondpy, so bonds are NOT tested")


def test_bond_forms_on_each_activation_and_breaks_on_deactivation(start_node):
    process, client = start_node(managed=True)
    assert change_state(client, Transition.TRANSITION_CONFIGURE)
    for _ in range(2):
        assert change_state(client, Transition.TRANSITION_ACTIVATE)
        bond = bondpy.Bond(client.node, "bond", "semantic_mapper")
        bond.heartbeat_period = 0.1
        bond.start()
        assert bond.wait_until_formed()
        for _ in range(5):  # a report a second, so longer than the heartbeat timeout
            client.receive_statuses()
        assert not bond.is_broken()
        assert change_state(client, Transition.TRANSITION_DEACTIVATE)
        wait_until(bond.is_broken, "the bond to break")
        bond.shutdown()
        client.node.destroy_subscription(bond.sub)
        client.node.destroy_publisher(bond.pub)
    assert process.stop() == 0
    assert "Traceback" not in process.log
