"""Who may decide a request or end a grant, and whether the one who grants it has that much."""

from collections.abc import Iterable

from fairgpu.model.errors import ConflictError, InvalidError
from fairgpu.model.grants import GrantState
from fairgpu.model.names import GROUP, in_branch
from fairgpu.model.phrases import phrase
from fairgpu.model.units import HOUR
from fairgpu.policy.policy import TOP, Policy, lineage, parent_of
from fairgpu.policy.rules import ROUNDING, PoolRules
from fairgpu.policy.transfers import Transfer, meeting_point, room_for
from fairgpu.service.budgets.authority import may_divide
from fairgpu.store.grants import OPEN, GrantRecord
from fairgpu.store.records import UserRecord


def decided_at(grant: GrantRecord) -> str:
    """The account whose managers decide: time moves only within what they may divide anyway."""
    if grant.min_runtime:
        return grant.account
    source = parent_of(grant.account) if grant.source is None else grant.source
    return meeting_point(grant.account, source)


class Managers:
    """Who is there to be told: groups stand for their users, and disabled users for nobody."""

    def __init__(self, policy: Policy, users: Iterable[UserRecord]) -> None:
        self._policy = policy
        self._admins: set[str] = set()
        self._known_as: dict[str, set[str]] = {}
        for user in users:
            present = set() if user.disabled else {user.name}
            self._admins |= present if user.admin else set()
            for entry in user.known_as:
                self._known_as.setdefault(entry, set()).update(present)

    def of(self, path: str) -> set[str]:
        """Those whom the account itself names. One may not have signed in yet."""
        account = self._policy.accounts.get(path)
        entries = account.managers if account else []
        unknown = {e for e in entries if e not in self._known_as and not e.startswith(GROUP)}
        return unknown.union(*(self._known_as.get(entry, ()) for entry in entries))

    def deciding(self, grant: GrantRecord) -> set[str]:
        """The nearest other than the one who asked, or else the admins."""
        upward = [*map(self.of, reversed(lineage(decided_at(grant)))), self._admins]
        return next(filter(None, (names - {grant.owner} for names in upward)), set())


def may_decide(user: UserRecord, grant: GrantRecord, policy: Policy, now: int) -> bool:
    waiting = grant.state_at(now) is GrantState.REQUESTED
    return waiting and user.name != grant.owner and may_divide(user, decided_at(grant), policy)


def may_end(user: UserRecord, grant: GrantRecord, policy: Policy, now: int) -> bool:
    """Not the source's own manager, whose share that would raise."""
    if grant.state_at(now) not in OPEN:
        return False
    granted = grant.state is GrantState.GRANTED
    return user.name == grant.owner or (granted and may_divide(user, decided_at(grant), policy))


def check_time(grant: GrantRecord, rules: PoolRules, others: Iterable[Transfer]) -> None:
    assert grant.source is not None
    if in_branch(grant.source, grant.account):
        raise InvalidError(
            phrase(
                "the time cannot come from {account} itself; name an account above or beside it",
                account=grant.account,
            )
        )
    transfer = Transfer(
        pool=grant.pool,
        account=grant.account,
        source=grant.source,
        gpus=grant.gpus,
        starts_at=grant.starts_at,
        ends_at=grant.ends_at,
    )
    if grant.gpus > (room := room_for(rules, transfer, others)) + ROUNDING:
        raise ConflictError(
            phrase(
                "this takes {gpus} GPUs, but {source} has only {room} to give between those "
                "dates; grant less, or take it from another account",
                gpus=f"{grant.gpus:.6g}",
                source=grant.source or "/",
                room=f"{room:.6g}",
            )
        )


def check_slice(
    grant: GrantRecord, domain: str, rules: PoolRules, others: Iterable[GrantRecord]
) -> None:
    """Nothing can take a slice back, so a manager promises only time that their account is due."""
    if domain == TOP:
        return
    lookback = rules.scheduling.lookback

    def promised(each: GrantRecord) -> float:
        return each.gpus * min(each.min_runtime or 0, lookback)

    alongside = (
        each
        for each in others
        if each.pool == grant.pool and in_branch(each.account, domain)
        if each.starts_at < grant.binds_until and grant.starts_at < each.binds_until
    )
    leaves = rules.entitlements().items()
    due = sum(gpus for leaf, gpus in leaves if in_branch(leaf, domain)) * lookback
    if promised(grant) > (room := due - sum(map(promised, alongside))) + ROUNDING * lookback:
        raise ConflictError(
            phrase(
                "this slice promises {hours} GPU-hours, but {account} has only {room} to promise "
                "in a lookback window; grant less, or leave it to the manager above",
                hours=f"{promised(grant) / HOUR:.6g}",
                account=domain,
                room=f"{max(0, room) / HOUR:.6g}",
            )
        )
