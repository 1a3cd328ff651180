"""Zarr arrays of text, written straight from polars.

Through zarr-python each text would become a Python string, which for millions of variants or
people takes longer than scoring them, and five times the room.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
import zarr
import zstandard
from zarr.codecs import ZstdCodec

from tlprs_zarr import files
from tlprs_zarr.formats.parquet import encode_texts
from tlprs_zarr.stores import base, zarr_io
from tlprs_zarr.stores.columns import checksum, chunk_keys


def write_texts(
    group: zarr.Group, schema: Mapping[str, base.Variable], values: Mapping[str, pl.DataFrame]
) -> None:
    """Write whole arrays, each from a frame without nulls: one column, or one for each of a row."""
    url = zarr_io.url_of(group.store)

    def write(name: str) -> None:
        table, variable = values[name], schema[name]
        shape, rows = table.shape[: len(variable.dimensions)], min(len(table), base.ROWS_PER_CHUNK)
        compressors = [ZstdCodec(level=1)]
        chunks = max(rows, 1), *shape[1:]
        zarr_io.create_array(group, name, variable, shape, chunks, compressors=compressors)
        for key, part in zip(
            chunk_keys(name, shape, chunks), table.iter_slices(chunks[0]), strict=True
        ):
            by_row = np.arange(len(part) * part.width).reshape(part.width, -1).T.ravel()
            texts = pl.concat(part.get_columns(), rechunk=True).gather(by_row)
            # A chunk is its number of texts and then the texts, with empty ones to fill the last.
            count = rows * part.width
            content = count.to_bytes(4, "little") + encode_texts(texts)
            frame = zstandard.compress(content + bytes(4 * (count - len(texts))), 1)
            files.write_bytes(f"{url}/{key}", frame + checksum(frame))

    files.at_once(url, write, values)
