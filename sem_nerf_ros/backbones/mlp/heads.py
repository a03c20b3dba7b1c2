"""From a network's features to classes. The last layer gains outputs as the classes need them."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from sem_nerf_ros.backbones.mlp.losses import compute_branch_loss, compute_label_loss
from sem_nerf_ros.core.classes import ID_COUNT, Classes

CANDIDATE_COUNT = 8
NO_NODE = -1


class Head(nn.Module, ABC):
    """Its nodes are the classes that have labels, and their ancestors.

    A node's mass is its probability, including that of its descendants.
    """

    def __init__(self, network_count: int, feature_count: int, device: torch.device) -> None:
        super().__init__()
        self._zero_output = torch.zeros(network_count, feature_count + 1, device=device)
        self.outputs = nn.ParameterDict()  # each one's weights and bias, in every network
        self.set_classes(Classes(), [])

    def set_classes(self, classes: Classes, labelled_ids: list[int]) -> None:
        """Rebuild the nodes. `labelled_ids` are the classes with labels, in order of arrival."""
        paths = classes.compute_ancestor_paths()[labelled_ids]
        class_ids = list(dict.fromkeys(paths[paths > 0].tolist()))
        class_nodes = np.full(ID_COUNT, NO_NODE)
        for node, class_id in enumerate(class_ids):
            class_nodes[list(classes[class_id].ids)] = node
        parents = class_nodes[[classes[class_id].parent or 0 for class_id in class_ids]]

        self._class_nodes = self._to_tensor(class_nodes)
        self._class_ids = self._to_tensor(np.array([*class_ids, 0]))  # NO_NODE indexes class 0
        self._parents = self._to_tensor(parents)
        self._tree_depth = paths.shape[1]
        self._output_keys = self._assign_outputs(labelled_ids, class_nodes[paths], parents)
        for key in self._output_keys:
            self.add_output(key)

    def add_output(self, key: str) -> None:
        if key not in self.outputs:
            self.outputs[key] = nn.Parameter(self._zero_output.clone())

    def compute_logits(self, network_index: int, features: Tensor) -> Tensor:
        """Map (..., features) to (..., outputs)."""
        outputs = [self.outputs[key] for key in self._output_keys]
        layer = torch.stack([self._zero_output, *outputs])[1:, network_index]  # may be empty
        return features @ layer[:, :-1].T + layer[:, -1]

    def compute_loss(self, logits: Tensor, class_ids: Tensor) -> Tensor:
        return self._compute_node_loss(logits, self._class_nodes[class_ids])

    def classify(self, logits: Tensor, level: int | None) -> tuple[Tensor, Tensor]:
        """Return class ids and their probabilities.

        From the root, it takes the heaviest child while the children hold most of the mass.
        """
        masses = self._compute_masses(logits)
        nodes = self._class_ids.new_full((len(logits),), NO_NODE)
        node_masses = logits.new_zeros(len(logits))
        for _ in range(min(level or self._tree_depth, self._tree_depth)):
            child_masses = pad(torch.where(self._parents == nodes[:, None], masses, 0), (0, 1))
            heaviest_masses, heaviest_children = child_masses.max(1)
            should_descend = child_masses.sum(1) > node_masses / 2
            nodes = torch.where(should_descend, heaviest_children, nodes)
            node_masses = torch.where(should_descend, heaviest_masses, node_masses)
        return self._class_ids[nodes], node_masses.clamp(max=1)

    def rank_candidates(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the likeliest class ids, each with its mass less that of its children."""
        masses = self._compute_masses(logits.double())
        parent_columns = self._parents % len(self._class_ids)  # NO_NODE is the padding
        own_masses = pad(masses, (0, 1)).index_add(1, parent_columns, -masses).clamp(min=0)
        probabilities, nodes = own_masses.topk(min(CANDIDATE_COUNT, len(self._class_ids)))
        return self._class_ids[nodes], probabilities

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._zero_output.device)

    @abstractmethod
    def _assign_outputs(
        self, labelled_ids: list[int], paths: np.ndarray, parents: np.ndarray
    ) -> list[str]:
        """Return the keys of the outputs in use. Maps store these keys.

        `paths` has each labelled class's nodes from the root down; `parents` each node's parent.
        """

    @abstractmethod
    def _compute_node_loss(self, logits: Tensor, nodes: Tensor) -> Tensor: ...

    @abstractmethod
    def _compute_masses(self, logits: Tensor) -> Tensor:
        """Map (n, outputs) to (n, nodes)."""


class FlatHead(Head):
    """One softmax. A constant logit for "no class" keeps some uncertainty with a single class."""

    def _assign_outputs(
        self, labelled_ids: list[int], paths: np.ndarray, parents: np.ndarray
    ) -> list[str]:
        contains_output = np.zeros((len(parents) + 1, len(labelled_ids) + 1), bool)
        contains_output[paths, np.arange(len(labelled_ids))[:, None]] = True
        self._contains_output = self._to_tensor(contains_output[:-1])  # drops the row of NO_NODE
        return [f"class {class_id}" for class_id in labelled_ids]

    def _compute_node_loss(self, logits: Tensor, nodes: Tensor) -> Tensor:
        return compute_label_loss(pad(logits, (0, 1)), self._contains_output[nodes])

    def _compute_masses(self, logits: Tensor) -> Tensor:
        return pad(logits, (0, 1)).softmax(1) @ self._contains_output.to(logits).T


class TreeHead(Head):
    """iLabel's binary tree, with a sigmoid for each level. More than two siblings need several."""

    def _assign_outputs(
        self, labelled_ids: list[int], paths: np.ndarray, parents: np.ndarray
    ) -> list[str]:
        codes: list[dict[str, int]] = []  # for each node, the bit of each output on its path
        for node, parent in enumerate(parents):  # a parent comes before its children
            level = np.nonzero(paths == node)[1][0]
            siblings = np.flatnonzero(parents == parent).tolist()
            bits = compute_sibling_code(siblings.index(node), len(siblings))
            code = {} if parent == NO_NODE else dict(codes[parent])
            code |= {f"level {level} bit {index}": bit for index, bit in enumerate(bits)}
            codes.append(code)
        keys = sorted({key for code in codes for key in code})
        branches = np.array([[code.get(key, -1) for key in keys] for code in codes])
        self._branches = self._to_tensor(branches.reshape(len(codes), len(keys)))
        return keys

    def _compute_node_loss(self, logits: Tensor, nodes: Tensor) -> Tensor:
        return compute_branch_loss(logits, self._branches[nodes])

    def _compute_masses(self, logits: Tensor) -> Tensor:
        zero_branches = (self._branches == 0).to(logits).T
        one_branches = (self._branches == 1).to(logits).T
        return (logsigmoid(-logits) @ zero_branches + logsigmoid(logits) @ one_branches).exp()


def compute_sibling_code(index: int, sibling_count: int) -> list[int]:
    """Return as many of the lowest bits of `index` as distinguish it from its siblings.

    A new sibling lengthens one code and changes none.
    """
    length = 1
    while index % 2**length + 2**length < sibling_count:
        length += 1
    return [(index >> position) & 1 for position in range(length)]
