"""The variant table and block index of a store, under sgkit's names."""

from typing import Any

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.formats.variants import VARIANT_SCHEMA
from tlprs_zarr.stores.base import ROWS_PER_CHUNK, Variable
from tlprs_zarr.stores.columns import Columns

SCHEMA = {
    "contig_id": Variable(("contigs",), str, "Chromosome names"),
    "variant_contig": Variable(("variants",), np.int16, "Index into contig_id"),
    "variant_position": Variable(("variants",), np.int32, "Base-pair position, from 1"),
    "variant_id": Variable(("variants",), str, "Variant ID, or '.'"),
    "variant_allele": Variable(("variants", "alleles"), str, "Other allele, then counted allele"),
    "variant_block": Variable(("variants",), np.int32, "Index of the variant's LD block"),
    "block_start": Variable(("blocks",), np.int64, "Index of the block's first variant"),
}

# Measured: the most that reading a table takes for each variant or person.
READING_BYTES = 150


def split_arrays(variants: pl.DataFrame) -> tuple[dict[str, np.ndarray], dict[str, pl.DataFrame]]:
    """The arrays, apart from the long ones of text; and those."""
    text = variants.select(pl.col("id", "chrom", "other_allele", "effect_allele").fill_null("."))
    contigs = text["chrom"].unique(maintain_order=True)
    arrays = {
        "contig_id": contigs.to_numpy(),
        "variant_contig": text["chrom"].cast(pl.Enum(contigs)).to_physical().to_numpy(),
        "variant_position": variants["position"].fill_null(0).to_numpy(),
    }
    alleles = text.select("other_allele", "effect_allele")
    return arrays, {"variant_id": text.select("id"), "variant_allele": alleles}


def _to_numpy(texts: pl.DataFrame) -> np.ndarray:
    # In pieces, because text passes as Python strings, which take five times the room.
    array = np.empty(texts.shape, np.dtypes.StringDType())
    for start in range(0, len(texts), ROWS_PER_CHUNK):
        for number, column in enumerate(texts.slice(start, ROWS_PER_CHUNK)):
            array[start : start + len(column), number] = column.to_numpy()
    return array if texts.width > 1 else array[:, 0]


def variant_arrays(variants: pl.DataFrame) -> dict[str, np.ndarray]:
    arrays, texts = split_arrays(variants)
    return arrays | {name: _to_numpy(table) for name, table in texts.items()}


def read_variants(*groups: Columns) -> pl.DataFrame:
    """The table of a store. An array in a later group supersedes the first group's."""

    def read(name: str) -> Any:
        group = next(one for one in reversed(groups) if one is groups[0] or name in one.arrays)
        return group.texts(name) if SCHEMA[name].dtype is str else group.numbers(name)

    names = ("variant_id", "variant_contig", "variant_position", "variant_allele", "contig_id")
    ids, contig, position, alleles, contigs = files.at_once(groups[0].url, read, names)
    columns = {
        "id": ids[:, 0],
        "chrom": contigs[:, 0].gather(contig),
        "position": position,
        "effect_allele": alleles[:, 1],
        "other_allele": alleles[:, 0],
    }
    text, place = pl.col(pl.String), pl.col("position")
    return pl.DataFrame(columns, VARIANT_SCHEMA).with_columns(
        pl.when(text != ".").then(text), pl.when(place != 0).then(place)
    )
