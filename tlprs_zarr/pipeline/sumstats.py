"""`sumstats`: GWAS statistics, matched to an LD panel, in a store."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from tlprs_zarr import files
from tlprs_zarr.pipeline.cohorts import Source
from tlprs_zarr.pipeline.gwas import open_gwas
from tlprs_zarr.pipeline.job import start_job
from tlprs_zarr.pipeline.ld import open_panel
from tlprs_zarr.pipeline.options import RunOptions
from tlprs_zarr.pipeline.outputs import StoreOutput
from tlprs_zarr.pipeline.panel import PanelSettings
from tlprs_zarr.stores import zarr_io
from tlprs_zarr.stores.sumstats import KIND, open_sumstats, write_statistics

if TYPE_CHECKING:
    import xarray as xr


def sumstats(
    statistics: Any,
    *,
    out: files.Path,
    ld: Source,
    n: float | None = None,
    cases: float | None = None,
    controls: float | None = None,
    columns: Mapping[str, str] | None = None,
    chain: files.Path | None = None,
    min_maf: float = 0.01,
    keep: files.Path | None = None,
    extract: files.Path | None = None,
    **options: Unpack[RunOptions],
) -> "xr.Dataset":
    """Match GWAS statistics to an LD panel, into a store.

    Parameters
    ----------
    statistics
        One file or one per chromosome, a polars or pandas frame, or the result of
        ``sgkit.gwas_linear_regression``.
    out
        Path or URL of the store.
    ld
        An LD store, or what one is made from. The result can be used only with this panel.
    n, cases, controls
        The study's size, for statistics that lack it.
    columns
        The header for each role that is not recognised, such as ``{"effect_allele": "A2"}``.
    chain
        A chain file that lifts the statistics' positions to the panel's build.
    min_maf, keep, extract
        As for `ld`, if `ld` names genotypes.

    Returns
    -------
    The store as a lazy Dataset over the panel's variants.
    """
    reading = {"n": n, "cases": cases, "controls": controls, "columns": columns, "chain": chain}
    panel = PanelSettings(min_maf=min_maf, keep=keep, extract=extract)
    write_store(statistics, reading, ld, panel, out, options)
    return open_sumstats(out)


def write_store(
    statistics: Any,
    reading: Mapping[str, Any],
    ld: Source,
    settings: PanelSettings,
    out: files.Path,
    options: RunOptions,
) -> dict[str, Any]:
    """`sumstats` without opening the result. `reading` is for `open_gwas`. Returns the report."""
    url = files.absolute(out)
    with start_job(StoreOutput(url, KIND), options) as job:
        gwas = open_gwas(statistics, **reading)
        source = open_panel(ld, settings)
        job.begin({"statistics": gwas.identity, "ld": source.identity}, source.settings)
        panel = source.store(job)
        aligned = gwas.align(panel)
        job.begin_output()
        group = zarr_io.create_store(url, KIND, job.recipe)
        write_statistics(group, aligned.matched, aligned.correlation, panel)
    return aligned.matched.report
