"""The mapping node, whose rebuilds make no progress after SIGUSR1."""

import signal
from unittest.mock import patch

from sem_nerf_ros.mapping.scheduler import MaintenanceScheduler
from sem_nerf_ros.ros.mapping_node import main
from sem_nerf_ros.ros.outputs import keepout_topic


def stall_rebuilds(*_):
    patch.object(MaintenanceScheduler, "advance_rebuild", lambda scheduler: None).start()


patch.object(keepout_topic, "FREE_CELL_TIMEOUT_S", 0.5).start()
signal.signal(signal.SIGUSR1, stall_rebuilds)
main()
