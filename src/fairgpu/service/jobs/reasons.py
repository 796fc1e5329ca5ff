"""Why a run ended. The store keeps it as English, in which fairgpu's own sentences are known."""

import re

from fairgpu.model.phrases import Phrase, verbatim
from fairgpu.service.engine.verdicts import WORDING


def _pattern(blank: Phrase) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^;]+)", re.escape(blank.template)))


_KNOWN = [(_pattern(blank), blank) for blank in WORDING]


def recognised(reason: str | None) -> Phrase:
    """Any other reason, such as a backend's own, stays as it is."""
    for pattern, blank in _KNOWN:
        if match := pattern.fullmatch(reason or ""):
            return blank.filled(**{name: recognised(v) for name, v in match.groupdict().items()})
    return verbatim(reason)
