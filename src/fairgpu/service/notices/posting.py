"""Posting notices that no transaction causes, such as reminders."""

from collections.abc import Iterable

from fairgpu.model.notices import Audience, Message
from fairgpu.store.database import Store

_IN_A_COMMIT = 25
"""The scheduler waits while a commit is being made."""
Notice = tuple[str, Audience, Message, int, int]
"""With its key, when it is posted and when it expires."""


def post_many(store: Store, notices: Iterable[Notice]) -> None:
    """It writes nothing for those that were posted before."""
    with store.read() as transaction:
        new = [notice for notice in notices if transaction.notices.get(notice[0]) is None]
    for first in range(0, len(new), _IN_A_COMMIT):
        with store.write() as transaction:
            for notice in new[first : first + _IN_A_COMMIT]:
                transaction.notices.post(*notice)
