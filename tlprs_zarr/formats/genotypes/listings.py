"""The tables of variants and people, whatever file they come from."""

import re

import polars as pl

from tlprs_zarr import budget
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.variants import VARIANT_SCHEMA, build_named, chromosome_name

# Names of imputation quality, best known first.
INFO_FIELDS = ("R2", "DR2", "INFO", "INFO_SCORE", "RSQ")

# Measured: what finishing a table takes for each row, beyond the text that has been read.
_FINISHING_BYTES = 80
_SEXES = {"1": 1, "M": 1, "MALE": 1, "2": 2, "F": 2, "FEMALE": 2}
# Of chromosomes 1 to 22, X and Y.
_LENGTHS = {
    "GRCh37": """249250621 243199373 198022430 191154276 180915260 171115067 159138663 146364022
        141213431 135534747 135006516 133851895 115169878 107349540 102531392 90354753 81195210
        78077248 59128983 63025520 48129895 51304566 155270560 59373566""",
    "GRCh38": """248956422 242193529 198295559 190214555 181538259 170805979 159345973 145138636
        138394717 133797422 135086622 133275309 114364328 107043718 101991189 90338345 83257441
        80373285 58617616 64444167 46709983 50818468 156040895 57227415""",
}


def require_room(rows: int, name: str) -> None:
    """Call as a file's variants or people are read, so that too many are refused in time."""
    budget.require(_FINISHING_BYTES * rows, f"Reading just {rows:,} rows of {name}")


def variant_rows(sites: pl.DataFrame, name: str, *, split: bool = True) -> pl.DataFrame:
    """A row for each alternate allele of each site.

    Parameters
    ----------
    sites
        `chrom`, `position`, `id`, `other_allele`, and the alternate alleles with commas between
        them as `effect_allele`, as a file writes them. Optionally `info`, as a list of the same
        kind. Further columns are kept.
    name
        The file, for messages.
    split
        False for a format that has one row for a site, whatever its alleles.

    Returns
    -------
    VARIANT_SCHEMA; `info` if there is any; `site`, the row of `sites`; `allele`, which counts the
    reference allele as 0; and `alleles`, the site's number of them, at least 2.
    """
    if not len(sites):
        raise TlprsError(f"{name} holds no variants. Leave it out, or check how it was made.")
    position = sites["position"].cast(pl.Int32, strict=False)
    if position.null_count():
        row = position.is_null().arg_max() or 0
        raise TlprsError(
            f"{name}: the position of variant {row + 1:,} is not a whole number below 2^31. "
            "Check the file's columns."
        )
    written = sites["chrom"].unique().to_frame()
    names = written.select(chromosome_name(pl.col("chrom"))).to_series()
    rows = _split_alleles(
        sites.with_columns(
            pl.when(pl.col("id").is_in([".", ""]).not_()).then("id"),
            pl.col("chrom").replace_strict(written["chrom"], names, return_dtype=pl.String),
            pl.when(position > 0).then(position).alias("position"),
        ).with_row_index("site"),
        split,
    )
    alleles = pl.col("effect_allele", "other_allele")
    rows = rows.with_columns(
        pl.when((alleles != "0") & (alleles != ".") & (alleles != "")).then(
            alleles.str.to_uppercase()
        )
    )
    return with_info(rows, rows["info"]) if "info" in rows.columns else rows


def _split_alleles(sites: pl.DataFrame, split: bool) -> pl.DataFrame:
    alternates = pl.col("effect_allele").fill_null("")
    rows = sites.with_columns(allele=pl.lit(1, pl.Int32), alleles=pl.lit(2, pl.Int32))
    if split and sites["effect_allele"].str.contains(",", literal=True).any():
        rows = (
            rows.with_columns(alternates.str.split(","))
            .with_columns(alleles=pl.col("effect_allele").list.len().cast(pl.Int32) + 1)
            .with_columns(allele=pl.int_ranges(1, "alleles", dtype=pl.Int32))
            .explode("effect_allele", "allele")
        )
    if "info" in rows.columns and rows["info"].str.contains(",", literal=True).any():
        values = pl.col("info").str.split(",")
        own = pl.min_horizontal("allele", values.list.len().cast(pl.Int32)) - 1
        rows = rows.with_columns(values.list.get(own, null_on_oob=True))
    return rows


def with_info(rows: pl.DataFrame, info: pl.Series) -> pl.DataFrame:
    """The rows with this imputation quality, or without any if all of it is unknown."""
    info = info.cast(pl.Float32, strict=False).fill_nan(None)
    return rows.with_columns(info=info) if info.count() else rows.drop("info", strict=False)


def public_columns(rows: pl.DataFrame) -> pl.DataFrame:
    """`Genotypes.variants`."""
    return rows.select(name for name in (*VARIANT_SCHEMA, "info") if name in rows.columns).rechunk()


def info_text(column: pl.Expr) -> pl.Expr:
    """Imputation quality in the INFO column of a VCF or .pvar."""
    fields = (column.str.extract(f"(?:^|;){name}=([^;]+)") for name in INFO_FIELDS)
    return pl.coalesce(fields).alias("info")


def build_of(header: str) -> str | None:
    """The build that a VCF or .pvar header shows: by contig lengths, or else by name."""
    contigs = "\n".join(re.findall(r"^##contig=.*", header, re.MULTILINE))
    lengths = set(re.findall(r"length=(\d+)", contigs))
    builds = [build for build, known in _LENGTHS.items() if lengths & set(known.split())]
    references = re.findall(r"^##reference=.*", header, re.MULTILINE)
    names = " ".join([*references, *re.findall(r"assembly=[^,>]+", contigs)])
    if not builds:
        return build_named(names)
    return builds[0] if len(builds) == 1 else None


def people_table(text: pl.DataFrame, name: str) -> pl.DataFrame:
    """`Genotypes.people` from text `iid`, and `fid`, `sex` and other columns if there are any."""
    if not len(text):
        raise TlprsError(f"{name} lists no people. Give a file that holds genotypes.")
    sex = pl.lit(0, pl.Int8)
    if "sex" in text.columns:
        written = text["sex"].unique()
        codes = written.str.to_uppercase().replace_strict(_SEXES, default=0, return_dtype=pl.Int8)
        sex = pl.col("sex").replace_strict(written, codes, default=0, return_dtype=pl.Int8)
    return text.select(
        (pl.col("fid") if "fid" in text.columns else pl.lit("0")).alias("fid"),
        "iid",
        sex.alias("sex"),
        pl.exclude("fid", "iid", "sex"),
    ).rechunk()


def named_people(names: list[str], name: str) -> pl.DataFrame:
    """`Genotypes.people` from IDs alone."""
    return people_table(pl.DataFrame({"iid": names}, {"iid": pl.String}), name)
