"""S3, and servers that speak its protocol. An object changes class by a copy onto itself."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from fairgpu.connectors.remedy import RefusedError
from fairgpu.connectors.storage.clients import reaching, s3_client
from fairgpu.connectors.storage.protocol import VERSIONED, UnmovableError
from fairgpu.model.phrases import Phrase
from fairgpu.model.units import to_instant
from fairgpu.settings.storage import StorageSource
from fairgpu.zombies.storage.prefixes import Stored

LARGEST_COPY = 5 * 10**9
PART = 2**29
_MOST_PARTS = 10_000
_OFFLINE = ("glacier", "deep_archive")
_RESTORE = {"Days": 7, "GlacierJobParameters": {"Tier": "Standard"}}
_LOST_BY_ANY_COPY = (
    "ServerSideEncryption",
    "SSEKMSKeyId",
    "BucketKeyEnabled",
    "WebsiteRedirectLocation",
)
_LOST_BY_PARTS = (
    "Metadata",
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "Expires",
)
_UNMOVABLE = {
    "400": "is encrypted with a key of its owner's",
    **dict.fromkeys(("404", "NoSuchKey"), "has gone"),
    **dict.fromkeys(("412", "PreconditionFailed"), "has changed"),
}


class S3Bucket:
    smallest = 128 * 1024

    def __init__(self, source: StorageSource) -> None:
        self._url, self._root, self._bucket = source.root, source.key_root, source.where.bucket
        with reaching(self._url):
            self._s3 = s3_client(source)

    def objects(self, prefix: str) -> Iterator[Stored]:
        for page in self._pages("list_objects_v2", Prefix=self._root + prefix):
            yield from map(self._stored, page.get("Contents", ()))

    def uploads(self, prefix: str, before: int) -> Iterator[Stored]:
        """Those that have had no part since `before`."""
        for page in self._pages("list_multipart_uploads", Prefix=self._root + prefix):
            for upload in page.get("Uploads", ()):
                size, latest = 0, upload["Initiated"]
                if to_instant(latest) >= before:
                    continue
                for parts in self._pages(
                    "list_parts", Key=upload["Key"], UploadId=upload["UploadId"]
                ):
                    for part in parts.get("Parts", ()):
                        size, latest = size + part["Size"], max(latest, part["LastModified"])
                if to_instant(latest) < before:
                    yield self._stored(upload | {"Size": size, "LastModified": latest})

    def old_versions(self, prefix: str, before: int) -> Iterator[Stored]:
        """Those that were replaced or deleted earlier than `before`."""
        if not self.obstacle():
            return
        replaced_at = before
        for page in self._pages("list_object_versions", Prefix=self._root + prefix):
            entries = [*page.get("Versions", ()), *page.get("DeleteMarkers", ())]
            entries.sort(
                key=lambda e: (e["Key"], not e["IsLatest"], -to_instant(e["LastModified"]))
            )
            for entry in entries:
                if not entry["IsLatest"] and "Size" in entry and replaced_at < before:
                    yield self._stored(entry)
                replaced_at = to_instant(entry["LastModified"])

    def obstacle(self) -> Phrase | None:
        with reaching(self._url):
            status = self._s3.get_bucket_versioning(Bucket=self._bucket).get("Status")
        return VERSIONED if status else None

    def move(self, stored: Stored, storage_class: str) -> bool:
        name = self._url + stored.key
        with reaching(name):
            try:
                return self._move(stored, storage_class.upper())
            except self._s3.exceptions.ClientError as error:
                code = error.response["Error"].get("Code")
                if code == "RestoreAlreadyInProgress":
                    return False
                if code == "InvalidStorageClass":
                    raise RefusedError(
                        f"{self._url}: the server has no class {storage_class.upper()}; set"
                        " `archive` to one that it has, or use its lifecycle rules"
                    ) from None
                if code in _UNMOVABLE:
                    raise UnmovableError(f"{name} {_UNMOVABLE[code]}") from None
                raise

    def _move(self, stored: Stored, storage_class: str) -> bool:
        it = {"Bucket": self._bucket, "Key": self._root + stored.key}
        head = self._s3.head_object(**it, IfMatch=stored.version)
        if stored.storage_class in _OFFLINE and "Restore" not in head:
            self._s3.restore_object(**it, RestoreRequest=_RESTORE)
            return False
        if 'ongoing-request="true"' in head.get("Restore", ""):
            return False
        grants = self._s3.get_object_acl(**it)["Grants"]
        if any(g["Grantee"].get("ID") != self._owner or "URI" in g["Grantee"] for g in grants):
            raise UnmovableError(f"{self._url}{stored.key} has an ACL that a copy would lose")
        kept = _picked(head, _LOST_BY_ANY_COPY) | {"StorageClass": storage_class}
        original = {"CopySource": it, "CopySourceIfMatch": stored.version}
        if stored.size <= LARGEST_COPY:
            self._s3.copy_object(**it, **original, **kept, IfMatch=stored.version)
        else:
            self._copy_in_parts(stored, it, original, kept | _picked(head, _LOST_BY_PARTS))
        return True

    def _copy_in_parts(
        self, stored: Stored, it: dict[str, str], original: dict[str, Any], kept: dict[str, Any]
    ) -> None:
        tags = {tag["Key"]: tag["Value"] for tag in self._s3.get_object_tagging(**it)["TagSet"]}
        tagging = {"Tagging": urlencode(tags, quote_via=quote)} if tags else {}
        begun = self._s3.create_multipart_upload(**it, **kept, **tagging)
        upload = it | {"UploadId": begun["UploadId"]}
        step, parts = max(PART, stored.size // _MOST_PARTS + 1), []
        try:
            for number, first in enumerate(range(0, stored.size, step), 1):
                span = f"bytes={first}-{min(first + step, stored.size) - 1}"
                reply = self._s3.upload_part_copy(
                    **upload, **original, PartNumber=number, CopySourceRange=span
                )
                parts.append({"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]})
            self._s3.complete_multipart_upload(
                **upload, MultipartUpload={"Parts": parts}, IfMatch=stored.version
            )
        except BaseException:
            self._s3.abort_multipart_upload(**upload)
            raise

    @cached_property
    def _owner(self) -> str | None:
        owner: str | None = self._s3.get_bucket_acl(Bucket=self._bucket)["Owner"].get("ID")
        return owner or None

    def _pages(self, operation: str, **arguments: str) -> Iterator[dict[str, Any]]:
        with reaching(self._url):
            yield from self._s3.get_paginator(operation).paginate(Bucket=self._bucket, **arguments)

    def _stored(self, entry: dict[str, Any]) -> Stored:
        written_at = to_instant(entry["LastModified"])
        return Stored(
            key=entry["Key"].removeprefix(self._root),
            size=entry["Size"],
            written_at=written_at,
            storage_class=(entry.get("StorageClass") or "standard").lower(),
            version=entry.get("ETag", ""),
            tiered_at=written_at,
        )


def _picked(head: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: head[name] for name in names if name in head}
