"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tlprs_zarr import imports

GenotypeInputs = Annotated[
    list[str],
    Argument(
        metavar="GENOTYPES...",
        help="PLINK, PGEN, VCF, BCF, BGEN or VCF Zarr (one, or one per chromosome), or a store.",
    ),
]
Blocks = Annotated[
    str | None,
    Option(
        metavar="MAP", help="LD block map: a file, or a name such as EUR.hg19. Default: derived."
    ),
]
Keep = Annotated[
    str | None, Option(help="People to use: a file of IDs, or a filter such as SuperPop=SAS.")
]
Extract = Annotated[
    str | None, Option(help="Variants to use: a list, a weight file, or 'hapmap3'.")
]
MinInfo = Annotated[float | None, Option(help="Leave out variants of lower imputation quality.")]
MinMaf = Annotated[float, Option(help="Leave out panel variants of lower minor allele frequency.")]
SampleSize = Annotated[float | None, Option("--n", help="GWAS sample size, if the file has none.")]
Cases = Annotated[float | None, Option(help="Cases in the GWAS, if the file does not say.")]
Controls = Annotated[float | None, Option(help="Controls in the GWAS, if the file does not say.")]
Chain = Annotated[
    str | None,
    Option(metavar="FILE", help="Chain file that lifts positions to the genotypes' build."),
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=HEADER", help="Name a column, such as effect_allele=A2."),
]
WeightsColumns = Annotated[
    list[str] | None,
    Option("--weights-column", metavar="ROLE=HEADER", help="As --column, for the weight files."),
]
MaxBlockSize = Annotated[int | None, Option(help="Split larger LD blocks. Default: 4,000.")]
MaxPeople = Annotated[int, Option(help="Take LD from a sample of a larger panel.")]
Pheno = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Table of traits and covariates; repeatable."),
]
Trait = Annotated[str | None, Option(metavar="NAME", help="The trait's column in --pheno.")]
Covariates = Annotated[
    str | None, Option(metavar="A,B", help="Covariate columns in --pheno, with commas between.")
]
Seed = Annotated[int, Option(min=0, help="Seed of the random numbers.")]


def _running(kind: Any, text: str, *names: str) -> Any:
    return Annotated[kind, Option(*names, help=text, rich_help_panel="Running")]


_RUN_OPTIONS = {
    "workers": (_running(int | None, "Threads to use. Default: all cores."), None),
    "memory": (_running(str | None, "Memory bound, such as 2GB."), None),
    "scheduler": (_running(str | None, "Address or scheduler file of a dask cluster."), None),
    "scratch": (_running(str | None, "Folder or URL for intermediate results."), None),
    "overwrite": (_running(bool, "Replace an earlier output.", "--overwrite"), False),
    "quiet": (_running(bool, "Show only results and warnings.", "--quiet"), False),
}


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's `**options` to typer as the options that every job takes.

    A command that draws no random numbers accepts `--seed` too, so that scripts can pass one set.
    """
    signature = inspect.signature(command)
    own = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
    shared: dict[str, tuple[Any, Any]] = dict(_RUN_OPTIONS)
    if "seed" not in signature.parameters:
        shared["seed"] = (Annotated[int, Option(hidden=True)], 0)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in shared.items()
    ]

    @wraps(command)
    def run(**arguments: Any) -> None:
        if "seed" in shared:
            del arguments["seed"]
        imports.load(f"pipeline.{command.__name__}", freeze=True)
        command(**arguments)

    run.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in [*own, *added]}
    return run


def parse_columns(pairs: list[str] | None) -> dict[str, str] | None:
    """`--column` values as a mapping from role to header."""
    columns = {}
    for pair in pairs or []:
        role, _, header = pair.partition("=")
        if not role or not header:
            raise BadParameter(f"'{pair}' is not ROLE=HEADER, such as effect_allele=A2.")
        columns[role.strip()] = header.strip()
    return columns or None


def parse_names(text: str | None) -> list[str]:
    """A list with commas between its names."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]
