"""Questions put to the whole of a table's past."""

from sqlalchemy import func, select

from fairgpu.store.repository import Repository
from fairgpu.store.tables.core import PREEMPTED, audit, jobs


class History(Repository):
    def preemptions(self) -> dict[tuple[str, str], int]:
        """By pool and account."""
        place = (jobs.c.pool, jobs.c.account)
        query = select(*place, func.sum(jobs.c.preemptions)).where(PREEMPTED)
        return {(p, a): int(count) for p, a, count in self._db.execute(query.group_by(*place))}

    def subjects(self, action: str, *, since: str) -> set[str]:
        """What the audit log has for an action, after the latest entry of the action `since`."""
        start = self._db.scalar(select(func.max(audit.c.id)).where(audit.c.action == since)) or 0
        query = select(audit.c.subject).where(audit.c.action == action, audit.c.id > start)
        return set(self._db.scalars(query))
