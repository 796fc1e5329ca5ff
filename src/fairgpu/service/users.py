"""Users and their tokens."""

import hashlib
import re
import secrets
from dataclasses import replace

from fairgpu.model import views
from fairgpu.model.errors import ConflictError, InvalidError, NotFoundError, UnauthenticatedError
from fairgpu.model.names import user_name
from fairgpu.model.phrases import phrase
from fairgpu.model.places import ADMIN_TOKEN_FILE
from fairgpu.model.units import to_datetime
from fairgpu.service.access import require_admin, unix_user_fault
from fairgpu.service.context import Context, check_text
from fairgpu.service.presenting import moment
from fairgpu.store.database import Transaction
from fairgpu.store.records import TokenRecord, UserRecord

FIRST_ADMIN = "admin"
SEED = "FAIRGPU_ADMIN_TOKEN"
_SHORTEST_SEED = 32


class Users:
    def __init__(self, context: Context) -> None:
        self._store, self._clock, self._loop = context.store, context.clock, context.loop

    def authenticate(self, secret: str) -> UserRecord:
        with self._store.read() as transaction:
            return holder_of(transaction, secret)

    def all(self, actor: UserRecord) -> list[views.User]:
        require_admin(actor, phrase("list users"))
        with self._store.read() as transaction:
            return [user_view(user) for user in transaction.users.all()]

    def add(self, actor: UserRecord, name: str, admin: bool, unix_user: str | None) -> views.User:
        require_admin(actor, phrase("add users"))
        user = UserRecord(name=user_name(name), admin=admin, unix_user=_checked(unix_user))
        with self._store.write() as transaction:
            if transaction.users.get(name):
                raise ConflictError(f"user {name} exists; change it with `fairgpu users set`")
            transaction.users.add(user)
            self._note(transaction, actor, "add-user", user)
        return user_view(user)

    def change(
        self,
        actor: UserRecord,
        name: str,
        admin: bool | None,
        unix_user: str | None,
        disabled: bool | None,
    ) -> views.User:
        """None leaves a setting as it is, and an empty Unix user removes the mapping."""
        require_admin(actor, phrase("change users"))
        with self._store.write() as transaction:
            user = find_user(transaction, name)
            user = replace(
                user,
                admin=user.admin if admin is None else admin,
                unix_user=user.unix_user if unix_user is None else _checked(unix_user),
                disabled=user.disabled if disabled is None else disabled,
            )
            transaction.users.save(user)
            if user.disabled:
                transaction.sessions.end_all(name)
            if not any(each.admin and not each.disabled for each in transaction.users.all()):
                raise ConflictError(f"{name} is the last admin; make another first")
            self._note(transaction, actor, "change-user", user)
            if disabled is not None:
                transaction.changes.announce()
        if disabled is not None:
            self._loop.settle()
        return user_view(user)

    def tokens(self, actor: UserRecord) -> list[views.Token]:
        with self._store.read() as transaction:
            return [
                _token_view(t) for t in transaction.tokens.of(None if actor.admin else actor.name)
            ]

    def create_token(self, actor: UserRecord, owner: str | None, name: str | None) -> views.Token:
        check_text(name, phrase("the token's name"), 128)
        if owner not in (None, actor.name):
            require_admin(actor, phrase("make a token for someone else"))
        with self._store.write() as transaction:
            return self._issue(
                transaction, actor, find_user(transaction, owner or actor.name), name
            )

    def revoke_token(self, actor: UserRecord, token_id: str) -> views.Token:
        with self._store.write() as transaction:
            token = transaction.tokens.get(token_id)
            if token is None or not (actor.admin or token.owner == actor.name):
                raise NotFoundError("you have no token with this id; see `fairgpu tokens list`")
            if token.revoked_at is None:
                token = self._revoke(transaction, actor, token)
        return _token_view(token)

    def issue_first_admin_token(self, *, again: bool) -> str | None:
        """For whoever could change the database anyway. Without `again`, only to a new database."""
        with self._store.write() as transaction:
            if transaction.users.get(FIRST_ADMIN) and not again:
                return None
            admin = _enable_first_admin(transaction)
            return self._issue(transaction, admin, admin, ADMIN_TOKEN_FILE).secret

    def seed_first_admin_token(self, secret: str) -> bool:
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

    def _note(
        self, transaction: Transaction, actor: UserRecord, action: str, user: UserRecord
    ) -> None:
        detail = f"admin={user.admin} unix_user={user.unix_user} disabled={user.disabled}"
        transaction.audit.note(self._clock(), actor.name, action, f"user {user.name}", detail)


def holder_of(transaction: Transaction, token: str) -> UserRecord:
    user = transaction.users.by_token(digest_of(token))
    if user is None or user.disabled:
        raise UnauthenticatedError(
            phrase("the token is unknown or revoked; ask an admin for a new one")
        )
    return user


def user_view(user: UserRecord) -> views.User:
    return views.User(**vars(user))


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


def _checked(unix_user: str | None) -> str | None:
    if unix_user and (fault := unix_user_fault(unix_user)):
        raise InvalidError(fault)
    return unix_user or None


def find_user(transaction: Transaction, name: str) -> UserRecord:
    if user := transaction.users.get(name):
        return user
    raise NotFoundError(f'there is no user "{name}"; add one with `fairgpu users add`')


def _token_view(token: TokenRecord) -> views.Token:
    return views.Token(
        id=token.id,
        user=token.owner,
        name=token.name,
        created_at=to_datetime(token.created_at),
        revoked_at=moment(token.revoked_at),
    )
