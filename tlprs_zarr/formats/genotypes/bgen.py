"""BGEN 1.1 to 1.3. The format names no reference allele: the first is taken as the other allele."""

import sqlite3
import struct
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import zstandard
from isal import isal_zlib

from tlprs_zarr import budget, files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes import listings, records
from tlprs_zarr.formats.genotypes.ranges import read_range, read_ranges
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.formats.genotypes.sidecars import read_oxford_people, split_at_tabs
from tlprs_zarr.formats.genotypes.temporary import local_path
from tlprs_zarr.formats.text import DAMAGE
from tlprs_zarr.kernels import bgen
from tlprs_zarr.kernels.calls import MALFORMED
from tlprs_zarr.messages import log

_ZLIB, _ZSTD = 1, 2
_HEAD_COLUMNS = ["chrom", "id", "other_allele", "effect_allele"]
# Measured: the most that listing takes for each variant.
_LISTING_BYTES = 250
_HEAD_BYTES = 512
_LONGEST_HEAD = 1 << 27
_INDEX_QUERY = """
    SELECT chromosome, rsid, allele1, allele2, position, number_of_alleles, file_start_position,
        size_in_bytes FROM Variant"""
_INDEX_SCHEMA = dict.fromkeys(_HEAD_COLUMNS, pl.String) | dict.fromkeys(
    ["position", "count", "start", "size"], pl.Int64
)


@dataclass(frozen=True)
class _Header:
    first_record: int
    variants: int
    people: int
    compression: int
    layout: int
    names: list[str] | None

    def walk(self, window: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        fixed_bytes = 6 * self.people if self.layout == 1 and not self.compression else 0
        return bgen.walk_records(records.read_only(window), self.layout, fixed_bytes)


def open_bgen(path: str, sample: str | None) -> Genotypes:
    """Open a BGEN file. Its people are those of the `sample` file if given, or else its own."""
    name, path = files.shown(path), files.absolute(path)
    identity = [files.identity(each) for each in (path, sample) if each]
    size = identity[0]["size"]
    header = _read_header(path, size)
    people = _people(header, sample, name)
    # A damaged count is left for the listing to report.
    budget.require(_LISTING_BYTES * min(header.variants, size // 16), f"Reading {name}")
    sites = _read_index(path, size, header) if files.exists(f"{path}.bgi") else None
    if sites is None:
        sites = _read_heads(path, size, header)
    rows = listings.variant_rows(sites, name)
    bounds = np.append(sites["start"].to_numpy(), size)
    decode = partial(_decode, header.layout, header.compression)
    file = records.RecordFile(path, name, header.people, True, False, decode)
    return Genotypes(
        name=name,
        variants=listings.public_columns(rows),
        people=people,
        has_dosages=True,
        rows=records.RecordIndex(file, records.row_table(rows), bounds).reader,
        files=[path],
        identity=identity,
        people_step=None,
        working_bytes_per_person=48,
    )


def _read_header(path: str, size: int) -> _Header:
    name = files.shown(path)
    start = read_range(path, 0, min(size, 20)).tobytes().ljust(20, b"?")
    offset, length, variants, people, magic = struct.unpack("<4I4s", start)
    if magic not in (b"bgen", bytes(4)) or not 20 <= length <= offset:
        raise TlprsError(f"{name} does not start as a BGEN file does. Check that it is one.")
    if offset + 4 > size:
        raise _truncated(name)
    content = read_range(path, length, offset + 4 - length).tobytes()
    flags = int.from_bytes(content[:4], "little")
    compression, layout = flags & 3, flags >> 2 & 15
    if layout not in (1, 2) or compression > _ZSTD:
        raise TlprsError(f"{name} is not BGEN 1.1, 1.2 or 1.3. Rewrite it with qctool or plink2.")
    names = _embedded_names(content[12:], people, name) if flags >> 31 else None
    return _Header(offset + 4, variants, people, compression, layout, names)


def _embedded_names(content: bytes, count: int, name: str) -> list[str]:
    names, at = [], 0
    try:
        for _ in range(count):
            start = at + 2
            at = start + content[at] + 256 * content[at + 1]
            names.append(content[start:at].decode())
    except (IndexError, UnicodeDecodeError):
        raise TlprsError(f"{name}: the list of people is damaged. Copy the file again.") from None
    return names


def _people(header: _Header, sample: str | None, name: str) -> pl.DataFrame:
    if sample is None:
        if header.names is None:
            raise TlprsError(
                f"{name} does not name its people. Put its .sample file beside it under the same "
                "prefix, or list the .sample file with the genotypes."
            )
        return listings.named_people(header.names, name)
    people = read_oxford_people(sample)
    if len(people) != header.people:
        raise TlprsError(
            f"{files.shown(sample)} lists {len(people):,} people, but {name} holds "
            f"{header.people:,}. Give the .sample file that goes with it."
        )
    if header.names is not None:
        own = pl.Series(header.names)
        for listed in (people["iid"], people["fid"] + "_" + people["iid"]):
            if not listed.equals(own) and listed.sort().equals(own.sort()):
                raise TlprsError(
                    f"{files.shown(sample)} lists the people in another order than {name} itself. "
                    "Give the .sample file that goes with it, or none."
                )
    return people


def _truncated(name: str) -> TlprsError:
    return TlprsError(
        f"{name} is truncated or damaged: it does not hold the variants that its header counts. "
        "Copy it again."
    )


def _sites(found: Sequence[tuple[np.ndarray, ...]], name: str) -> pl.DataFrame:
    starts, positions, text = map(np.concatenate, zip(*found, strict=True))
    sites = split_at_tabs(text.tobytes(), _HEAD_COLUMNS)
    if sites is None:
        raise _truncated(name)
    return sites.with_columns(position=positions, start=starts)


def _read_heads(path: str, size: int, header: _Header) -> pl.DataFrame:
    """List the variants from the records themselves, skipping genotypes where that pays."""
    name, is_local = files.shown(path), files.is_local(path)
    is_wide = size > max(header.variants, 1) * (1 << 15 if is_local else 1 << 21)
    step = length = _HEAD_BYTES if is_wide else 1 << 20 if is_local else 1 << 24
    found, at = [header.walk(np.empty(0, np.uint8))[:3]], header.first_record
    with files.open_binary(path, cache_type="none") as stream:
        while at < size:
            stream.seek(at)
            starts, positions, text, onward = header.walk(np.frombuffer(stream.read(length), "u1"))
            if onward < 0 or (onward == 0 and length > min(size - at, _LONGEST_HEAD)):
                raise _truncated(name)
            found.append((starts + at, positions, text))
            at, length = at + onward, step if onward else 8 * length
    sites = _sites(found, name)
    if at != size or len(sites) != header.variants:
        raise _truncated(name)
    return sites


def _read_index(path: str, size: int, header: _Header) -> pl.DataFrame | None:
    """List the variants from bgenix's index, unless it was made for another file."""
    index = local_path(f"{path}.bgi")
    frames = [pl.DataFrame(schema=_INDEX_SCHEMA)]
    try:
        with closing(sqlite3.connect(f"{Path(index).as_uri()}?immutable=1", uri=True)) as database:
            cursor = database.execute(_INDEX_QUERY)
            while rows := cursor.fetchmany(1 << 16):
                frames.append(pl.DataFrame(rows, _INDEX_SCHEMA, orient="row"))
    except (sqlite3.Error, pl.exceptions.PolarsError):
        del frames[1:]
    sites = pl.concat(frames).sort("start")
    bounds = np.cumsum(np.append(header.first_record, sites["size"].to_numpy()))
    is_whole = 0 < len(sites) == header.variants
    fits = is_whole and np.array_equal(bounds, np.append(sites["start"], size))
    completed = _complete(sites, path, header) if fits else None
    if completed is None:
        log.info(f"{files.shown(path)}.bgi does not describe the file beside it, and is not used.")
    return completed


def _complete(sites: pl.DataFrame, path: str, header: _Header) -> pl.DataFrame | None:
    """Add the alleles beyond the second, which an index lacks, and try it on a few records."""
    is_read = sites["count"].to_numpy() > 2
    is_read[:: len(sites) // 8 + 1] = True
    listed = sites.filter(is_read)
    starts, sizes = listed["start"].to_numpy(), listed["size"].to_numpy()
    lengths = np.minimum(sizes, _HEAD_BYTES)
    heads = np.split(read_ranges(path, starts, lengths), np.cumsum(lengths)[:-1])
    found = []
    for head, start, size in zip(heads, starts, sizes, strict=True):
        parsed = header.walk(head)
        found.append((parsed if parsed[3] else header.walk(read_range(path, start, size)))[:3])
    read = _sites(found, files.shown(path))
    # A file that was lifted over or recoded may keep its offsets.
    same = ["position", "other_allele"]
    if not read.select(same).equals(listed.select(same)):
        return None
    alternates = sites["effect_allele"].scatter(np.flatnonzero(is_read), read["effect_allele"])
    return sites.with_columns(alternates)


def _decode(
    layout: int,
    compression: int,
    content: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> tuple[int, int, int]:
    content = records.read_only(content)
    blocks = bgen.find_blocks(content, offsets, rows, layout, compression > 0)
    if blocks[:, 0].min() < 0:
        return MALFORMED, int(blocks[:, 0].argmin()), -1
    if compression:
        inflate, view = _inflater(compression), content.data
        plain: list[bytes] = []
        for start, stop in blocks.tolist():
            stated = int.from_bytes(view[start - 4 : start], "little")
            try:
                plain.append(inflate(view[start:stop], stated if layout == 2 else 6 * out.shape[1]))
            except DAMAGE:
                return MALFORMED, len(plain), -1
        bounds = np.cumsum([0, *map(len, plain)])
        content = np.frombuffer(b"".join(plain), np.uint8)
        blocks = np.column_stack([bounds[:-1], bounds[1:]])
    return bgen.decode_blocks(content, blocks, rows, layout, out)


def _inflater(compression: int) -> Callable[[memoryview, int], bytes]:
    if compression == _ZLIB:
        return lambda block, size: isal_zlib.decompress(block, bufsize=size + 1)
    return zstandard.ZstdDecompressor().decompress
