"""Notices, for the CLI."""

from fairgpu.client.client import Client
from fairgpu.model.notices import PendingNotice, Preferences, PreferencesChange
from fairgpu.model.views import Page


class NoticesClient(Client):
    def preferences(self) -> Preferences:
        return self._api.call(Preferences, "GET", "/me/preferences")

    def change(self, change: PreferencesChange) -> Preferences:
        return self._api.call(Preferences, "PATCH", "/me/preferences", change)

    def send_test(self) -> Preferences:
        return self._api.call(Preferences, "POST", "/notices/test")

    def pending(self) -> list[PendingNotice]:
        return list(self._api.pages(Page[PendingNotice], "/notices/pending"))
