"""The model store: a fit's weights, candidates, blocks and the fate of each input row."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.stores import base, zarr_io
from tlprs_zarr.stores.base import Variable
from tlprs_zarr.stores.header import Header
from tlprs_zarr.stores.variants import SCHEMA as VARIANT_VARIABLES
from tlprs_zarr.stores.variants import variant_arrays

if TYPE_CHECKING:
    import xarray as xr

KIND = base.Kind("model", 1)

SCHEMA = VARIANT_VARIABLES | {
    "variant_weight": Variable(("variants",), np.float64, "Delivered weight, per counted allele"),
    "variant_source_weight": Variable(("variants",), np.float64, "Rescaled source, per allele"),
    "variant_frequency": Variable(("variants",), np.float64, "Of the counted allele, or NaN"),
    "variant_block": Variable(("variants",), np.int32, "LD block, or -1 outside the panel"),
    "block_chrom": Variable(("blocks",), str, "Chromosome"),
    "block_first_position": Variable(("blocks",), np.int32, "Position of the first variant"),
    "block_last_position": Variable(("blocks",), np.int32, "Position of the last variant"),
    "block_size": Variable(("blocks",), np.int32, "Panel variants in the block"),
    "block_source_norm": Variable(("blocks",), np.float64, "Sum of squared standardised sources"),
    "block_change_norm": Variable(("blocks",), np.float64, "Sum of squared standardised changes"),
    "candidate_weight": Variable(("candidates", "variants"), np.float32, "Per counted allele"),
    "source_row_fate": Variable(("source_rows",), np.uint8, "Index into the summary's fate_codes"),
    "statistic_row_fate": Variable(
        ("statistic_rows",), np.uint8, "Index into the summary's fate_codes"
    ),
    "panel_variant_fate": Variable(
        ("panel_variants",), np.uint8, "Of its statistic; see fate_codes"
    ),
}
_DIMENSIONS = {"candidate": "candidates", "block": "blocks"}


def _variable(name: str, values: np.ndarray) -> Variable:
    """Methods add columns of their own to the candidates and the blocks."""
    if name in SCHEMA:
        return SCHEMA[name]
    dtype = str if values.dtype.kind in "UOT" else values.dtype
    return Variable((_DIMENSIONS[name.partition("_")[0]],), dtype, "From the method")


def model_dataset(
    variants: pl.DataFrame, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]
) -> "xr.Dataset":
    """A model in memory. The header has its inputs, settings, build and summary."""
    import xarray as xr

    dataset = xr.Dataset(attrs={"tlprs": Header(base.new_header(KIND, header), complete=True)})
    for name, values in (variant_arrays(variants) | dict(arrays)).items():
        variable = _variable(name, values)
        dtype = np.dtypes.StringDType if variable.dtype is str else variable.dtype
        typed = values.astype(dtype, copy=False)
        dataset[name] = xr.Variable(
            variable.dimensions, typed, {"comment": variable.comment}, fastpath=True
        )
    return dataset


def write_model(url: str, model: "xr.Dataset") -> None:
    group = zarr_io.create_store(url, KIND, {**model.attrs["tlprs"], "complete": False})
    arrays = {str(name): array.values for name, array in model.items()}
    zarr_io.write_arrays(group, {name: _variable(name, arrays[name]) for name in arrays}, arrays)
    zarr_io.finish_store(group)


def open_model(url: files.Path) -> "xr.Dataset":
    """Open the result of `fit` or `pretrain` as a lazy Dataset, given its folder or model.zarr."""
    inner = f"{files.absolute(url)}/model.zarr"
    return zarr_io.open_dataset(inner if base.is_store(inner) else url, KIND)
