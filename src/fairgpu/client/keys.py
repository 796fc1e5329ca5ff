"""Access keys, for the CLI."""

from fairgpu.client.client import Client
from fairgpu.client.transport import segment
from fairgpu.model.keys import AccessKey, NewAccessKey
from fairgpu.model.views import Page


class KeysClient(Client):
    def keys(self) -> list[AccessKey]:
        return list(self._api.pages(Page[AccessKey], "/keys"))

    def create_key(self, user: str | None = None, name: str | None = None) -> AccessKey:
        return self._api.call(AccessKey, "POST", "/keys", NewAccessKey(user=user, name=name))

    def revoke_key(self, key: str) -> AccessKey:
        return self._api.call(AccessKey, "DELETE", f"/keys/{segment(key)}")
