"""Tokens, by which users are known. Only their digests are kept."""

import hashlib
import re
import secrets
from dataclasses import replace

from fairgpu.model import views
from fairgpu.model.errors import InvalidError, NotFoundError, UnauthenticatedError
from fairgpu.model.phrases import phrase
from fairgpu.model.places import ADMIN_TOKEN_FILE
from fairgpu.model.text import check_text
from fairgpu.model.units import to_datetime
from fairgpu.service.context import Context
from fairgpu.service.jobs.presenting import moment
from fairgpu.service.people.access import require_admin
from fairgpu.service.people.users import FIRST_ADMIN, find_user
from fairgpu.store.database import Transaction
from fairgpu.store.records import TokenRecord, UserRecord

SEED = "FAIRGPU_ADMIN_TOKEN"
_SHORTEST_SEED = 32


class Tokens:
    def __init__(self, context: Context) -> None:
        self._store, self._clock = context.store, context.clock

    def authenticate(self, secret: str) -> UserRecord:
        with self._store.read() as transaction:
            return holder_of(transaction, secret)

    def all(self, actor: UserRecord) -> list[views.Token]:
        with self._store.read() as transaction:
            return [
                _token_view(t) for t in transaction.tokens.of(None if actor.admin else actor.name)
            ]

    def create(self, actor: UserRecord, owner: str | None, name: str | None) -> views.Token:
        check_text(name, phrase("the token's name"), 128)
        if owner not in (None, actor.name):
            require_admin(actor, phrase("make a token for someone else"))
        with self._store.write() as transaction:
            return self._issue(
                transaction, actor, find_user(transaction, owner or actor.name), name
            )

    def revoke(self, actor: UserRecord, token_id: str) -> views.Token:
        with self._store.write() as transaction:
            token = transaction.tokens.get(token_id)
            if token is None or not (actor.admin or token.owner == actor.name):
                raise NotFoundError("you have no token with this id; see `fairgpu tokens list`")
            if token.revoked_at is None:
                token = self._revoke(transaction, actor, token)
        return _token_view(token)

    def issue_for_first_admin(self, *, again: bool) -> str | None:
        """For whoever could change the database anyway. Without `again`, only to a new database."""
        with self._store.write() as transaction:
            if transaction.users.get(FIRST_ADMIN) and not again:
                return None
            admin = _enable_first_admin(transaction)
            return self._issue(transaction, admin, admin, ADMIN_TOKEN_FILE).secret

    def seed_for_first_admin(self, secret: str) -> bool:
        """It replaces the one seeded before. One that was revoked stays so, and gives False."""
        if len(secret) < _SHORTEST_SEED or not re.fullmatch(r"[!-~]+", secret):
            raise InvalidError(
                f"{SEED} must be {_SHORTEST_SEED} or more ASCII characters with no space; "
                "make one with `openssl rand -hex 32`"
            )
        with self._store.write() as transaction:
            tokens = transaction.tokens.of(None)
            if known := next((t for t in tokens if t.digest == digest_of(secret)), None):
                return known.revoked_at is None
            admin = _enable_first_admin(transaction)
            for token in tokens:
                if (token.owner, token.name, token.revoked_at) == (FIRST_ADMIN, SEED, None):
                    self._revoke(transaction, admin, token)
            self._issue(transaction, admin, admin, SEED, secret)
        return True

    def _revoke(
        self, transaction: Transaction, actor: UserRecord, token: TokenRecord
    ) -> TokenRecord:
        transaction.tokens.revoke(token.id, now := self._clock())
        transaction.audit.note(now, actor.name, "revoke-token", f"token {token.id}")
        return replace(token, revoked_at=now)

    def _issue(
        self,
        transaction: Transaction,
        actor: UserRecord,
        owner: UserRecord,
        name: str | None,
        secret: str | None = None,
    ) -> views.Token:
        secret, now = secret or f"fgpu_{secrets.token_urlsafe(32)}", self._clock()
        token = TokenRecord(
            id=secrets.token_hex(6),
            owner=owner.name,
            name=name,
            digest=digest_of(secret),
            created_at=now,
        )
        transaction.tokens.add(token)
        transaction.audit.note(
            now, actor.name, "create-token", f"token {token.id}", f"for {owner.name}"
        )
        return replace(_token_view(token), secret=secret)


def holder_of(transaction: Transaction, token: str) -> UserRecord:
    user = transaction.users.by_token(digest_of(token))
    if user is None or user.disabled:
        raise UnauthenticatedError(
            phrase("the token is unknown or revoked; ask an admin for a new one")
        )
    return user


def _enable_first_admin(transaction: Transaction) -> UserRecord:
    admin = UserRecord(name=FIRST_ADMIN, admin=True)
    if known := transaction.users.get(admin.name):
        transaction.users.save(replace(known, admin=True, disabled=False))
    else:
        transaction.users.add(admin)
    return admin


def digest_of(secret: str) -> str:
    """A token is long and random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _token_view(token: TokenRecord) -> views.Token:
    return views.Token(
        id=token.id,
        user=token.owner,
        name=token.name,
        created_at=to_datetime(token.created_at),
        revoked_at=moment(token.revoked_at),
    )
