"""Google Cloud Storage. An object changes class by being rewritten."""

from collections.abc import Iterator

from fairgpu.connectors.remedy import RefusedError
from fairgpu.connectors.storage.clients import gcs_bucket, reaching
from fairgpu.connectors.storage.protocol import VERSIONED, UnmovableError
from fairgpu.model.phrases import Phrase, phrase
from fairgpu.model.units import to_instant
from fairgpu.settings.storage import StorageSource
from fairgpu.zombies.storage.prefixes import Stored

_OLD_NAMES = {"regional": "standard", "multi_regional": "standard"}


class GcsBucket:
    smallest = 128 * 1024
    """Below it, the fee for rewriting takes most of a year's saving."""

    def __init__(self, source: StorageSource) -> None:
        self._url, self._root = source.root, source.key_root
        with reaching(self._url):
            self._bucket = gcs_bucket(source)
            self._bucket.reload()

    def objects(self, prefix: str) -> Iterator[Stored]:
        with reaching(self._url):
            for blob in self._bucket.list_blobs(prefix=self._root + prefix):
                named = (
                    "autoclass" if self._bucket.autoclass_enabled else blob.storage_class.lower()
                )
                yield Stored(
                    key=blob.name.removeprefix(self._root),
                    size=blob.size,
                    written_at=to_instant(blob.updated),
                    storage_class=_OLD_NAMES.get(named, named),
                    version=str(blob.generation),
                    tiered_at=to_instant(blob.time_created),
                )

    def obstacle(self) -> Phrase | None:
        if self._bucket.retention_period:
            return phrase("The bucket's retention policy forbids rewriting. Use a lifecycle rule.")
        return VERSIONED if self._bucket.versioning_enabled else None

    def move(self, stored: Stored, storage_class: str) -> bool:
        from google.api_core.exceptions import NotFound, PreconditionFailed

        name, generation = self._url + stored.key, int(stored.version)
        blob = self._bucket.blob(self._root + stored.key)
        with reaching(name):
            try:
                # A rewrite keeps only what is sent with it, and the ACL comes only when asked for.
                blob.reload(projection="full", if_generation_match=generation)
                if blob.temporary_hold or blob.event_based_hold or blob.retention.mode:
                    raise UnmovableError(f"{name} is under a hold")
                if blob.kms_key_name or "customerEncryption" in blob._properties:
                    raise UnmovableError(f"{name} is encrypted with a key of its owner's")
                blob.update_storage_class(storage_class.upper(), if_generation_match=generation)
            except (NotFound, PreconditionFailed):
                raise UnmovableError(f"{name} has changed") from None
        if blob.storage_class.lower() != storage_class:
            raise RefusedError(f"{name}: the server kept its class; use its lifecycle rules")
        return True
