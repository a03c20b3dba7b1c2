"""The mapping node, whose next training step gives NaN on SIGUSR1, or a MemoryError on SIGUSR2."""

import signal

import numpy as np

from sem_nerf_ros.backbones.grid.grid_backbone import GridBackbone
from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.ros.mapping_node import main

pending_signals = []
original_train_step = GridBackbone.train_step


def train_step_with_fault(backbone):
    signal_number = pending_signals.pop() if pending_signals else None
    if signal_number == signal.SIGUSR1:
        backbone.grid.get_block_view("color")[1::50] = np.nan
    if signal_number == signal.SIGUSR2:
        np.empty(1 << 50)
    original_train_step(backbone)


def record_signal(signal_number, _):
    pending_signals.append(signal_number)


Device.has_fixed_point_voxels = False  # only float32 voxels can hold NaN
GridBackbone.train_step = train_step_with_fault
signal.signal(signal.SIGUSR1, record_signal)
signal.signal(signal.SIGUSR2, record_signal)
main()
