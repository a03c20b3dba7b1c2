"""The stored form of a model's parameters and of Adam's state.

A key is `mlp.<parameter>.<part>`, where <parameter> is torch's attribute path. The attribute names
in `networks.py` and `heads.py` are therefore part of the map format.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import nn


def encode_parameters(model: nn.Module, optimizer: torch.optim.Adam) -> dict[str, np.ndarray]:
    arrays = {}
    for name, parameter in model.named_parameters():
        tensors = {"value": parameter.detach()}
        if state := optimizer.state.get(parameter):
            tensors |= {part: state[part] for part in ("step", "exp_avg", "exp_avg_sq")}
        for part, tensor in tensors.items():
            arrays[f"mlp.{name}.{part}"] = np.array(tensor.cpu().numpy(), ndmin=1)
    return arrays


def restore_parameters(
    model: nn.Module, optimizer: torch.optim.Adam, arrays: dict[str, np.ndarray]
) -> None:
    for name, parameter in model.named_parameters():
        parameter.detach().copy_(torch.tensor(arrays[f"mlp.{name}.value"]))
        if f"mlp.{name}.step" not in arrays:
            continue
        state = optimizer.state[parameter]
        state["step"] = torch.tensor(arrays[f"mlp.{name}.step"])[0]
        for moment in ("exp_avg", "exp_avg_sq"):
            state[moment] = torch.tensor(arrays[f"mlp.{name}.{moment}"], device=parameter.device)
