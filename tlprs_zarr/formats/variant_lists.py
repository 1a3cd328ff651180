"""Lists of variants to keep."""

import re
from typing import Any

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats import weights_layouts
from tlprs_zarr.formats.downloads import Download, fetch
from tlprs_zarr.formats.layouts import VARIANT_NAMES, Roles
from tlprs_zarr.formats.tables import Table, open_tables
from tlprs_zarr.formats.variant_columns import by_role, content_codes, role_type, sites_in_ids
from tlprs_zarr.formats.variants import VARIANT_SCHEMA

HAPMAP3 = Download(
    "w_hm3.snplist.gz",
    "https://zenodo.org/records/7773502/files/w_hm3.snplist.gz",
    "md5:153ecc2bcfa740afafe656e6a384d769",
)

# Lists with no header, known by the `content_codes` of their columns.
_HEADERLESS = {
    "c[t-][cnf][cn]": {"chrom": "1", "id": "2", "position": "4"},  # .bim
    "c[t-]n": {"chrom": "1", "id": "2", "position": "3"},  # PRS-CS
    "cn($|[ta-])": {"chrom": "1", "position": "2"},
    "t|.$": {"id": "1"},
}


def read_variant_list(source: Any) -> pl.DataFrame:
    """The IDs, chromosomes and positions in a list, as VARIANT_SCHEMA with nulls for the rest.

    `source` is 'hapmap3', or a file: IDs one to a line, a .bim, or any table with IDs or
    positions, such as a weight file.
    """
    if (
        isinstance(source, str)
        and source.lower() in ("hapmap3", "hm3")
        and not files.exists(source)
    ):
        source = fetch(HAPMAP3, "--extract")
    parts = []
    for table in open_tables(source, weights_layouts.KNOWN):
        columns = _columns(table)
        types = {name: role_type(role) for role, name in columns.items()}
        parts += [
            by_role(rows, columns) for rows in table.batches(types, optional=table.header[1:])
        ]
    if not parts:
        raise table.no_rows()
    is_fence = pl.col("id").str.starts_with("```").fill_null(False)  # Pasted from Markdown.
    return pl.concat(parts).select(*VARIANT_SCHEMA).filter(~is_fence)


def select_variants(variants: pl.DataFrame, listed: pl.DataFrame) -> np.ndarray:
    """Whether each of `variants` is listed, by ID or by chromosome and position.

    An ID such as 1:12345 or 1:12345:A:G that the variants lack stands for its position.
    """
    mask = variants["id"].is_in(listed["id"].drop_nulls().implode()).fill_null(False)
    rest = listed.filter(
        ~listed["id"].is_in(variants["id"].drop_nulls().implode()).fill_null(False)
    )
    sites = rest.select(rest[told.name].fill_null(told) for told in sites_in_ids(rest["id"]))
    at_site = (
        variants.select("chrom", "position")
        .with_row_index()
        .join(sites, on=["chrom", "position"], how="semi")
    )
    selected = mask.to_numpy(writable=True)
    selected[at_site["index"].to_numpy()] = True
    return selected


def _columns(table: Table) -> dict[str, str]:
    if table.has_header:
        names = {**VARIANT_NAMES, **weights_layouts.layout_of(table).names}
        return Roles(table, names, None, flag=None).site_columns()
    codes = content_codes(table)
    for pattern, columns in _HEADERLESS.items():
        if re.match(pattern, codes):
            return columns
    raise TlprsError(
        f"{table.name} is not a list of variants. Give one ID a line, or a table with a header "
        "that names the columns SNP, or CHR and POS."
    )
