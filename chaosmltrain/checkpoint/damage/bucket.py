"""Damage and restore an object in Cloud Storage.

Every change names the generation that it expects, so it fails if the trainer wrote first. A damaged object
names its copy in its metadata, which is how an undo knows it, even if the reply to the upload was lost.
"""

import base64
import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.checkpoint.damage.harm import Damage, Harm
from chaosmltrain.gcp.calls import ONCE, Refused, call
from chaosmltrain.storage.gcs import GcsStore

_MARK = "chaosmltrain-original"
_ABSENT = 0
_PRECONDITION_FAILED = 412
_CHUNK_BYTES = 8 << 20
_WRITE = "storage.objects.create and storage.objects.delete"
_PROPERTIES = ("content_type", "cache_control", "content_disposition", "content_language", "metadata")


class BucketHands:
    def __init__(self, damage: Damage, access: Access) -> None:
        self._damage, self._store = damage, GcsStore(damage.file, access)
        self._generation = int(damage.version.partition(":")[0])

    def keep_copy(self) -> str:
        file, copy = self._damage.file, self._damage.copy
        original = self._store.get_blob(file)
        if original is None or original.generation != self._generation:
            raise Problem(f"Nothing was damaged: {file} changed before it was copied.")
        self._rewrite(original, copy, _ABSENT)
        if not original.crc32c or self._crc(self._store.get_blob(copy)) != self._crc(original):
            raise Problem(f"Nothing was damaged: the copy of {file} differs from it.")
        return self._crc(original)

    def inflict(self) -> None:
        damage, options = self._damage, {"if_generation_match": self._generation, **ONCE}

        def upload() -> None:
            blob = self._store.blob(damage.file)
            blob.metadata, blob.chunk_size = {_MARK: damage.copy}, _CHUNK_BYTES
            content = io.BufferedReader(_Harmed(self._store, damage.copy, damage.harm))
            blob.upload_from_file(content, size=damage.harm.size_after, **options)

        def delete() -> None:
            self._store.blob(damage.file).delete(**options)

        if not _change(f"damage {damage.file}", delete if damage.mode == "hide" else upload):
            raise Problem(f"Nothing was damaged: {damage.file} changed while it was copied.")

    def is_damaged(self) -> bool:
        return self._is_marked(self._store.get_blob(self._damage.file))

    def restore(self) -> bool:
        file, crc = self._damage.file, self._damage.crc32c
        copy, now = self._store.get_blob(self._damage.copy), self._store.get_blob(file)
        if self._crc(copy) != crc:
            raise Problem(f"Cannot restore {file}: its copy {self._damage.copy} is missing or has changed.")
        if not (now is None if self._damage.mode == "hide" else self._is_marked(now)):
            return False
        written = self._rewrite(copy, file, now.generation if now else _ABSENT)
        now = self._store.get_blob(file)
        if self._is_marked(now) or (now is None and not written and self._damage.mode == "hide"):
            raise Problem(f"{file} could not be restored from its copy {self._damage.copy}.")
        return self._crc(now) == crc

    def clear_away(self) -> None:
        copy = self._damage.copy
        if self._store.get_blob(copy) is not None:
            _change(f"remove {copy}", lambda: self._store.blob(copy).delete(**ONCE))

    def _is_marked(self, blob: Any) -> bool:
        return blob is not None and (blob.metadata or {}).get(_MARK) == self._damage.copy

    def _crc(self, blob: Any) -> str:
        whole = blob is not None and blob.size == self._damage.size
        return base64.b64decode(blob.crc32c or "").hex() if whole else ""

    def _rewrite(self, source: Any, url: str, expected: int) -> bool:
        """Copy inside the service, which takes several calls for a large object."""
        target, token = self._store.blob(url), None
        for name in _PROPERTIES:
            if value := getattr(source, name):
                setattr(target, name, value)
        options = {"if_generation_match": expected, "if_source_generation_match": source.generation, **ONCE}

        def advance() -> None:
            nonlocal token
            token = target.rewrite(source, token=token, **options)[0]

        while _change(f"write {url}", advance):
            if token is None:
                return True
        return False


def _change(what: str, send: Callable[[], None]) -> bool:
    """False if the object was no longer the expected one."""
    try:
        with suppress(Missing):
            call(what, send, _WRITE)
            return True
    except Refused as refusal:
        if refusal.code != _PRECONDITION_FAILED:
            raise
    return False


class _Harmed(io.RawIOBase):
    """The damaged content, made from the copy as it is read."""

    def __init__(self, store: GcsStore, copy: str, harm: Harm) -> None:
        self._store, self._copy, self._harm, self._position = store, copy, harm, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._harm.size_after)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._harm.size_after - self._position)
        content = self._harm.apply(self._position, self._store.read(self._copy, self._position, length))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
