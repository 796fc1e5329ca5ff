"""Access keys, with which requests to the Batch API are signed."""

from dataclasses import dataclass, field
from datetime import datetime

from fairgpu.model.views import Input


@dataclass(frozen=True, kw_only=True)
class NewAccessKey(Input):
    user: str | None = None
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class AccessKey:
    """The two that AWS's tools take are there only in the reply that creates the key."""

    id: str
    """The start of `access_key_id`."""
    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    user: str
    name: str | None
    created_at: datetime
    revoked_at: datetime | None
