"""Tables of scores, written a block of people at a time."""

import gzip
import io
from collections.abc import Callable, Iterable

import polars as pl

from tlprs_zarr import files
from tlprs_zarr.formats.parquet import write_parquet

_FORMULA_STARTS = r"^([=+\-@\t\r])"
_CHUNK_CELLS = 1 << 16


def as_text(name: str) -> str:
    """A name that a spreadsheet will not take for a formula."""
    return str(guarded(pl.Series([name])).item())


def guarded(text: pl.Series) -> pl.Series:
    return text.str.replace(_FORMULA_STARTS, "'$1")


def is_parquet(path: str) -> bool:
    return files.base_name(path).lower().endswith((".parquet", ".pq"))


def separator(path: str) -> str:
    return "," if files.base_name(path).lower().removesuffix(".gz").endswith(".csv") else "\t"


def write_table(
    path: str, blocks: Iterable[pl.DataFrame], write: Callable[[bytes], object]
) -> None:
    """Pass the bytes of one table to `write`, in the format that `path` names."""
    if is_parquet(path):
        write_parquet(blocks, write)
        return
    for number, block in enumerate(blocks):
        text = io.BytesIO()
        if number == 0:
            header = guarded(pl.Series(block.columns)).to_frame().transpose()
            header.write_csv(text, separator=separator(path), include_header=False)
        # Polars formats each chunk of a frame in a thread of its own.
        block = pl.concat(block.iter_slices(_CHUNK_CELLS // block.width + 1), rechunk=False)
        block.write_csv(text, separator=separator(path), include_header=False, null_value="NA")
        is_gzip = files.base_name(path).lower().endswith(".gz")
        write(gzip.compress(text.getbuffer(), 1, mtime=0) if is_gzip else text.getvalue())
