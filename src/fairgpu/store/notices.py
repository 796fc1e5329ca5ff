"""The outbox. A notice is posted in the transaction that causes it, and delivered later."""

from dataclasses import dataclass, field

from sqlalchemy import bindparam, delete, func, insert, select, update

from fairgpu.model.notices import Audience, Message
from fairgpu.store.repository import Repository
from fairgpu.store.tables.notices import notices

_BY_KEY = select(notices).where(notices.c.key == bindparam("key"))


@dataclass(kw_only=True)
class NoticeRecord:
    key: str
    audience: Audience
    message: Message
    posted_at: int
    expires_at: int | None = None
    """When it is no longer worth sending, and its key is forgotten."""
    attempts: int = 0
    due_at: int | None = None
    """The next attempt, if there is to be one."""
    delivered_at: int | None = None
    """When a channel first accepted it."""
    delivered_to: list[str] = field(default_factory=list)
    refused_by: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why the last attempt failed."""


class Notices(Repository):
    def post(
        self,
        key: str,
        audience: Audience,
        message: Message,
        now: int,
        expires_at: int | None = None,
    ) -> bool:
        """A key that was posted before changes nothing, and gives False."""
        if new := self.get(key) is None:
            notice = NoticeRecord(
                key=key,
                audience=audience,
                message=message,
                posted_at=now,
                due_at=now,
                expires_at=expires_at,
            )
            self._db.execute(insert(notices), vars(notice))
        return new

    def get(self, key: str) -> NoticeRecord | None:
        return self._first(NoticeRecord, _BY_KEY, key=key)

    def withdraw(self, key: str) -> None:
        """Forget a notice that nobody has had."""
        undelivered = notices.c.delivered_at.is_(None)
        self._db.execute(delete(notices).where(notices.c.key == key, undelivered))

    def save(self, notice: NoticeRecord) -> None:
        self._db.execute(update(notices).where(notices.c.key == notice.key), vars(notice))

    def due(self, by: int, limit: int) -> list[NoticeRecord]:
        query = select(notices).where(notices.c.due_at <= by).order_by(notices.c.due_at)
        return self._all(NoticeRecord, query.order_by(notices.c.key).limit(limit))

    def stuck(self) -> int:
        """Those that nobody has had, though it was tried."""
        c = notices.c
        tried = c.due_at.is_not(None), c.delivered_at.is_(None), c.problem.is_not(None)
        return self._db.scalar(select(func.count()).where(*tried)) or 0

    def forget_expired(self, now: int) -> None:
        self._db.execute(delete(notices).where(notices.c.expires_at <= now))
