"""Pose graph optimisation by sparse Gauss-Newton."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.sparse import bsr_matrix, identity
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from sem_nerf_ros.slam.alignment import compute_adjoint

MAX_ITERATION_COUNT = 10
MIN_UPDATE = 1e-4  # metres or radians
DAMPING = 1e-6


class Edge(NamedTuple):
    source_id: int
    target_id: int
    T_target_source: np.ndarray  # (4, 4), as measured
    information: np.ndarray  # (6, 6), of a twist on the left of `T_target_source`


def optimize_poses(
    poses: dict[int, np.ndarray], edges: list[Edge], free_ids: Collection[int]
) -> dict[int, np.ndarray]:
    """Return the (4, 4) poses of `free_ids` that fit `edges` best. The other poses are fixed."""
    indices = {key: index for index, key in enumerate(poses)}
    nodes = np.stack(list(poses.values()))
    is_free = np.isin(list(poses), list(free_ids))
    endpoints = np.array([(indices[edge.source_id], indices[edge.target_id]) for edge in edges])
    inverse_measurements = np.linalg.inv([edge.T_target_source for edge in edges])
    whitening = np.linalg.cholesky([edge.information for edge in edges]).transpose(0, 2, 1)
    block_rows = 2 * np.arange(len(edges) + 1)
    shape = 6 * len(edges), 6 * len(nodes)

    for _ in range(MAX_ITERATION_COUNT):
        T_target_source = np.linalg.inv(nodes[endpoints[:, 1]]) @ nodes[endpoints[:, 0]]
        errors = T_target_source @ inverse_measurements
        twists = np.c_[errors[:, :3, 3], Rotation.from_matrix(errors[:, :3, :3]).as_rotvec()]
        residuals = (whitening @ twists[..., None]).ravel()
        blocks = np.stack([whitening @ compute_adjoint(T_target_source), -whitening], axis=1)
        blocks *= is_free[endpoints][..., None, None]
        jacobian = bsr_matrix((blocks.reshape(-1, 6, 6), endpoints.ravel(), block_rows), shape)
        hessian = jacobian.T @ jacobian + DAMPING * identity(shape[1])
        update = spsolve(hessian.tocsc(), -jacobian.T @ residuals).reshape(-1, 6)
        nodes[:, :3, 3] += (nodes[:, :3, :3] @ update[:, :3, None])[..., 0]
        nodes[:, :3, :3] = nodes[:, :3, :3] @ Rotation.from_rotvec(update[:, 3:]).as_matrix()
        if np.abs(update).max() < MIN_UPDATE:
            break
    return {key: nodes[indices[key]].copy() for key in free_ids}
