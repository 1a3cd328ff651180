"""Copying a cohort into shards. Each tile becomes whole shards, so nothing is rechunked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tlprs_zarr import files
from tlprs_zarr.formats.genotypes.reader import Genotypes, TileReader
from tlprs_zarr.kernels.genotypes import count_alleles, to_dosage_tile
from tlprs_zarr.pipeline.job import Arrays, Job
from tlprs_zarr.stores.genotype_shards import Grid, ShardedCalls, ShardReader, row_bytes

_TILE_PEOPLE = 1 << 16
_MOST_TASKS = 2048
# Upper estimates: what a variant or a person adds to a store besides genotypes, and the share of
# its size that hard calls keep when compressed.
_TABLE_BYTES, _COMPRESSED_SHARE = 50, 0.8
_FEWEST_COMPRESSED = 64


@dataclass(frozen=True)
class _Packing:
    """One task: some rows of shards, with the reader of each."""

    calls: ShardedCalls
    readers: dict[int, TileReader]
    tile_people: int
    compress_every: int


def choose_grid(genotypes: Genotypes, has_dosages: bool = False) -> Grid:
    """The grid for a cohort, as dosages if it has any or `has_dosages` is set."""
    shape = len(genotypes.variants), len(genotypes.people)
    return Grid.choose(*shape, has_dosages or genotypes.has_dosages, _read_at_once(genotypes))


def task_bytes(genotypes: Genotypes, grid: Grid) -> int:
    tile = grid.shard_variants * row_bytes(_tile_people(genotypes, grid), grid.has_dosages)
    shard = grid.shard_variants * grid.width
    return int(2 * tile + 3 * shard + genotypes.working_bytes_per_person * grid.people)


def pack(job: Job, genotypes: Genotypes, calls: ShardedCalls, *, compress: bool) -> Arrays:
    """Fill an array on the cluster, and return each variant's `copies` and `called`."""
    compress_every = 1 if compress else _sparest_compression(calls)
    return job.gather(
        "Converting",
        _pack,
        _tasks(genotypes, calls, compress_every),
        count=len(_shard_runs(calls.grid)),
        task_bytes=task_bytes(genotypes, calls.grid),
        layout=compress_every,
    )


def pack_on_client(job: Job, genotypes: Genotypes, calls: ShardedCalls) -> None:
    job.cluster.require_memory(task_bytes(genotypes, calls.grid), f"Copying {genotypes.name}")
    for task in _tasks(genotypes, calls, _sparest_compression(calls)):
        _pack(task)


def packed_view(genotypes: Genotypes, calls: ShardedCalls, kept: np.ndarray) -> Genotypes:
    """The cohort as read from shards that hold its ascending rows `kept`."""
    return replace(
        genotypes,
        rows=lambda rows: ShardReader((calls,), np.searchsorted(kept, rows)),
        files=[calls.first_shard],
        people_step=calls.grid.chunk_people,
        working_bytes_per_person=0.0,
    )


def _sparest_compression(calls: ShardedCalls) -> int:
    """One chunk in how many to compress, so that the store is still smaller than a .bed; or 0.

    From a local disk, decompressing common variants takes several times as long as scoring them.
    """
    grid = calls.grid
    if not files.is_local(calls.url):
        return 1
    if grid.has_dosages:  # No .bed holds these.
        return 0
    saving = (1 - _COMPRESSED_SHARE) * grid.variants * grid.people / 4
    overhead = _TABLE_BYTES * (grid.variants + grid.people) + 100_000
    return int(np.clip(saving // overhead, 1, _FEWEST_COMPRESSED))


def _read_at_once(genotypes: Genotypes) -> int:
    return max(genotypes.people_step or len(genotypes.people), _TILE_PEOPLE)


def _tile_people(genotypes: Genotypes, grid: Grid) -> int:
    return min(-(-_read_at_once(genotypes) // grid.chunk_people) * grid.chunk_people, grid.people)


def _shard_runs(grid: Grid) -> list[range]:
    shards = range(-(-grid.variants // grid.shard_variants))
    step = -(-len(shards) // _MOST_TASKS)
    return [shards[start : start + step] for start in shards[::step]]


def _tasks(genotypes: Genotypes, calls: ShardedCalls, compress_every: int) -> Iterator[_Packing]:
    height, variants = calls.grid.shard_variants, calls.grid.variants
    for run in _shard_runs(calls.grid):
        rows = {
            shard: np.arange(shard * height, min((shard + 1) * height, variants)) for shard in run
        }
        readers = {shard: genotypes.rows(own) for shard, own in rows.items()}
        yield _Packing(calls, readers, _tile_people(genotypes, calls.grid), compress_every)


def _pack(task: _Packing) -> Arrays:
    grid, counts = task.calls.grid, dict.fromkeys(task.readers, 0.0)
    for shard, start in product(task.readers, range(0, grid.people, task.tile_people)):
        people = min(task.tile_people, grid.people - start)
        tile = task.readers[shard].read(start, start + people)
        counts[shard] += np.stack(count_alleles(tile, people))
        if grid.has_dosages:
            tile = to_dosage_tile(tile, people)
        task.calls.write(tile, shard, start, task.compress_every)
    copies, called = np.concatenate(list(counts.values()), axis=1)
    return {"copies": copies, "called": called.astype(np.int32)}
