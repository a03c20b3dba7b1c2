"""The console's parameters."""

from __future__ import annotations

from dataclasses import dataclass

from sem_nerf_ros.core.config import Settings, define_setting


@dataclass(frozen=True)
class ConsoleSettings(Settings):
    host: str = define_setting(
        "127.0.0.1", "The address to listen on; any but loopback demands a token"
    )
    port: int = define_setting(
        8790, "The port to listen on; 0 takes any free one", limits=(0, 65535)
    )
    mapper: str = define_setting("semantic_mapper", "The name of the mapping node")
    token: str = define_setting(
        "", "The secret that browsers must give; empty generates one where one is needed"
    )
