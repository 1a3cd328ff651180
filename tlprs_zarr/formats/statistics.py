"""GWAS summary statistics, from any of the usual programs."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import polars as pl

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.statistics_checks import check_sample
from tlprs_zarr.formats.statistics_facts import stated_facts
from tlprs_zarr.formats.statistics_layouts import EFFECTS, KNOWN, choose_columns
from tlprs_zarr.formats.statistics_views import unpacked
from tlprs_zarr.formats.statistics_z import recipes_for, z_scores
from tlprs_zarr.formats.table_head import simplified
from tlprs_zarr.formats.tables import Table, open_tables
from tlprs_zarr.formats.text import read_ahead
from tlprs_zarr.formats.variant_columns import Select, by_role, proportion, role_type
from tlprs_zarr.formats.variants import VARIANT_SCHEMA, build_named
from tlprs_zarr.messages import log

# p stays text, which can hold 1e-400, and is parsed only for the rows that need it.
_TEXT_ROLES = ("p", "sign", "test", "remark")
_ADDITIVE = r"(?i)^ADD(-(WGR|CONDTL|LR|LOG|FIRTH|SPA|COX))*$"
_TESTS_NAMED = 5
_FAILED = ["TEST_FAIL", "true", "True", "TRUE"]
_SIZES = ("half_n_effective", "n_effective", "cases", "controls", "n")
_METAL_DIGITS = {"1": "A", "2": "C", "3": "G", "4": "T"}


def open_statistics(
    source: Any,
    *,
    n: float | None = None,
    cases: float | None = None,
    controls: float | None = None,
    columns: Mapping[str, str] | None = None,
) -> "StatisticsFile":
    """Recognise summary statistics from their header and first rows.

    Parameters
    ----------
    source
        A path, a glob pattern, a list of them (parts of one study), or a polars or pandas frame.
    n, cases, controls
        The sample size, or the numbers of cases and controls. They replace those in the file.
    columns
        Role -> header, for columns that are not recognised; the header 'none' leaves a role out.
    """
    sizes = _given_sizes(n, cases, controls)
    chosen = dict(columns or {})
    study = chosen.pop("study", None)
    tables = open_tables(source, KNOWN | {*map(str, chosen.values())})
    parts = [_Part(unpacked(table, study), chosen, sizes) for table in tables]
    settings = {"columns": {**chosen, "study": study}, "sizes": sizes}
    return StatisticsFile(parts, settings)


def _given_sizes(n: float | None, cases: float | None, controls: float | None) -> dict[str, float]:
    given = {"n": n, "cases": cases, "controls": controls}
    sizes = {role: float(size) for role, size in given.items() if size is not None}
    if [*sizes] not in ([], ["n"], ["cases", "controls"]):
        raise TlprsError("Give either --n, or both --cases and --controls.")
    for role, size in sizes.items():
        if not 2 < size < math.inf:
            raise TlprsError(f"--{role} is {size:g}, where a number of people above 2 is expected.")
    return sizes


class StatisticsFile:
    """One study, in one file or several.

    Attributes
    ----------
    name, format, columns
        For messages; `columns` maps each role to the header taken for it.
    build
        'GRCh37' or 'GRCh38', where the file says.
    identity
        JSON that changes when the files or the way to read them do.
    z_from_p
        Whether z is the signed normal quantile of p, and not a Wald or t statistic.
    has_z
        False for correlations with no sample size.
    may_count_a2
        Whether A1 was taken by custom alone, under the header that MungeSumstats writes for A2.
    z_source
        The headers that z is worked out from, in rows that have them.
    """

    def __init__(self, parts: list["_Part"], settings: dict[str, Any]) -> None:
        first = parts[0]
        for part in parts[1:]:
            if part.table.header == first.table.header:
                part.columns = first.columns  # Its first rows may have suggested others.
            elif part.columns != first.columns:
                raise TlprsError(
                    f"{part.table.name} has other columns than {first.table.name}. Files that are "
                    "given together must be parts of one study, such as its chromosomes."
                )
        self._parts = parts
        self._recipes = next((part.recipes for part in parts if part.starts_usable), first.recipes)
        self.name = first.table.name + (f" and {len(parts) - 1} more" if parts[1:] else "")
        self.format, self.columns = first.layout.name, first.columns
        self.build = first.build
        header = [simplified(name) for name in first.table.header]
        self.may_count_a2 = (
            header[:5] == ["snp", "chr", "bp", "a1", "a2"]
            and self.columns["effect_allele"] == first.table.header[3]
            and not {"effect_allele", "other_allele"} & {*settings["columns"]}
        )
        self.identity = [*(part.table.identity for part in parts), settings]
        self.z_from_p = self._recipes[0].from_p
        has_size = any(part.sizes or {*_SIZES} & {*part.columns} for part in parts)
        self.has_z = has_size or self._recipes[0].needs != ("correlation",)
        effect = next((role for role in ("beta", "odds_ratio") if role in first.filled), "sign")
        needs = [effect if role in ("effect", "sign") else role for role in self._recipes[0].needs]
        self.z_source = [self.columns[role] for role in needs if role in self.columns]

    def batches(self, select: Select | None = None) -> Iterator[pl.DataFrame]:
        """VARIANT_SCHEMA, `z` (null for an unusable row), `n`, `frequency` and `info`.

        `select` sees the `id`, `chrom` and `position` of each batch in turn, and gives the rows to
        keep. The others are spared the costly steps.
        """
        if not self.has_z:
            raise TlprsError(
                f"{self.name} has correlations but no sample size. Give it with --n, or with "
                "--cases and --controls."
            )
        yield from map(self._finish, self._rows(select))

    def survey(self) -> Iterator[pl.DataFrame]:
        """As `batches`, but with `correlation` beside a null `z` where that needs a sample size."""
        for rows in self._rows(None):
            yield self._finish(rows).hstack([] if self.has_z else [rows["correlation"]])

    def _rows(self, select: Select | None) -> Iterator[pl.DataFrame]:
        other_tests: Counter[str | None] = Counter()
        for part in self._parts:
            yield from part.batches(select, other_tests)
        if other_tests:
            # A mistyped ADD is rarer than any covariate.
            rarest = sorted(other_tests.items(), key=lambda one: (one[1], str(one[0])))
            named = [f"'{test or ''}' ({count:,})" for test, count in rarest[:_TESTS_NAMED]]
            log.info(
                f"{self.name}: left out {other_tests.total():,} rows of tests other than ADD: "
                f"{', '.join(named)}{' and others' if rarest[_TESTS_NAMED:] else ''}."
            )

    def _finish(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(n=_sample_size(rows))
        is_usable = pl.col("effect_allele").is_not_null()
        if "remark" in rows:
            is_usable &= ~pl.col("remark").is_in(_FAILED).fill_null(False)
        return rows.select(
            *VARIANT_SCHEMA,
            z=pl.when(is_usable).then(z_scores(rows, self._recipes)),
            n="n",
            frequency=proportion(_or_null(rows, "frequency")),
            info=_or_null(rows, "info").fill_nan(None),
        )


def _or_null(rows: pl.DataFrame, role: str) -> pl.Expr:
    return pl.col(role) if role in rows else pl.lit(None, pl.Float64)


def _sample_size(rows: pl.DataFrame) -> pl.Expr:
    """The effective size of a case-control study; the number of people in any other."""
    half, effective, cases, controls, n = (_or_null(rows, role) for role in _SIZES)
    forms = {
        "half_n_effective": 2 * half,
        "n_effective": effective,
        "cases": _effective(cases, pl.coalesce(controls, n - cases)),
        "study_n_effective": pl.col("study_n_effective"),
        "n": n,
        "study_n": pl.col("study_n"),
    }
    sizes = [size for role, size in forms.items() if role in rows]
    valid = [pl.when((size > 0) & size.is_finite()).then(size) for size in sizes]
    return pl.coalesce(*valid, pl.lit(None, pl.Float64))


def _effective(cases: Any, controls: Any) -> Any:
    return 4 / (1 / cases + 1 / controls)


class _Part:
    """One file of a study."""

    def __init__(self, table: Table, chosen: Mapping[str, str], sizes: dict[str, float]) -> None:
        self.table = table
        self.layout, self._roles, self.columns = choose_columns(table, chosen)
        build, stated = stated_facts(table, self.layout.name)
        self.build = build or self.layout.build or build_named(self.columns.get("position", ""))
        if sizes:
            self._leave_out(_SIZES)
        self.sizes = sizes or stated
        if "test" in self.columns and self.layout.name not in ("PLINK 2", "PLINK 1.9", "REGENIE"):
            tests = table.sample.get_column(self.columns["test"])
            self._leave_out([] if tests.str.contains(_ADDITIVE).any() else ["test"])
        sample = self._sample()
        self.filled = [role for role in self.columns if role in sample and sample[role].count()]
        self._leave_out(check_sample(sample, self.columns, self._roles))
        self._choose_recipes(sample.with_columns(n=_sample_size(sample)))
        self._report_alleles(sample)

    def batches(
        self, select: Select | None, other_tests: Counter[str | None]
    ) -> Iterator[pl.DataFrame]:
        types = {name: self._type(role) for role, name in self.columns.items()}
        for rows in read_ahead(self.table.batches(types)):
            if self.recipes[0].needs[-1] == "p":
                rows = self._with_checked_p(rows)
            yield self._by_role(self._additive(rows, other_tests), select)

    @staticmethod
    def _type(role: str) -> Any:
        return pl.String if role in _TEXT_ROLES else role_type(role)

    def _leave_out(self, roles: Collection[str]) -> None:
        self.columns = {role: name for role, name in self.columns.items() if role not in roles}

    def _with_checked_p(self, rows: pl.DataFrame) -> pl.DataFrame:
        self.table.numbers(rows, self.columns["p"])
        return rows

    def _additive(self, rows: pl.DataFrame, other_tests: Counter[str | None]) -> pl.DataFrame:
        """Without the rows of covariates and other models, which are added to `other_tests`."""
        if "test" not in self.columns:
            return rows
        tests = rows.get_column(self.columns["test"])
        counts = dict(tests.alias("test").value_counts().iter_rows())
        additive = [test for test in counts if test and re.match(_ADDITIVE, test)]
        other_tests.update({test: count for test, count in counts.items() if test not in additive})
        return rows.filter(tests.is_in(additive))

    def _by_role(self, rows: pl.DataFrame, select: Select | None = None) -> pl.DataFrame:
        if self.layout.name == "GWAS-SSF" and "chrom" in self.columns:
            chrom = rows.get_column(self.columns["chrom"])
            rows = rows.with_columns(chrom.replace("25", "MT")) if (chrom == "25").any() else rows
        if self.columns.get("id", "").lower() == "rsids":  # FinnGen lists a variant's IDs.
            name = self.columns["id"]
            rows = rows.with_columns(pl.col(name).str.split_exact(",", 0).struct[0].alias(name))
        if "sign" in self.columns:
            name = self.columns["sign"]
            rows = rows.with_columns(rows.get_column(name).replace({"+": "1", "-": "-1"}))
            rows = rows.with_columns(self.table.numbers(rows, name).sign())
        rows = by_role(rows, self.columns, select)
        if self.layout.name == "METAL" and rows["effect_allele"].is_in([*_METAL_DIGITS]).any():
            rows = rows.with_columns(pl.col("effect_allele", "other_allele").replace(_METAL_DIGITS))
        if "cases" in self.sizes:
            return rows.with_columns(study_n_effective=pl.lit(_effective(**self.sizes)))
        return rows.with_columns(study_n=pl.lit(self.sizes["n"])) if self.sizes else rows

    def _sample(self) -> pl.DataFrame:
        types = {name: self._type(role) for role, name in self.columns.items()}
        rows = next(self.table.batches(types)).head(1000)
        if "p" in self.columns and not {"se", "z", "t"} & {*self.columns}:
            self._with_checked_p(rows)
        sample = self._by_role(self._additive(rows, Counter()))
        if sample.is_empty():
            raise TlprsError(
                f"{self.table.name}: column {self.columns['test']} has no ADD row. Statistics of "
                "the additive model are needed."
            )
        return sample

    def _choose_recipes(self, sample: pl.DataFrame) -> None:
        """Put first the recipe that serves the first rows, and read no more than is needed."""
        recipes = recipes_for(self.columns, sample)
        if not recipes:
            raise self._no_effect()
        serving = (one for one in recipes if z_scores(sample, [one]).is_not_null().any())
        first = next(serving, None)
        self.starts_usable = first is not None
        self.recipes = sorted(recipes, key=lambda recipe: recipe is not first)
        needed = {role for recipe in recipes for role in recipe.needs}
        spare = {"se", "chisq", "p", "neg_log10_p", "ci_lower", "ci_upper"} - needed
        self._leave_out(spare)

    def _no_effect(self) -> TlprsError:
        table, option = self.table, self._roles.option
        if {*EFFECTS} & {*self.columns}:
            return TlprsError(
                f"{table.name} has effects, but no standard error, p-value or confidence limits. "
                f"{table.listing()} Name one, as in {option('se')} or {option('p')}."
            )
        return TlprsError(
            f"{table.name} has no column with a signed effect. {table.listing()} Name it with "
            f"{option('beta')}, {option('odds_ratio')} or {option('z')}."
        )

    def _report_alleles(self, sample: pl.DataFrame) -> None:
        effect, other = sample["effect_allele"], sample["other_allele"]
        if ((effect != other) & (effect.str.to_uppercase() == other.str.to_uppercase())).any():
            log.warning(
                f"{self.table.name} has alleles that differ only in letter case. "
                "Such variants cannot be matched."
            )
