"""The choices of how a server writes its own log."""

from enum import StrEnum

FORMAT_VARIABLE, LEVEL_VARIABLE = "FAIRGPU_LOG_FORMAT", "FAIRGPU_LOG_LEVEL"


class LogFormat(StrEnum):
    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
