"""Genotypes as the shards of a Zarr array, read and written directly.

zarr-python opens these arrays too, but spends longer on a 64 kB chunk than scoring it takes.
A shard is an index of (offset, length) pairs and then its chunks, each a Zstandard frame. The index
and every chunk end in a CRC-32C.
"""

import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import zstandard

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes.ranges import read_ranges
from tlprs_zarr.kernels.checksums import are_intact
from tlprs_zarr.kernels.genotypes import Rows, empty_tile
from tlprs_zarr.kernels.runs import copy_runs
from tlprs_zarr.stores import page_cache
from tlprs_zarr.stores.base import damaged
from tlprs_zarr.stores.columns import checksum

_CHUNK_PEOPLE = 16384
_LEAST_CHUNK_BYTES = 1 << 14
_SHARD_BYTES = 1 << 23
_MOST_SHARD_VARIANTS = 16384
_MOST_TILE_BYTES = 1 << 27
_NO_CHUNK = 2**64 - 1
# Magic number, descriptor, content size and block header of a frame that holds its bytes as is.
_PLAIN_HEADER = 12
_CONCURRENT_SHARDS = 16
_SAMPLE_STEP, _RUN_SHARE = 16, 0.6


def row_bytes(people: int, has_dosages: bool) -> int:
    return 2 * people if has_dosages else (people + 3) // 4


@dataclass(frozen=True)
class Grid:
    """How some people's genotypes are cut up. A shard is one chunk wide."""

    variants: int
    people: int
    has_dosages: bool
    chunk_people: int
    chunk_variants: int
    shard_variants: int

    @classmethod
    def choose(cls, variants: int, people: int, has_dosages: bool, read_at_once: int) -> "Grid":
        """The grid for a source that is read `read_at_once` people at a time."""
        columns = -(-people // _CHUNK_PEOPLE)
        chunk_people = -(-people // (4 * columns)) * 4
        width = row_bytes(chunk_people, has_dosages)
        height = 4 if has_dosages else 16
        while height < 256 and height * width < _LEAST_CHUNK_BYTES:
            height *= 2
        affordable = _MOST_TILE_BYTES // row_bytes(min(read_at_once, people), has_dosages)
        most = min(_SHARD_BYTES // width, _MOST_SHARD_VARIANTS, affordable)
        chunks = min(1 << max(most // height, 1).bit_length() - 1, -(-variants // height))
        return cls(variants, people, has_dosages, chunk_people, height, chunks * height)

    @property
    def width(self) -> int:
        """Bytes in a row of a chunk."""
        return row_bytes(self.chunk_people, self.has_dosages)

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_variants * self.width

    @property
    def shard_chunks(self) -> int:
        return self.shard_variants // self.chunk_variants

    @property
    def index_bytes(self) -> int:
        return 16 * self.shard_chunks + 4


@dataclass(frozen=True)
class ShardedCalls:
    """The array `name` of the store at `url`."""

    url: str
    name: str
    grid: Grid

    @property
    def first_shard(self) -> str:
        return f"{self.url}/{self._key(0, 0)}"

    def write(self, tile: np.ndarray, shard: int, first_person: int, compress_every: int) -> None:
        """Write the shards that a tile covers, compressing every so many chunks (or 0) at least."""
        content, width = tile.view(np.uint8), self.grid.width
        size = self.grid.variants * row_bytes(self.grid.people, self.grid.has_dosages)
        is_too_large = page_cache.is_too_large(self.url, size)
        for number, offset in enumerate(range(0, content.shape[1], width)):
            encoded = _encode(content[:, offset : offset + width], self.grid, compress_every)
            key = self._key(shard, first_person // self.grid.chunk_people + number)
            files.write_bytes(f"{self.url}/{key}", encoded.data)
            if is_too_large:
                page_cache.release(f"{self.url}/{key}")

    def read_into(
        self, tile: np.ndarray, place: int, rows: np.ndarray, start: int, stop: int
    ) -> None:
        """Copy ascending `rows` of people `start` to `stop` into a tile, from person `place`."""
        step, shards = self.grid.chunk_people, rows // self.grid.shard_variants
        bounds = [0, *np.flatnonzero(np.diff(shards)) + 1, len(rows)]
        pieces = list(product(range(start // step, (stop - 1) // step + 1), pairwise(bounds)))
        keys = [self._key(shards[top], column) for column, (top, _) in pieces]
        wanted = [rows[top:bottom] for _, (top, bottom) in pieces]
        # A dosage is as long as eight calls.
        calls = 8 if self.grid.has_dosages else 1
        with ThreadPoolExecutor(_CONCURRENT_SHARDS) as pool:
            fetched = (map if files.is_local(self.url) else pool.map)(self._fetch, keys, wanted)
            for (column, (top, bottom)), found in zip(pieces, fetched, strict=True):
                first, last = max(start, column * step), min(stop, (column + 1) * step)
                run = first - column * step, place + first - start, last - first
                copy_runs(*found, tile[top:bottom].view(np.uint8), *(int(calls * n) for n in run))

    def read_in_place(self, rows: np.ndarray, start: int, stop: int) -> Rows | None:
        """The rows where they were read, if they begin a single shard's. Otherwise None."""
        grid = self.grid
        (column, skipped), shard = divmod(start, grid.chunk_people), rows[0] // grid.shard_variants
        is_within = stop <= min(start + grid.chunk_people, grid.people)
        if skipped or not is_within or rows[-1] // grid.shard_variants != shard:
            return None
        content, starts = self._fetch(self._key(shard, column), rows)
        if not grid.has_dosages:
            return Rows(content, starts)
        if (starts % 2).any():  # After a compressed chunk of odd length.
            tile = empty_tile(len(rows), stop - start, has_dosages=True)
            copy_runs(content, starts, tile.view(np.uint8), 0, 0, 8 * (stop - start))
            return Rows.of(tile)
        return Rows(content[: len(content) // 2 * 2].view(np.uint16), starts // 2)

    def _key(self, shard: int, column: int) -> str:
        return f"{self.name}/c/{shard}/{column}"

    def _fetch(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Checked bytes, and where each row starts in them."""
        grid = self.grid
        chunk, row_in_chunk = np.divmod(rows % grid.shard_variants, grid.chunk_variants)
        is_first = np.concatenate([[True], chunk[1:] != chunk[:-1]])
        index = self._read(key, np.array([0]), np.array([grid.index_bytes]))
        starts, lengths = index[:-4].view("<i8").reshape(-1, 2)[chunk[is_first]].T
        packed = np.flatnonzero(lengths != _PLAIN_HEADER + grid.chunk_bytes + 4)
        content = self._read(key, starts, lengths, len(packed) * grid.chunk_bytes)
        ends = np.cumsum(lengths)
        places = ends - lengths + _PLAIN_HEADER
        if len(packed):
            places[packed] = ends[-1] + np.arange(len(packed)) * grid.chunk_bytes
            targets = content[ends[-1] :].reshape(len(packed), -1)
            _decompress(content, (ends - lengths)[packed], ends[packed], targets)
        return content, places[np.cumsum(is_first) - 1] + row_in_chunk * grid.width

    def _read(
        self, key: str, starts: np.ndarray, lengths: np.ndarray, spare: int = 0
    ) -> np.ndarray:
        if starts.min() < 0:
            raise damaged(self.url, f"a chunk of {key} is missing")
        path = f"{self.url}/{key}"
        try:
            content = read_ranges(path, starts, lengths, spare)
        except TlprsError:
            cause = "cut short" if files.exists(path) else "missing"
            raise damaged(self.url, f"the shard {key} is {cause}") from None
        if not are_intact(content, np.concatenate([[0], np.cumsum(lengths)])):
            raise damaged(self.url, f"a chunk of {key} fails its checksum")
        return content


@dataclass(frozen=True)
class ShardReader:
    """Reads some variants of batches of people, one batch after another."""

    batches: tuple[ShardedCalls, ...]
    rows: np.ndarray

    def read(self, start: int, stop: int) -> np.ndarray:
        tile = empty_tile(len(self.rows), stop - start, self.batches[0].grid.has_dosages)
        offset = 0
        for batch in self.batches:
            first, last = max(start, offset), min(stop, offset + batch.grid.people)
            if first < last and len(self.rows):
                batch.read_into(tile, first - start, self.rows, first - offset, last - offset)
            offset += batch.grid.people
        return tile

    def read_rows(self, start: int, stop: int) -> Rows:
        """`read`, without a copy where that can be."""
        found = self.batches[0].read_in_place(self.rows, start, stop) if len(self.rows) else None
        return found or Rows.of(self.read(start, stop))


def _decompress(
    content: np.ndarray, starts: np.ndarray, stops: np.ndarray, targets: np.ndarray
) -> None:
    decompressor = zstandard.ZstdDecompressor()
    for target, start, stop in zip(targets, starts.tolist(), stops.tolist(), strict=True):
        decompressor.stream_reader(content[start : stop - 4].data).readinto(target.data)


def _encode(content: np.ndarray, grid: Grid, compress_every: int) -> np.ndarray:
    shard = np.empty(grid.index_bytes + grid.shard_chunks * (grid.chunk_bytes + 16), np.uint8)
    index = np.full((grid.shard_chunks, 2), _NO_CHUNK, "<u8")
    start = grid.index_bytes
    for number, frame in enumerate(_frames(content, grid, compress_every)):
        index[number] = start, len(frame) + 4
        start = _seal(shard, start, frame)
    _seal(shard, 0, index.reshape(-1).view(np.uint8))
    return shard[:start]


def _frames(content: np.ndarray, grid: Grid, compress_every: int) -> Iterator[np.ndarray]:
    size, compressor = grid.chunk_bytes, zstandard.ZstdCompressor(level=1)
    plain = np.zeros(_PLAIN_HEADER + size, np.uint8)
    header = zstandard.FRAME_HEADER + struct.pack("<BII", 0xA0, size, size << 3 | 1)[:8]
    plain[:_PLAIN_HEADER] = np.frombuffer(header, np.uint8)
    chunk = plain[_PLAIN_HEADER:].reshape(grid.chunk_variants, grid.width)
    for number, top in enumerate(range(0, len(content), grid.chunk_variants)):
        rows = content[top : top + grid.chunk_variants]
        chunk[: len(rows), : rows.shape[1]] = rows
        chunk[len(rows) :] = 0
        frame = plain
        is_due = compress_every and number % compress_every == 0
        if is_due or len(rows) < len(chunk) or _is_mostly_runs(chunk):
            frame = np.frombuffer(compressor.compress(chunk.data), np.uint8)
        # Readers know a plain frame by its length.
        yield frame if len(frame) < len(plain) else plain


def _is_mostly_runs(chunk: np.ndarray) -> bool:
    """Rare variants shrink many times over, and are quick to decompress."""
    words = chunk.reshape(-1)[: chunk.size // 8 * 8].view(np.uint64)
    same = words[:-1:_SAMPLE_STEP] == words[1::_SAMPLE_STEP]
    return bool(np.count_nonzero(same) > _RUN_SHARE * len(same))


def _seal(shard: np.ndarray, start: int, content: np.ndarray) -> int:
    """Place bytes and their checksum, and return where they end."""
    stop = start + len(content)
    shard[start:stop] = content
    shard.data[stop : stop + 4] = checksum(content.data)
    return stop + 4
