"""The LD store: each block's correlations as a triangle, with frequencies and the panel's size.

Triangles follow one another in one flat array. Blocks are grouped into batches, and each batch
starts on a chunk boundary, so that a task writes and reads whole chunks of its own.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import zarr

from tlprs_zarr import budget, files
from tlprs_zarr.formats.panel import Panel
from tlprs_zarr.kernels import triangles
from tlprs_zarr.stores import base, zarr_io
from tlprs_zarr.stores.base import Variable
from tlprs_zarr.stores.columns import Columns
from tlprs_zarr.stores.variant_writing import write_block_index, write_variants
from tlprs_zarr.stores.variants import READING_BYTES, read_variants

if TYPE_CHECKING:
    import xarray as xr

KIND = base.Kind("ld", 1)

SCHEMA = {
    "variant_allele_frequency": Variable(("variants", "alleles"), np.float64, "In the panel"),
    "block_pair_start": Variable(("blocks",), np.int64, "Where the block's triangle starts"),
    "pair_correlation": Variable(("pairs",), np.float32, "Lower triangles of R, row by row"),
    "pair_half_difference": Variable(
        ("pairs",), np.int16, "LD in the first half of the panel minus R, in steps of 1/32767"
    ),
    "input_variant_fate": Variable(("input_variants",), np.uint8, "Index into the header's fates"),
}

# Readers plan batches as the writer did, so these three are part of the format.
_CHUNK_PAIRS = 1 << 19
_BATCH_PAIRS = 1 << 23
_BATCH_VARIANTS = 1 << 16


def _pairs(sizes: np.ndarray) -> np.ndarray:
    return sizes * (sizes + 1) // 2


@dataclass(frozen=True)
class Batch:
    """The blocks of one task."""

    number: int
    first_block: int
    bounds: np.ndarray  # Each block's first variant in the store, then the end of the last.
    pair_start: int

    @property
    def variants(self) -> slice:
        return slice(int(self.bounds[0]), int(self.bounds[-1]))

    @property
    def block_range(self) -> slice:
        return slice(self.first_block, self.first_block + len(self.bounds) - 1)

    @property
    def num_pairs(self) -> int:
        return int(_pairs(np.diff(self.bounds)).sum())

    def blocks(self) -> Iterator[tuple[slice, slice]]:
        """Each block's variants and pairs, counted from the start of the batch."""
        pair_bounds = np.r_[0, np.cumsum(_pairs(np.diff(self.bounds)))].tolist()
        variant_bounds = (self.bounds - self.bounds[0]).tolist()
        for variants, pairs in zip(pairwise(variant_bounds), pairwise(pair_bounds), strict=True):
            yield slice(*variants), slice(*pairs)

    def read(self, url: str, name: str) -> np.ndarray:
        with zarr_io.checked(url, name):
            pairs = slice(self.pair_start, self.pair_start + self.num_pairs)
            return np.asarray(zarr_io.open_array(url, name)[pairs])

    def write(self, url: str, name: str, values: np.ndarray) -> None:
        """Write what `allocate` made."""
        array = zarr_io.open_array(url, name, writing=True)
        stop = min(self.pair_start + len(values), array.shape[0])
        array[self.pair_start : stop] = values[: stop - self.pair_start]

    def allocate(self, name: str) -> np.ndarray:
        """Zeros for the batch's pairs, up to the end of its last chunk."""
        return np.zeros(_whole_chunks(self.num_pairs), SCHEMA[name].dtype)


def _whole_chunks(num_pairs: int) -> int:
    return -(-num_pairs // _CHUNK_PAIRS) * _CHUNK_PAIRS


def plan_batches(bounds: np.ndarray) -> list[Batch]:
    """Group blocks into batches of like cost."""
    pair_bounds = np.r_[0, np.cumsum(_pairs(np.diff(bounds)))]
    batches: list[Batch] = []
    first = pair_start = 0
    while first < len(bounds) - 1:
        by_pairs = np.searchsorted(pair_bounds, pair_bounds[first] + _BATCH_PAIRS, "right")
        by_variants = np.searchsorted(bounds, bounds[first] + _BATCH_VARIANTS, "right")
        stop = max(first + 1, int(min(by_pairs, by_variants)) - 1)
        batches.append(Batch(len(batches), first, bounds[first : stop + 1], pair_start))
        first, pair_start = stop, pair_start + _whole_chunks(batches[-1].num_pairs)
    return batches


def pair_names(has_halves: bool) -> list[str]:
    return ["pair_correlation", "pair_half_difference"] if has_halves else ["pair_correlation"]


def stored_bytes(batches: list[Batch], has_halves: bool) -> int:
    """The size of the triangles, which is nearly all of a store."""
    width = sum(np.dtype(SCHEMA[name].dtype).itemsize for name in pair_names(has_halves))
    return width * (batches[-1].pair_start + batches[-1].num_pairs)


@dataclass(frozen=True)
class LdStore:
    """An LD store on the client: everything but the triangles."""

    url: str
    name: str
    variants: pl.DataFrame
    frequency: np.ndarray
    bounds: np.ndarray
    panel_size: int | None
    has_halves: bool
    build: str | None
    # How many of the panel's variants were kept, and why the others were not.
    fates: Mapping[str, int]
    fingerprint: str

    @classmethod
    def open(cls, url: files.Path) -> "LdStore":
        group = Columns.open(url, KIND)
        count = group.arrays["variant_id"]["shape"][0]
        budget.require(READING_BYTES * count, f"Reading {files.shown(url)}")
        header, variants = group.header, read_variants(group)
        return cls(
            files.absolute(url),
            files.shown(url),
            variants,
            group.numbers("variant_allele_frequency")[:, 1].copy(),
            np.r_[group.numbers("block_start"), len(variants)],
            *(header[fact] for fact in _FACTS),
        )

    @cached_property
    def batches(self) -> list[Batch]:
        return plan_batches(self.bounds)

    @cached_property
    def scale(self) -> np.ndarray:
        """What turns a per-allele weight into a standardised one."""
        return np.sqrt(2 * self.frequency * (1 - self.frequency))

    @cached_property
    def panel(self) -> Panel:
        """The index that files are matched to."""
        return Panel(self.variants, self.name, self.build, self.frequency)

    def create_pairs(self, group: zarr.Group) -> None:
        """Make the arrays that tasks fill."""
        length = self.batches[-1].pair_start + self.batches[-1].num_pairs
        for name in pair_names(self.has_halves):
            zarr_io.create_array(group, name, SCHEMA[name], [length], [min(length, _CHUNK_PAIRS)])

    def finish(self, group: zarr.Group, input_fate: np.ndarray) -> None:
        """Write the tables, and mark the store as complete."""
        write_variants(group, self.variants)
        write_block_index(group, self.bounds)
        starts = [one.pair_start + pairs.start for one in self.batches for _, pairs in one.blocks()]
        values = {
            "variant_allele_frequency": np.stack([1 - self.frequency, self.frequency], axis=1),
            "block_pair_start": np.array(starts),
            "input_variant_fate": input_fate,
        }
        zarr_io.write_arrays(group, SCHEMA, values)
        zarr_io.finish_store(group, **{fact: getattr(self, fact) for fact in _FACTS})


_FACTS = ("panel_size", "has_halves", "build", "fates", "fingerprint")


def fingerprint(variants: pl.DataFrame, frequency: np.ndarray) -> str:
    """Changes with the variants, their order and their frequencies: what alignment rests on."""
    digest = hashlib.sha256(variants.write_csv().encode())
    digest.update(np.ascontiguousarray(frequency, "<f8").data)
    return digest.hexdigest()[:32]


def open_ld(url: files.Path) -> "xr.Dataset":
    """Open an LD store as a lazy Dataset with sgkit's names. See `ld_matrix` for one block."""
    return zarr_io.open_dataset(url, KIND)


def ld_matrix(dataset: "xr.Dataset", block: int) -> "xr.DataArray":
    """One block's correlation matrix, from the Dataset that `open_ld` or `ld` returns."""
    import xarray as xr

    bounds = np.r_[dataset["block_start"].values, dataset.sizes["variants"]]
    block = range(dataset.sizes["blocks"])[block]
    size, start = int(np.diff(bounds)[block]), int(dataset["block_pair_start"].values[block])
    triangle = dataset["pair_correlation"][start : start + size * (size + 1) // 2].values
    ids: Any = dataset["variant_id"][bounds[block] : bounds[block + 1]].values.astype(object)
    return xr.DataArray(
        triangles.unpack(triangle, np.arange(size), np.float32(1)),
        coords={"variants_0": ids, "variants_1": ids},
        name="correlation",
    )
