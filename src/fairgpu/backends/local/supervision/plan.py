"""What the server tells a new supervisor. It holds secrets, so it never touches the disk."""

import json
from typing import NamedTuple, Self


class Plan(NamedTuple):
    folder: str
    log: str
    largest_log: int
    log_tail: int
    checkpoints: str
    command: list[str]
    directory: str | None
    unix_user: str | None
    environment: dict[str, str]
    replicas: list[dict[str, str]]
    """For each replica, what it adds to the environment."""

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Self:
        return cls(**json.loads(line))
