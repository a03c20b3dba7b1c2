"""Fills Numba's cache for the tests, so that two workers do not compile the same kernel."""

from tensor_device import TensorDevice

from sem_nerf_ros import Mapper

if __name__ == "__main__":
    Mapper.warm_up()
    Mapper.warm_up(TensorDevice())  # with a GPU's float32 voxels
