"""Writing the variant table and block index of a store."""

import numpy as np
import polars as pl
import zarr

from tlprs_zarr.stores.texts import write_texts
from tlprs_zarr.stores.variants import SCHEMA, split_arrays
from tlprs_zarr.stores.zarr_io import write_arrays


def write_variants(group: zarr.Group, variants: pl.DataFrame) -> None:
    arrays, texts = split_arrays(variants)
    write_arrays(group, SCHEMA, arrays)
    write_texts(group, SCHEMA, texts)


def write_alleles(group: zarr.Group, variants: pl.DataFrame) -> None:
    write_texts(group, SCHEMA, {"variant_allele": split_arrays(variants)[1]["variant_allele"]})


def write_block_index(group: zarr.Group, bounds: np.ndarray) -> None:
    """`bounds` has each block's first variant, and then the number of variants."""
    block = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
    write_arrays(group, SCHEMA, {"block_start": bounds[:-1], "variant_block": block})
