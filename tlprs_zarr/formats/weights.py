"""Per-allele weights of polygenic scores, read from any of the usual programs and written back."""

import glob
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.layouts import look_like_ratios
from tlprs_zarr.formats.table_head import simplified
from tlprs_zarr.formats.tables import LINE, Table, is_frame, open_tables
from tlprs_zarr.formats.text import read_ahead
from tlprs_zarr.formats.variant_columns import by_role, proportion, role_type
from tlprs_zarr.formats.variants import VARIANT_SCHEMA, build_named
from tlprs_zarr.formats.weights_layouts import DOSAGES, FLAGS, KNOWN, choose_columns

_TEXT_ROLES = (*FLAGS, "inferred_allele", "effect_type")
_TRUE, _FALSE = ["TRUE", "T", "1", "YES", "Y"], ["FALSE", "F", "0", "NO", "N", "NA", "NONE", "."]
# Letters, PLINK's digits and the marks of insertions and deletions; not HLA-A*24 or A_x_G.
_ALLELE = r"^([ACGTN]+|[DIR]\d*|[1-4]|[-*]|<\w+>|(?i:[A-Z]))$"
_CATALOG_HEADER = {
    "id": "rsID",
    "chrom": "chr_name",
    "position": "chr_position",
    "effect_allele": "effect_allele",
    "other_allele": "other_allele",
    "weight": "effect_weight",
    "frequency": "allelefrequency_effect",
}


@dataclass(frozen=True)
class Weights:
    """One score, or several on the same variants."""

    # For messages: no credentials.
    name: str
    format: str
    # Role -> the header taken for it.
    columns: dict[str, str]
    build: str | None
    # JSON that changes when the weights do.
    identity: list[Any]
    score_names: list[str]
    # VARIANT_SCHEMA, `frequency` of the effect allele, and `scorable`: false for haplotypes,
    # interactions and rows that lack a weight or a way to find the variant.
    variants: pl.DataFrame
    # Finite float64 (rows, scores), per effect allele. For a row that is not additive, half of
    # what two copies add over none.
    values: np.ndarray
    # Float64 (rows, 3): what 0, 1 and 2 copies add, if any row is not additive.
    dosage_values: np.ndarray | None = None
    # The `#key=value` lines above the header.
    metadata: dict[str, str] = field(default_factory=dict)


def read_weights(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    check_size: Callable[[str, int, int], None] = lambda file, rows, scores: None,
) -> Weights:
    """Read a weight file.

    Parameters
    ----------
    source
        A path; a glob pattern or list of paths, whose files are parts of one score; a polars or
        pandas frame; or the folder or xarray Dataset that `fit` makes.
    columns
        Role -> header, for columns that are not recognised.
    check_size
        Told the file's name and its rows and scores so far. It may raise to stop the reading.
    """
    attributes: dict[str, str] = {}
    if hasattr(source, "data_vars"):
        source, attributes = _from_dataset(source)
    elif isinstance(source, str | os.PathLike) and files.is_folder(source):
        source = f"{os.fspath(source).rstrip('/')}/weights.tsv"
    known = KNOWN | {*map(str, (columns or {}).values())}
    parts = [_Part(table, columns) for table in open_tables(source, known)]
    first = parts[0]
    for part in parts[1:]:
        if (part.columns, part.scores, part.label) != (first.columns, first.scores, first.label):
            raise TlprsError(
                f"{part.table.name} and {first.table.name} are not parts of one score: their "
                "columns or names differ. Give each score its own --weights."
            )
    metadata = {**first.metadata, **attributes}
    variants, values, dosage_values = _gather(parts, check_size)
    is_one = values.shape[1] == 1
    name = metadata.get("pgs_id") or ("score" if is_frame(source) else _stem(source))
    return Weights(
        name=first.table.name + (f" and {len(parts) - 1} more" if parts[1:] else ""),
        format=first.format,
        columns=first.columns | ({"weight": _listed(first.scores)} if first.scores else {}),
        build=_build(metadata, first.columns.get("position", "")),
        identity=[*(part.table.identity for part in parts), dict(columns or {})],
        score_names=[name] if is_one else first.scores,
        variants=variants,
        values=values,
        dosage_values=dosage_values,
        metadata=metadata,
    )


def write_weights(path: files.Path, frame: pl.DataFrame, metadata: Mapping[str, Any]) -> None:
    """Write a PGS Catalog scoring file, whose numbers read back exactly.

    `frame` has VARIANT_SCHEMA, `weight` and `frequency`. The key of the build is 'genome_build'.
    """
    facts = {"format_version": "2.0", **metadata, "variants_number": frame.height}
    facts = {**facts, "genome_build": facts.get("genome_build") or "NR"}
    lines = ["###PGS CATALOG SCORING FILE"]
    lines += [" ".join(f"#{key}={value}".split()) for key, value in facts.items()]
    # No field is left empty, because plink2 takes a run of tabs for one.
    table = frame.select(*_CATALOG_HEADER).with_columns(
        pl.col("id").fill_null("."), pl.col("weight", "frequency").cast(pl.Float64).fill_nan(None)
    )
    with files.replacing(path) as stream:
        stream.write("\n".join([*lines, ""]).encode())
        for at, rows in enumerate([*table.rename(_CATALOG_HEADER).iter_slices(1 << 20)] or [table]):
            text = io.BytesIO()
            rows.write_csv(text, separator="\t", null_value="NA", include_header=at == 0)
            stream.write(text.getbuffer())


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if names[6:] else "")


def _stem(source: Any) -> str:
    """A score's name, from that of its file: no extensions, and no chromosome pattern."""
    paths = files.as_list(source)
    name = re.sub(r"(?i)\.(gz|bgz|zst|bz2|xz|zip)$", "", files.base_name(paths[0]))
    name = re.sub(r"\.[A-Za-z]\w{0,6}$", "", name)
    is_split = len(paths) > 1 or (glob.has_magic(name) and not files.exists(paths[0]))
    pattern = r"(?i)[._-]?(chr\d+|(chr)?([*?]|\[.*?\])+)"
    return (re.sub(pattern, "", name) if is_split else name) or "score"


def _build(metadata: Mapping[str, str], position: str) -> str | None:
    if simplified(position) == "hmpos":
        return build_named(metadata.get("HmPOS_build", ""))
    declared = metadata.get("genome_build") or metadata.get("Original Genome Build") or position
    return build_named(declared)


def _from_dataset(dataset: Any) -> tuple[pl.DataFrame, dict[str, str]]:
    """The weights of a model under sgkit's names, and its metadata."""
    names = ("contig_id", "variant_contig", "variant_position", "variant_allele", "variant_weight")
    if absent := [name for name in names if name not in dataset.variables]:
        raise TlprsError(
            f"The dataset given as weights has no {absent[0]}. Give the result of fit or "
            "open_model, or a data frame."
        )

    def text(values: np.ndarray) -> pl.Series:
        return pl.Series(values.tolist()).cast(pl.String)

    alleles = dataset["variant_allele"].values
    columns = {
        "chr_name": text(dataset["contig_id"].values).gather(dataset["variant_contig"].values),
        "chr_position": dataset["variant_position"].values,
        "effect_allele": text(alleles[:, 1]),
        "other_allele": text(alleles[:, 0]),
        "effect_weight": dataset["variant_weight"].values,
    }
    if "variant_id" in dataset:
        columns["rsID"] = text(dataset["variant_id"].values)
    if "variant_frequency" in dataset:
        columns["allelefrequency_effect"] = dataset["variant_frequency"].values
    header = dataset.attrs.get("tlprs", {})
    metadata = {"genome_build": header.get("build"), **header.get("metadata", {})}
    return pl.DataFrame(columns), {key: str(value) for key, value in metadata.items()}


def _gather(
    parts: list["_Part"], check_size: Callable[[str, int, int], None]
) -> tuple[pl.DataFrame, np.ndarray, np.ndarray | None]:
    frames, by_dosage = [], []
    values = np.empty((0, max(1, len(parts[0].scores))))
    for part in parts:
        for variants, weights, dosage_weights in part.batches():
            start = len(values)
            check_size(part.table.name, start + len(weights), values.shape[1])
            # Grown in place, since a thousand scores leave no room for a copy.
            values.resize((start + len(weights), values.shape[1]), refcheck=False)
            values[start:] = weights
            frames.append(variants)
            by_dosage += [] if dosage_weights is None else [(start, dosage_weights)]
    variants = pl.concat(frames, rechunk=True)
    if not by_dosage:
        return variants, values, None
    dosage_values = values * np.arange(3.0)
    for start, dosage_weights in by_dosage:
        dosage_values[start : start + len(dosage_weights)] = dosage_weights
    return variants, values, dosage_values


def _variants(rows: pl.DataFrame, is_weighted_variant: pl.Series) -> pl.DataFrame:
    """`Weights.variants` of a batch."""
    alleles = rows["effect_allele"].unique()
    is_allele = rows["effect_allele"].is_in(alleles.filter(alleles.str.contains(_ALLELE)).implode())
    is_located = pl.col("chrom").is_not_null() & pl.col("position").is_not_null()
    is_single = ~pl.col("id").str.contains("_x_", literal=True)
    other = pl.col("other_allele")
    if (is_list := rows["other_allele"].str.contains("/", literal=True)).any():
        other = pl.when(~is_list).then(other)
    if "inferred_allele" in rows:
        inferred = pl.col("inferred_allele")
        is_sure = inferred.str.contains("^[ACGT]+$") & (inferred != pl.col("effect_allele"))
        other = other.fill_null(pl.when(is_sure).then(inferred))
    frequency = pl.col("frequency") if "frequency" in rows else pl.lit(None, pl.Float64)
    scorable = is_single.fill_null(is_located) & is_allele & is_weighted_variant
    return rows.with_columns(other).select(
        *VARIANT_SCHEMA, frequency=proportion(frequency), scorable=scorable.fill_null(False)
    )


class _Part:
    """One file of a score."""

    def __init__(self, table: Table, columns: Mapping[str, str] | None) -> None:
        self.table = table
        self.format, self._roles, self.columns, self.scores = choose_columns(table, columns)
        pairs = (re.fullmatch(r'"?#+\s*([^=]+?)\s*=\s*(.*)', line) for line in table.comments)
        self.metadata = {pair[1]: pair[2].rstrip('\t ,;"') for pair in pairs if pair}
        if "PGS ID" in self.metadata:
            self.metadata["pgs_id"] = self.metadata["PGS ID"]
        self.label = self.metadata.get("pgs_id")
        self._check_scale()

    def batches(self) -> Iterator[tuple[pl.DataFrame, np.ndarray, np.ndarray | None]]:
        """Variants, their weights, and weights by dosage if the batch has rows that need them."""
        types = {
            name: pl.String if role in _TEXT_ROLES else role_type(role)
            for role, name in self.columns.items()
        }
        types |= dict.fromkeys(self.scores, pl.Float64)
        # A haplotype or interaction may list several positions.
        listing = self.columns.get("position") if {*FLAGS[2:]} & {*self.columns} else None
        types |= {listing: pl.String} if listing else {}
        # Editors trim the tabs that end a row of the PGS Catalog.
        optional = []
        if self.format.startswith("PGS"):
            needed = [*self.scores, *(self.columns.get(role) for role in DOSAGES)]
            optional = [*takewhile(lambda name: name not in needed, reversed(self.table.header))]
        for written in read_ahead(self.table.batches(types, optional=optional)):
            is_simple = pl.Series(~np.any([self._flag(written, role) for role in FLAGS[2:]], 0))
            if listing:
                written = written.with_columns(pl.when(is_simple).then(listing))
                written = written.with_columns(self.table.numbers(written, listing, pl.Int32))
            rows = by_role(written, self.columns)
            weights = self._weights(written)
            by_dosage = self._by_dosage(written, weights)
            if by_dosage is not None:
                weights = (by_dosage[:, 2:] - by_dosage[:, :1]) / 2
                by_dosage[np.isnan(by_dosage).any(axis=1)] = 0
            is_absent = np.isnan(weights)
            if is_absent.any():
                weights = np.where(is_absent, 0.0, weights)
            self._check_alleles(written, is_simple & pl.Series(np.any(weights, axis=1)))
            variants = _variants(rows, is_simple & pl.Series(~is_absent.all(axis=1)))
            yield variants, weights, by_dosage

    def _weights(self, written: pl.DataFrame) -> np.ndarray:
        """(rows, scores), with NaN for none."""
        if ratio := self.columns.get("odds_ratio"):
            ratios = written.get_column(ratio)
            self.table.refuse(
                written, ratio, (ratios <= 0) | ratios.is_infinite(), "a ratio above 0"
            )
            return ratios.log().to_numpy()[:, None]
        return (
            self._finite(written, self.scores)
            if self.scores
            else np.full((len(written), 1), np.nan)
        )

    def _finite(self, written: pl.DataFrame, names: list[str]) -> np.ndarray:
        values = pl.DataFrame([written.get_column(name) for name in names]).to_numpy()
        for at in np.flatnonzero(np.isinf(values).any(axis=0))[:1]:
            wrong = pl.Series(np.isinf(values[:, at]))
            self.table.refuse(written, names[at], wrong, "a finite weight")
        return values

    def _flag(self, written: pl.DataFrame, role: str) -> np.ndarray:
        flag = np.zeros(written.height, bool)
        if name := self.columns.get(role):
            text = written.get_column(name).str.to_uppercase()
            self.table.refuse(written, name, ~text.is_in(_TRUE + _FALSE), "True or False")
            flag |= text.is_in(_TRUE).fill_null(False).to_numpy()
        if name := self.columns.get("effect_type"):
            kinds = written.get_column(name).str.to_lowercase().str.strip_prefix("is_")
            flag |= (kinds == role.removeprefix("is_")).fill_null(False).to_numpy()
        return flag

    def _by_dosage(self, written: pl.DataFrame, weights: np.ndarray) -> np.ndarray | None:
        dominant, recessive = (self._flag(written, role) for role in FLAGS[:2])
        has_dosages = {*DOSAGES} <= {*self.columns}
        if not (has_dosages or dominant.any() or recessive.any()):
            return None
        if (both := dominant & recessive).any():
            place = self.table.place(written[LINE][int(both.argmax())])
            raise TlprsError(f"{place}: the weight is both dominant and recessive. Correct it.")
        if weights.shape[1] > 1:
            raise TlprsError(
                f"{self.table.name} has several scores and weights that are not additive. "
                "Give each score a file of its own."
            )
        by_dosage = weights * np.array([[0, 1, 2], [0, 1, 1], [0, 0, 1]])[dominant + 2 * recessive]
        if has_dosages:
            given = self._finite(written, [self.columns[role] for role in DOSAGES])
            is_given = ~np.isnan(given).any(axis=1)
            by_dosage[is_given] = given[is_given]
        return by_dosage

    def _check_alleles(self, written: pl.DataFrame, has_weight: pl.Series) -> None:
        """A weight with no allele is no variant's, but a spreadsheet's total."""
        name = self.columns["effect_allele"]
        self.table.refuse(written, name, written[name].is_null() & has_weight, "an allele")

    def _check_scale(self) -> None:
        """Stop at ratios that stand where their logarithms should."""
        table, option = self.table, self._roles.option
        sample = table.sample
        if (scores := table.find("accession")) and sample[scores].n_unique() > 1:
            raise TlprsError(
                f"{table.name} joins several scores, one below another. Give the files that it "
                "was made from, each with its own --weights."
            )
        if (
            len(self.scores) != 1
            or self._roles.chosen.get("weight")
            or self.scores[0] not in sample
        ):
            return
        kind = self.metadata.get("weight_type", "NR").upper()
        is_declared = re.fullmatch(r"OR|HR|OR/HR|(ODDS|HAZARD).RATIO", kind)
        values = sample.get_column(self.scores[0]).cast(pl.Float64, strict=False)
        least = 3 if is_declared else 10
        if (is_declared or kind == "NR") and look_like_ratios(values, least, floor=0.5):
            raise TlprsError(
                f"{table.name}: the weights in {self.scores[0]} gather round 1, as odds ratios do, "
                f"and a score needs their logarithms. If they are ratios, add "
                f"{option('odds_ratio', self.scores[0])}; to use them as they are, add "
                f"{option('weight', self.scores[0])}."
            )
