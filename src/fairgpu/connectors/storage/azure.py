"""Azure Blob Storage. A blob changes tier in place, and keeps all else."""

from collections.abc import Iterator
from typing import Any

from fairgpu.connectors.remedy import RefusedError
from fairgpu.connectors.storage.clients import azure_container, reaching
from fairgpu.connectors.storage.protocol import UnmovableError
from fairgpu.model.units import to_instant
from fairgpu.settings.storage import StorageSource
from fairgpu.zombies.storage.prefixes import Stored


class AzureContainer:
    smallest = 128 * 1024
    """Below it, the fee for changing tier takes most of a year's saving."""

    def __init__(self, source: StorageSource) -> None:
        self._url, self._root = source.root, source.key_root
        with reaching(self._url):
            self._container = azure_container(source, source.key)

    def objects(self, prefix: str) -> Iterator[Stored]:
        with reaching(self._url):
            yield from map(self._stored, self._container.list_blobs(self._root + prefix or None))

    def obstacle(self) -> None:
        return None

    def move(self, stored: Stored, storage_class: str) -> bool:
        from azure.core.exceptions import HttpResponseError, ResourceNotFoundError

        name = self._url + stored.key
        blob = self._container.get_blob_client(self._root + stored.key)
        with reaching(name):
            try:
                present = blob.get_blob_properties()
                if present.archive_status:
                    return False
                # Set Blob Tier takes no condition on the ETag.
                if present.etag.strip('"') != stored.version:
                    raise UnmovableError(f"{name} has changed")
                blob.set_standard_blob_tier(storage_class.capitalize())
            except ResourceNotFoundError:
                raise UnmovableError(f"{name} has gone") from None
            except HttpResponseError as error:
                if error.status_code != 400:
                    raise
                raise RefusedError(
                    f"{name} cannot be put in the tier {storage_class}; set `archive` to a tier"
                    " that the account has"
                ) from None
        return stored.storage_class != "archive"

    def _stored(self, blob: Any) -> Stored:
        written_at = to_instant(blob.last_modified)
        tiered = blob.blob_tier_change_time
        return Stored(
            key=blob.name.removeprefix(self._root),
            size=blob.size,
            written_at=written_at,
            storage_class=(blob.blob_tier or "untiered").lower(),
            version=blob.etag.strip('"'),
            read_at=to_instant(blob.last_accessed_on) if blob.last_accessed_on else None,
            tiered_at=to_instant(tiered) if tiered else written_at,
        )
