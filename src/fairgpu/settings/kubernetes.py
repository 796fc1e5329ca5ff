"""The cluster to scan, and the role that remedies use there."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from fairgpu.policy.fields import Section


class RemedyRole(Section):
    kubeconfig: Path | None = None
    as_user: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None
    """Whom to impersonate, as with `kubectl --as`."""

    @model_validator(mode="after")
    def _is_separate(self) -> Self:
        if not (self.kubeconfig or self.as_user):
            raise ValueError("remedies need a role of their own; give kubeconfig or as_user")
        return self


class KubernetesSource(Section):
    kubeconfig: Path | None = None
    """Without one, KUBECONFIG or else the pod's service account."""
    remedy_role: RemedyRole | None = None
    """Without one, nothing in the cluster is changed."""
