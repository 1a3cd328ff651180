"""The sumstats store: GWAS statistics aligned to the variants of one LD store."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import zarr

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.fates import Fate
from tlprs_zarr.stores import base, zarr_io
from tlprs_zarr.stores.base import Variable
from tlprs_zarr.stores.ld import LdStore
from tlprs_zarr.stores.variant_writing import write_block_index, write_variants

if TYPE_CHECKING:
    import xarray as xr

KIND = base.Kind("sumstats", 1)

_VARIANTS = ("variants",)
SCHEMA = {
    "variant_z": Variable(_VARIANTS, np.float64, "For the second allele; NaN if no row matches"),
    "variant_sample_size": Variable(_VARIANTS, np.float64, "Effective size; NaN if no row matches"),
    "variant_correlation": Variable(
        _VARIANTS, np.float64, "With the trait; 0 unless the fate is 0"
    ),
    "variant_gwas_frequency": Variable(_VARIANTS, np.float64, "Of the second allele, or NaN"),
    "variant_fate": Variable(_VARIANTS, np.uint8, "Index into the header's fate_names"),
    "row_fate": Variable(("rows",), np.uint8, "For each row of the input, as variant_fate"),
}


@dataclass(frozen=True)
class MatchedStatistics:
    """Every matched statistic, over a panel's variants, whether or not screening has kept it."""

    z: np.ndarray
    n: np.ndarray
    frequency: np.ndarray
    fate: np.ndarray
    row_fate: np.ndarray
    # The file's rsID where the panel has none; otherwise null.
    ids: pl.Series
    report: dict[str, Any]
    z_from_p: bool
    # Of the panel's positions: as the panel records it, or as the file shows it.
    build: str | None


def write_statistics(
    group: zarr.Group, statistics: MatchedStatistics, correlation: np.ndarray, panel: LdStore
) -> None:
    """Fill a store that has been begun, and mark it as complete."""
    write_variants(
        group, panel.variants.with_columns(statistics.ids.fill_null(panel.variants["id"]))
    )
    write_block_index(group, panel.bounds)
    values = {
        "variant_z": statistics.z,
        "variant_sample_size": statistics.n,
        "variant_correlation": correlation,
        "variant_gwas_frequency": statistics.frequency,
        "variant_fate": statistics.fate,
        "row_fate": statistics.row_fate,
    }
    zarr_io.write_arrays(group, SCHEMA, values)
    zarr_io.finish_store(
        group,
        ld_fingerprint=panel.fingerprint,
        fate_names=[fate.name.lower() for fate in Fate],
        has_new_ids=statistics.ids.null_count() < len(statistics.ids),
        report=statistics.report,
        z_from_p=statistics.z_from_p,
        build=statistics.build,
    )


def require_same_panel(header: Mapping[str, Any], name: str, panel: LdStore) -> None:
    if header["ld_fingerprint"] != panel.fingerprint:
        raise TlprsError(
            f"{name} is aligned to another LD panel than {panel.name}. Give the LD store that it "
            "was made with, or the original statistics in its place."
        )


def read_statistics(url: files.Path, panel: LdStore) -> MatchedStatistics:
    group = zarr_io.open_store(url, KIND)
    header = zarr_io.header_of(group)
    require_same_panel(header, files.shown(url), panel)
    ids = panel.variants["id"]
    if header["has_new_ids"]:
        ids = pl.Series("id", zarr_io.read_array(group, "variant_id").tolist(), pl.String)
    is_new = ids.ne_missing(panel.variants["id"]) & (ids != ".")
    return MatchedStatistics(
        z=zarr_io.read_array(group, "variant_z"),
        n=zarr_io.read_array(group, "variant_sample_size"),
        frequency=zarr_io.read_array(group, "variant_gwas_frequency"),
        fate=zarr_io.read_array(group, "variant_fate"),
        row_fate=zarr_io.read_array(group, "row_fate"),
        ids=pl.select(pl.when(is_new).then(ids)).to_series(),
        report=header["report"],
        z_from_p=header["z_from_p"],
        build=header["build"],
    )


def open_sumstats(url: files.Path) -> "xr.Dataset":
    """Open a sumstats store as a lazy Dataset with sgkit's names.

    Its variants are those of the LD store. `attrs['tlprs']['report']` describes the match.
    """
    return zarr_io.open_dataset(url, KIND)
