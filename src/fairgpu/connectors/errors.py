"""How a connector fails."""

from fairgpu.model.errors import UnavailableError


class SourceError(UnavailableError):
    """Another system is down, refuses, or says what cannot be trusted. It names no secret."""


class MissingError(SourceError):
    """The other system itself says that there is no such thing."""
