"""The genotype store: packed calls or dosages, with their variants, people and counts.

The people of the first conversion are in the root group. Each append adds a group of its own, which
counts only once the root's header lists it. If its people are the first to name some allele, it
has a `variant_allele` that supersedes earlier ones.
"""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tlprs_zarr import budget, files
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.stores import base
from tlprs_zarr.stores.base import Kind, Variable
from tlprs_zarr.stores.columns import Columns
from tlprs_zarr.stores.genotype_shards import Grid, ShardedCalls, ShardReader
from tlprs_zarr.stores.variants import READING_BYTES, read_variants

if TYPE_CHECKING:
    import xarray as xr

KIND = Kind("genotypes", 1)
APPENDED_KIND = Kind("appended people", 1)
APPENDED_PREFIX = "appended_"

SCHEMA = {
    "call_packed": Variable(
        ("variants", "sample_bytes"),
        np.uint8,
        "Four people a byte, lowest bits first: 0 two copies, 1 missing, 2 one copy, 3 none",
    ),
    "call_dosage_steps": Variable(
        ("variants", "samples"), np.uint16, "Dosage in steps of 1/16384; 65535 is missing"
    ),
    "sample_id": Variable(("samples",), str, "Individual ID"),
    "sample_table": Variable(("table_bytes",), np.uint8, "All of the sample file, as Parquet"),
    "variant_copies": Variable(("variants",), np.float64, "Sum of the counted allele's dosages"),
    "variant_called": Variable(("variants",), np.int32, "People whose call is not missing"),
    "variant_info": Variable(("variants",), np.float32, "Imputation quality"),
}


def calls_name(has_dosages: bool) -> str:
    return "call_dosage_steps" if has_dosages else "call_packed"


def appended_folders(url: str) -> set[str]:
    """The folders of appends, finished or not."""
    names = [name for name in files.children(url) if name.startswith(APPENDED_PREFIX)]
    headers = {name: base.read_header(f"{url}/{name}") or {} for name in names}
    return {name for name, header in headers.items() if header.get("kind") == APPENDED_KIND.name}


def batch_calls(url: str, header: Mapping[str, Any]) -> tuple[ShardedCalls, ...]:
    grids = [(batch["folder"], Grid(**batch["grid"])) for batch in header["batches"]]
    return tuple(
        ShardedCalls(url, f"{folder}/{calls_name(grid.has_dosages)}".lstrip("/"), grid)
        for folder, grid in grids
    )


def batch_groups(path: files.Path) -> list[Columns]:
    root = Columns.open(path, KIND)
    folders = [f"{root.url}/{batch['folder']}" for batch in root.header["batches"][1:]]
    for folder in folders:
        if not base.is_store(folder):
            raise base.damaged(root.url, f"{files.base_name(folder)} is missing")
    return [root, *(Columns.open(folder, APPENDED_KIND) for folder in folders)]


def read_people(groups: list[Columns]) -> pl.DataFrame:
    tables = [pl.read_parquet(group.numbers("sample_table").tobytes()) for group in groups]
    return pl.concat(tables, how="diagonal", rechunk=True)


def open_genotype_store(path: files.Path) -> Genotypes:
    """A store as a cohort. Its variants have two more columns, `copies` and `called`."""
    groups = batch_groups(path)
    url, header = groups[0].url, groups[0].header
    batches = batch_calls(url, header)
    rows = batches[0].grid.variants + sum(batch.grid.people for batch in batches)
    budget.require(READING_BYTES * rows, f"Reading {files.shown(path)}")
    columns = {
        name: sum(group.numbers(f"variant_{name}") for group in groups)
        for name in ("copies", "called")
    }
    if "variant_info" in groups[0].arrays:
        columns["info"] = groups[0].numbers("variant_info")
    return Genotypes(
        name=files.shown(path),
        variants=read_variants(*groups).hstack(pl.DataFrame(columns, nan_to_null=True)),
        people=read_people(groups),
        has_dosages=batches[0].grid.has_dosages,
        rows=partial(ShardReader, batches),
        files=[f"{url}/{base.ROOT}"],
        identity=[{"name": files.base_name(url), "store": base.digest(header)}],
        build=header["build"],
        people_step=max(batches, key=lambda batch: batch.grid.people).grid.chunk_people,
    )


def open_genotypes(path: files.Path, *, chunks: Mapping[str, int] | None = None) -> "xr.Dataset":
    """Open a genotype store as a lazy Dataset with sgkit's names and conventions.

    Parameters
    ----------
    path
        A store that `convert` made: a local path or an fsspec URL.
    chunks
        Sizes of the dask chunks along 'variants' and 'samples'; -1 for a single chunk.

    Returns
    -------
    xarray.Dataset
        `call_genotype` (unphased; -1 if missing; the nearest call where the store has dosages),
        its mask, `call_dosage` (of the second allele; NaN if missing), and the `variant_*` and
        `sample_*` variables. Appended people follow the others.
    """
    from tlprs_zarr.stores.genotype_view import lazy_dataset

    return lazy_dataset(files.absolute(path), chunks or {})
