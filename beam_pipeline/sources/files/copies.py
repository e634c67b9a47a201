"""Copies of files that can be reached only in one pass, kept in staging so that many workers can read them."""

import contextlib
from typing import IO

from beam_pipeline.sources.files.tree import File
from beam_pipeline.staging.files import Staging

_PACK_BYTES = 64 << 20


class Copies(contextlib.ExitStack):
    """The copies can be read once the `with` block has ended."""

    def __init__(self, staging: Staging) -> None:
        super().__init__()
        self._staging = staging
        self._pack: tuple[str, IO[bytes]] | None = None

    def add(self, file: File, data: bytes) -> File:
        """Returns the file, with the place of its copy."""
        if self._pack is None or self._pack[1].tell() > _PACK_BYTES:
            self.close()
            self._pack = self.enter_context(self._staging.create())
        name, pack = self._pack
        offset = pack.tell()
        pack.write(data)
        return file._replace(container=self._staging.path(name), offset=offset, size=len(data))
