"""Whose a bill's charges are. It is decided when they are read, so a new policy applies at once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from fairgpu.policy.bills import Rows
from fairgpu.policy.policy import Policy

JOB_TAG, POOL_TAG = "fairgpu.io/job", "fairgpu.io/pool"


class Owner(NamedTuple):
    account: str | None
    user: str | None
    model: str | None
    pipeline: str | None


class BillOwners:
    """Capitals never matter, as clouds differ in whether they keep them."""

    def __init__(self, policy: Policy) -> None:
        self._section = policy.file.costs.bills
        self._priced = {name.lower(): bool(p.price.steps) for name, p in policy.pools.items()}
        self._accounts = _spellings(list(policy.accounts))

    def of(self, service: str, sub_account: str, tags: Mapping[str, str]) -> Owner | None:
        """None for what the ledger counts: the machines and the jobs of a pool with a price."""
        section, names = self._section, self._section.tags
        folded = {name.lower(): value for name, value in tags.items()}

        def listed(rules: Mapping[str, list[Rows]]) -> str | None:
            for name, choices in rules.items():
                if any(_matches(rows, service, sub_account, folded) for rows in choices):
                    return name
            return None

        pool = (listed(section.pools) or folded.get(POOL_TAG, "")).lower()
        of_a_job = folded.get(JOB_TAG) and any(self._priced.values())
        if self._priced.get(pool, of_a_job):
            return None
        accounts = (
            self._accounts.get(folded.get(tag.lower(), "").lower()) for tag in names.account
        )
        return Owner(
            listed(section.accounts) or next(filter(None, accounts), None),
            _first(names.user, folded),
            listed(section.models) or _first(names.model, folded),
            _first(names.pipeline, folded),
        )


def _spellings(paths: list[str]) -> dict[str, str]:
    """A path, with slashes or dots, or an account's own name if no other has it."""
    names = {path: path.rpartition("/")[2].lower() for path in paths}
    counts = Counter(names.values())
    short = {name: path for path, name in names.items() if counts[name] == 1}
    return short | {path.lower().replace("/", mark): path for path in paths for mark in "/."}


def _first(names: Iterable[str], tags: Mapping[str, str]) -> str | None:
    for name in names:
        if value := tags.get(name.lower()):
            return value
    return None


def _matches(rows: Rows, service: str, sub_account: str, tags: Mapping[str, str]) -> bool:
    return (
        all(_like(tags.get(name.lower()), pattern) for name, pattern in rows.tags.items())
        and _like(service, rows.service or "*")
        and _like(sub_account, rows.sub_account or "*")
    )


def _like(text: str | None, pattern: str) -> bool:
    return text is not None and fnmatchcase(text.lower(), pattern.lower())
