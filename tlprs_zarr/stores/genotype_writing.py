"""Writing a batch of people into a genotype store."""

import io
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
import zarr
from zarr.codecs import Crc32cCodec, ShardingCodecIndexLocation, ZstdCodec

from tlprs_zarr.stores import zarr_io
from tlprs_zarr.stores.genotype_shards import Grid, ShardedCalls
from tlprs_zarr.stores.genotypes import SCHEMA, calls_name
from tlprs_zarr.stores.texts import write_texts
from tlprs_zarr.stores.variant_writing import write_variants


def create_calls(group: zarr.Group, url: str, grid: Grid) -> ShardedCalls:
    """Declare the array that tasks will fill. Shards that an interrupted run has written stay."""
    name = calls_name(grid.has_dosages)
    if name not in group:
        per_column = 1 if grid.has_dosages else 4
        columns = grid.chunk_people // per_column
        group.create_array(
            name,
            shape=(grid.variants, -(-grid.people // per_column)),
            dtype=SCHEMA[name].dtype,
            chunks=(grid.chunk_variants, columns),
            shards={
                "shape": (grid.shard_variants, columns),
                "index_location": ShardingCodecIndexLocation.start,
            },
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=SCHEMA[name].dimensions,
            attributes={"comment": SCHEMA[name].comment},
        )
    return ShardedCalls(url, name, grid)


def write_variant_table(group: zarr.Group, variants: pl.DataFrame) -> None:
    write_variants(group, variants)
    if "info" in variants.columns:
        zarr_io.write_arrays(group, SCHEMA, {"variant_info": variants["info"].to_numpy()})


def write_people(
    group: zarr.Group, people: pl.DataFrame, copies: np.ndarray, called: np.ndarray
) -> None:
    """Write a batch's people, and each variant's counts among them."""
    table = io.BytesIO()
    people.write_parquet(table, statistics=False)
    values = {
        "sample_table": np.frombuffer(table.getbuffer(), np.uint8),
        "variant_copies": copies,
        "variant_called": called,
    }
    zarr_io.write_arrays(group, SCHEMA, values)
    write_texts(group, SCHEMA, {"sample_id": people.select("iid")})


def describe_batch(folder: str, grid: Grid, people: pl.DataFrame) -> dict[str, Any]:
    """An entry of the header's `batches`. The root's folder is ''."""
    return {"folder": folder, "grid": asdict(grid), "columns": people.columns}
