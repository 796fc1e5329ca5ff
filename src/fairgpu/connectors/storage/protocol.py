"""What is asked of each kind of storage. Keys and prefixes are below the source's root."""

from collections.abc import Iterator
from typing import Protocol

from fairgpu.connectors.remedy import RefusedError
from fairgpu.model.findings import Resource
from fairgpu.model.phrases import Phrase, phrase
from fairgpu.zombies.storage.prefixes import Contents, Stored

VERSIONED = phrase(
    "The bucket keeps versions, so a cold copy would add to its cost. Use a lifecycle rule."
)


class UnmovableError(RefusedError):
    """This object must stay as it is, though others beside it may be moved."""


class Storage(Protocol):
    smallest: int
    """An object of fewer bytes costs no less when cold."""

    def objects(self, prefix: str) -> Iterator[Stored]: ...

    def obstacle(self) -> Phrase | None:
        """Why nothing here can be archived, and what to do instead."""


class Bucket(Storage, Protocol):
    def move(self, stored: Stored, storage_class: str) -> bool:
        """Changes the class of the listed object and no newer one. False while it is under way."""


def check_unchanged(storage: Storage, resource: Resource) -> Contents:
    """Refuses unless the prefix can be archived, and holds just what the scan saw."""
    if obstacle := storage.obstacle():
        raise RefusedError(f"{resource.name}: {obstacle}")
    contents = Contents()
    for stored in storage.objects(resource.address["prefix"]):
        contents.add(stored)
    if str(contents.digest) != resource.address["digest"]:
        raise RefusedError(f"{resource.name} has changed since it was scanned, so it is left alone")
    return contents
