"""`convert`: genotype files into a store, or more people onto one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl
import zarr

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.block_maps import read_block_map
from tlprs_zarr.formats.genotypes.combine import keep_variants
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.formats.matching import Panel, match
from tlprs_zarr.formats.variant_lists import read_variant_list, select_variants
from tlprs_zarr.formats.variants import VARIANT_SCHEMA, reverse
from tlprs_zarr.messages import log, size_text
from tlprs_zarr.pipeline import packing
from tlprs_zarr.pipeline.blocks import block_bounds, require_chromosomes
from tlprs_zarr.pipeline.cohorts import (
    Source,
    keep_people,
    open_cohort,
    rearranged,
    refuse_own_output,
    share,
)
from tlprs_zarr.pipeline.dosages import Dosages
from tlprs_zarr.pipeline.job import Job, start_job
from tlprs_zarr.pipeline.options import RunOptions
from tlprs_zarr.pipeline.outputs import StoreOutput
from tlprs_zarr.stores import base, genotype_writing, zarr_io
from tlprs_zarr.stores import genotypes as stored
from tlprs_zarr.stores.genotype_shards import Grid, ShardedCalls, row_bytes
from tlprs_zarr.stores.variant_writing import write_alleles, write_block_index

if TYPE_CHECKING:
    import xarray as xr

# What writing the tables takes, for a person or a variant.
_BYTES_PER_ROW = 120
_ALLELES = ["effect_allele", "other_allele"]


def convert(
    genotypes: Source,
    *,
    out: files.Path,
    blocks: files.Path | None = None,
    append: bool = False,
    keep: files.Path | None = None,
    extract: files.Path | None = None,
    min_info: float | None = None,
    compress: bool = False,
    **options: Unpack[RunOptions],
) -> "xr.Dataset":
    """Convert genotypes to a store, which is the fastest form to score.

    Parameters
    ----------
    genotypes
        Genotype files (one set, or one per chromosome), another store, or an sgkit Dataset.
    out
        Path or URL of the store.
    blocks
        A block map's file or name, for the store's block index. By default, blocks are derived.
    append
        Add these people to the store at `out`. They must have all of its variants.
    keep
        People to use: a file of IDs, or a filter such as ``SuperPop=SAS``.
    extract
        Variants to use: a list, a weight file, or ``hapmap3``.
    min_info
        Variants of lower imputation quality are left out.
    compress
        Compress every chunk, as in a bucket: smaller, but slower to score from a local disk.

    Returns
    -------
    The store, as `open_genotypes` gives it.
    """
    settings = Conversion(blocks, append, keep, extract, min_info, compress)
    write_store(genotypes, out, settings, options)
    return stored.open_genotypes(out)


@dataclass(frozen=True)
class Conversion:
    """The settings of `convert`."""

    blocks: files.Path | None = None
    append: bool = False
    keep: files.Path | None = None
    extract: files.Path | None = None
    min_info: float | None = None
    compress: bool = False

    def recorded(self) -> dict[str, Any]:
        named = {
            name: files.described(getattr(self, name)) for name in ("blocks", "keep", "extract")
        }
        return named | {"min_info": self.min_info, "compress": self.compress}


def write_store(
    source: Source, out: files.Path, settings: Conversion, options: RunOptions
) -> tuple[int, int]:
    """`convert` without opening the result. Returns the store's numbers of variants and people."""
    url = files.absolute(out)
    if settings.append and (options.get("overwrite") or settings.blocks is not None):
        raise TlprsError(
            "--append keeps the store and its blocks. Leave out --overwrite and --blocks."
        )
    output = _Appending(url, stored.KIND) if settings.append else _Replacing(url, stored.KIND)
    with start_job(output, options) as job:
        cohort = open_cohort(source, min_info=settings.min_info)
        cohort = keep_people(_extracted(cohort, settings.extract), settings.keep)
        if settings.append:
            return _append(job, cohort, settings)
        refuse_own_output(source, cohort, url)
        _create(job, cohort, settings)
        return len(cohort.variants), len(cohort.people)


class _Replacing(StoreOutput):
    def remove(self) -> None:
        if base.is_store(self.url):
            base.change_header(self.url, complete=False)
            for folder in stored.appended_folders(self.url):
                files.remove(f"{self.url}/{folder}")
        super().remove()


class _Appending(StoreOutput):
    """An output that must be there already, and that the job never removes."""

    def holds_result(self) -> bool:
        zarr_io.open_store(self.url, self.kind)
        return False

    def remove(self) -> None:
        pass


def _extracted(cohort: Genotypes, extract: files.Path | None) -> Genotypes:
    if extract is None:
        return cohort
    rows = np.flatnonzero(select_variants(cohort.variants, read_variant_list(extract)))
    if not len(rows):
        raise TlprsError(
            f"{cohort.name} has none of the variants in {files.shown(extract)}. "
            "Check that their IDs or positions are of the same kind."
        )
    log.info(f"{cohort.name}: keeping {len(rows):,} of {len(cohort.variants):,} variants.")
    return keep_variants(cohort, rows)


def _create(job: Job, cohort: Genotypes, settings: Conversion) -> None:
    if settings.blocks is not None:
        require_chromosomes(read_block_map(settings.blocks), cohort.variants["chrom"], cohort.name)
    grid = packing.choose_grid(cohort)
    _check_size(job, cohort, grid)
    job.begin({"genotypes": cohort.identity}, settings.recorded())
    cohort = share(job, cohort)
    # Blocks come from a few people, whom some formats cannot give without decoding everyone, nor
    # a bucket without a request for each variant. Then they come from the new store.
    is_cheap = cohort.people_step and all(map(files.is_local, cohort.files))
    bounds = block_bounds(job, cohort, settings.blocks) if is_cheap else None
    group = job.create_store(job.output.url, stored.KIND)
    calls = _write_batch(job, group, job.output.url, cohort, grid, settings.compress)
    if bounds is None:
        packed = packing.packed_view(cohort, calls, np.arange(grid.variants))
        bounds = block_bounds(job, packed, settings.blocks)
    genotype_writing.write_variant_table(group, cohort.variants)
    write_block_index(group, bounds)
    job.confirm()
    batches = [genotype_writing.describe_batch("", grid, cohort.people)]
    zarr_io.finish_store(group, build=cohort.build, batches=batches)


def _check_size(job: Job, cohort: Genotypes, grid: Grid) -> None:
    tables = _BYTES_PER_ROW * max(grid.people, grid.variants)
    job.cluster.require_memory(tables, f"Converting {cohort.name}")
    job.cluster.require_task_memory(packing.task_bytes(cohort, grid), f"Converting {cohort.name}")
    size = size_text(grid.variants * row_bytes(grid.people, grid.has_dosages))
    kind = "dosages" if grid.has_dosages else "hard calls"
    log.info(f"{grid.people:,} people x {grid.variants:,} variants: at most {size} of {kind}.")


def _write_batch(
    job: Job, group: zarr.Group, url: str, cohort: Genotypes, grid: Grid, compress: bool
) -> ShardedCalls:
    calls = genotype_writing.create_calls(group, url, grid)
    counts = packing.pack(job, cohort, calls, compress=compress)
    genotype_writing.write_people(group, cohort.people, counts["copies"], counts["called"])
    return calls


def _append(job: Job, cohort: Genotypes, settings: Conversion) -> tuple[int, int]:
    url = job.output.url
    header, store = base.read_header(url) or {}, stored.open_genotype_store(url)
    _refuse_unfit(cohort, store)
    cohort, variants = _aligned(cohort, store)
    grid = packing.choose_grid(cohort, store.has_dosages)
    _check_size(job, cohort, grid)
    job.begin({"store": store.identity, "genotypes": cohort.identity}, settings.recorded())
    if base.read_header(url) != header:
        raise TlprsError(f"{store.name} was changed by another run just now. Repeat the command.")
    if not job.workers_see(store.files):
        raise TlprsError(f"The workers cannot see {store.name}. Leave out --scheduler.")
    folder = stored.APPENDED_PREFIX + base.digest(job.recipe)[:12]
    for stale in stored.appended_folders(url) - {
        folder,
        *(one["folder"] for one in header["batches"]),
    }:
        files.remove(f"{url}/{stale}")
    try:
        group = zarr_io.create_store(f"{url}/{folder}", stored.APPENDED_KIND, job.recipe)
        _write_batch(job, group, f"{url}/{folder}", share(job, cohort), grid, settings.compress)
        if not variants[_ALLELES].equals(store.variants[_ALLELES]):
            write_alleles(group, variants)
        zarr_io.finish_store(group)
    except TlprsError:
        job.confirm()
        files.remove(f"{url}/{folder}")
        raise
    job.confirm()
    batch = genotype_writing.describe_batch(folder, grid, cohort.people)
    base.change_header(url, batches=[*header["batches"], batch])
    return len(store.variants), len(store.people) + len(cohort.people)


def _refuse_unfit(cohort: Genotypes, store: Genotypes) -> None:
    has_families = all((one.people["fid"] != "0").any() for one in (cohort, store))
    key = ["fid", "iid"] if has_families else ["iid"]
    known = cohort.people.with_row_index("row", 1).join(
        store.people.select(key), on=key, how="semi", maintain_order="left"
    )
    if len(known):
        raise TlprsError(
            f"{len(known):,} of the {len(cohort.people):,} people in {cohort.name} are in "
            f"{store.name} already; the first is number {known['row'][0]:,}. "
            "Choose the new ones with --keep."
        )
    if cohort.has_dosages and not store.has_dosages:
        raise TlprsError(
            f"{cohort.name} has dosages, and {store.name} holds only hard calls. "
            "Give these people a store of their own."
        )
    if cohort.build and store.build and cohort.build != store.build:
        raise TlprsError(
            f"{cohort.name} is on {cohort.build} and {store.name} is on {store.build}. "
            "Append files of the store's build."
        )


def _aligned(cohort: Genotypes, store: Genotypes) -> tuple[Genotypes, pl.DataFrame]:
    """The cohort with the store's variants, in its order and counting its alleles; and those.

    PLINK leaves unnamed an allele that nobody carries, so newcomers may be the first to name it.
    """
    own, wanted = (one.variants.select(*VARIANT_SCHEMA) for one in (cohort, store))
    if own.equals(wanted):
        return cohort, wanted
    is_turned = wanted["effect_allele"].is_null()
    rows, panel = reverse(wanted, pl.lit(is_turned)), Panel(own, cohort.name, None)
    found = match(rows, panel, name=store.name, ambiguous="keep_unless_flipped")
    index = found.index
    if index.min() < 0:
        index = np.where(index >= 0, index, _uncalled_partners(wanted, own))
    if len(lost := np.flatnonzero(index < 0)):
        name, chrom, position = wanted.row(int(lost[0]))[:3]
        raise TlprsError(
            f"{cohort.name} lacks {len(lost):,} of the {len(wanted):,} variants in {store.name}, "
            f"first {name or 'the one'} at {chrom}:{position}. Give files with all of them, or "
            "give these people a store of their own."
        )
    if len(own) > len(wanted):
        log.info(
            f"{cohort.name}: leaving out {len(own) - len(wanted):,} variants that the store lacks."
        )
    swapped = (found.swapped ^ is_turned.to_numpy()) & (found.index >= 0)
    theirs = reverse(own[index], pl.lit(pl.Series(swapped)))
    named = wanted.with_columns(wanted[name].fill_null(theirs[name]) for name in _ALLELES)
    if found.strand == "flipped" and not named.equals(wanted):
        raise TlprsError(
            f"{cohort.name} names alleles that {store.name} does not, but on the other strand. "
            "Put it on the store's strand, with plink --flip."
        )
    people = np.arange(len(cohort.people))
    return rearranged(Dosages(cohort, index.astype(np.int64), swapped, people)), named


def _uncalled_partners(wanted: pl.DataFrame, own: pl.DataFrame) -> np.ndarray:
    """For each wanted variant, its row in `own` if either names no allele at all; otherwise -1."""
    keys, is_blank = ["id", "chrom", "position"], pl.all_horizontal(pl.col(_ALLELES).is_null())
    left, right = (
        one.select(*keys, blank=is_blank).with_row_index().unique(keys, keep="none")
        for one in (wanted, own)
    )
    pairs = left.join(right, on=keys, nulls_equal=True).filter(
        pl.any_horizontal("blank", "blank_right")
    )
    partners = np.full(len(wanted), -1)
    partners[pairs["index"].to_numpy()] = pairs["index_right"].to_numpy()
    return partners
