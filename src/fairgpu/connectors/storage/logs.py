"""Reading a bucket's access logs for the last read of each prefix."""

from collections.abc import Container

from fairgpu.connectors.storage.files import Files
from fairgpu.formats.bucket_logs import gcs_requests, s3_requests
from fairgpu.model.units import DAY
from fairgpu.settings.places import Place, Provider
from fairgpu.settings.storage import StorageSource
from fairgpu.zombies.storage.prefixes import Logged, prefix_of

_MARGIN = 7 * DAY
"""Logs from just before the window show that logging was on when it began."""


def read_logs(source: StorageSource, prefixes: Container[str], start: int, end: int) -> Logged:
    assert source.logs is not None
    files = Files(
        Place(url=source.logs, region=source.region, role=source.role, endpoint=source.endpoint)
    )
    requests = s3_requests if source.where.provider is Provider.S3 else gcs_requests
    bucket, root, logged = source.where.bucket, source.key_root, Logged(start, end)
    for file in files:
        if file.modified < start - _MARGIN:
            continue
        for request in requests(files.lines(file)):
            if request is not None and request.bucket != bucket:
                continue
            logged.lines += 1
            if request is None:
                logged.bad_lines += 1
                continue
            logged.saw(request.at)
            for key in set(request.read):
                prefix = prefix_of(key.removeprefix(root), source.depth)
                if key.startswith(root) and prefix in prefixes:
                    logged.read_at[prefix] = max(request.at, logged.read_at.get(prefix, 0))
    return logged
