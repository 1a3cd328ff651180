"""The whole arrays that describe a store's variants and people, read straight from their chunks.

Through zarr-python each text would become a Python string, and importing it takes a tenth of a
small job's time. A chunk is some whole rows, as a Zstandard frame and its CRC-32C.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

import google_crc32c
import numpy as np
import polars as pl
import zstandard

from tlprs_zarr import files
from tlprs_zarr.formats.parquet import decode_texts
from tlprs_zarr.stores import base

Part = TypeVar("Part")


@dataclass(frozen=True)
class Columns:
    """A finished store."""

    url: str
    header: dict[str, Any]
    # Each array's Zarr metadata.
    arrays: dict[str, Any]

    @classmethod
    def open(cls, path: files.Path, kind: base.Kind) -> "Columns":
        root = base.finished_root(path, kind)
        arrays = root["consolidated_metadata"]["metadata"]
        return cls(files.absolute(path), root["attributes"]["tlprs"], arrays)

    def numbers(self, name: str) -> np.ndarray:
        array = self.arrays[name]
        dtype = np.dtype(array["data_type"]).newbyteorder("<")
        parts = self._chunks(name, lambda content, count: np.frombuffer(content, dtype, count))
        values = np.concatenate([np.empty(0, dtype), *parts])
        return values[: prod(array["shape"])].reshape(array["shape"])

    def texts(self, name: str) -> pl.DataFrame:
        """A column for each text of a row."""
        shape = self.arrays[name]["shape"]
        # A chunk begins with its number of texts.
        parts = self._chunks(name, lambda content, count: decode_texts(content[4:], count))
        texts = pl.concat([pl.Series(dtype=pl.String), *parts], rechunk=True)[: prod(shape)]
        width = prod(shape[1:])
        return pl.DataFrame({str(at): texts.gather_every(width, at) for at in range(width)})

    def _chunks(self, name: str, decode: Callable[[bytes, int], Part]) -> list[Part]:
        array = self.arrays[name]
        chunks = array["chunk_grid"]["configuration"]["chunk_shape"]

        def read(key: str) -> Part:
            if (stored := files.read_if_present(f"{self.url}/{key}")) is None:
                raise base.damaged(self.url, f"the chunk {key} is missing")
            if len(stored) <= 4 or checksum(stored[:-4]) != stored[-4:]:
                raise base.damaged(self.url, f"a chunk of {name} fails its checksum")
            return decode(zstandard.decompress(stored[:-4]), prod(chunks))

        return files.at_once(self.url, read, chunk_keys(name, array["shape"], chunks))


def chunk_keys(name: str, shape: Sequence[int], chunks: Sequence[int]) -> list[str]:
    rows = range(-(-shape[0] // chunks[0]))
    return [f"{name}/c/{row}" + "/0" * (len(shape) - 1) for row in rows]


def checksum(content: bytes | memoryview) -> bytes:
    return int(google_crc32c.value(np.frombuffer(content, np.uint8))).to_bytes(4, "little")
