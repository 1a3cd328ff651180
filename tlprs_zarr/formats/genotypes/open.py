"""Raw genotype files, named as users name them."""

import glob
from collections.abc import Sequence
from contextlib import suppress

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes.combine import combine
from tlprs_zarr.formats.genotypes.dataset import open_vcf_zarr
from tlprs_zarr.formats.genotypes.pgen import open_pgen
from tlprs_zarr.formats.genotypes.plink1 import open_plink1
from tlprs_zarr.formats.genotypes.quality import keep_well_imputed
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.formats.text import expand
from tlprs_zarr.messages import log

# The files that hold genotypes, in the order in which a bare prefix is tried.
_MAIN = (".bed", ".pgen", ".bgen", ".vcf.gz", ".vcf.bgz", ".bcf", ".vcf", ".vcz")
# The files that go with them.
_COMPANIONS = {
    ".bim": (".bed", ".pgen"),
    ".fam": (".bed", ".pgen"),
    ".pvar": (".pgen",),
    ".pvar.zst": (".pgen",),
    ".psam": (".pgen",),
    ".sample": (".bgen",),
    ".bgi": ("",),
    ".tbi": ("",),
    ".csi": ("",),
}
_SUFFIXES = (*_MAIN, *_COMPANIONS)
# What else PLINK leaves under a prefix, so that a shell pattern picks it up.
_LITTER = (".log", ".nosex", ".hh")


def open_genotype_files(
    paths: files.Path | Sequence[files.Path], *, min_info: float | None = None
) -> Genotypes:
    """Open one cohort, without decoding its genotypes.

    Parameters
    ----------
    paths
        PLINK 1 or 2 filesets (by prefix, or by any of their files), VCF, BCF, BGEN or VCF Zarr.
        Several paths or patterns must hold the same people, and are put in chromosome order.
    min_info
        Leave out variants whose imputation quality is lower.
    """
    named = [found for path in files.as_list(paths) for found in _expand(path)]
    named = [path for path in named if not path.endswith(_LITTER)] or named
    if not named:
        raise TlprsError("No genotype files were given. Name at least one.")
    mains = {path: _main_file(path) for path in named}
    # One .sample file may serve the BGEN files of all chromosomes.
    samples = [path for path in mains if path.endswith(".sample")]
    sample = samples[0] if len(samples) == 1 else None
    if sample and len(mains) > 1 and not files.exists(mains[sample]):
        del mains[sample]
    distinct = {files.absolute(main): main for main in mains.values()}
    return keep_well_imputed(combine([_open(main, sample) for main in distinct.values()]), min_info)


def _expand(path: str) -> list[str]:
    """The genotype files that a pattern of names, or of prefixes, matches; or the path itself."""
    path = path.rstrip("/") or path
    if not glob.has_magic(files.shown(path)) or any(files.exists(path + s) for s in ("", *_MAIN)):
        return [path]
    for ending in ("", ".*"):
        with suppress(TlprsError):
            if found := [name for name in expand(path + ending) if name.endswith(_SUFFIXES)]:
                return found
    raise TlprsError(f"{files.shown(path)} matches no genotype file. Check the pattern.")


def _first_present(prefix: str, suffixes: Sequence[str]) -> str:
    """The first of these files that exists, or else the first, for the error to name."""
    paths = [prefix + suffix for suffix in suffixes]
    return next(filter(files.exists, paths), paths[0])


def _main_file(path: str) -> str:
    for suffix, mains in _COMPANIONS.items():
        if path.endswith(suffix):
            return _first_present(path.removesuffix(suffix), mains)
    if files.shown(path).endswith(_MAIN) and files.exists(path):
        return path
    found = [path + suffix for suffix in _MAIN if files.exists(path + suffix)]
    if len(found) > 1:
        log.info(f"Several formats share that prefix: taking {files.shown(found[0])}.")
    if not found and not files.exists(path):
        prefix = (
            "" if path.endswith(_MAIN) else ", nor a .bed, .pgen, .bgen or VCF with that prefix"
        )
        raise TlprsError(f"{files.shown(path)}: no such file{prefix}. Check the path.")
    return found[0] if found else path


def _open(path: str, sample: str | None) -> Genotypes:
    prefix, _, suffix = files.shown(path).rpartition(".")
    prefix = path.removesuffix(f".{suffix}")
    if suffix == "bed":
        return open_plink1(prefix)
    if suffix == "pgen":
        pvar = _first_present(prefix, (".pvar", ".pvar.zst", ".bim"))
        return open_pgen(path, pvar, _first_present(prefix, (".psam", ".fam")))
    if suffix == "bgen":
        from tlprs_zarr.formats.genotypes.bgen import open_bgen

        own = f"{prefix}.sample"
        # A file's own people come before those that were listed for another.
        is_for_all = sample and not files.exists(_main_file(sample))
        return open_bgen(path, own if not is_for_all and files.exists(own) else sample)
    if suffix in ("vcz", "zarr") or files.is_folder(path):
        return open_vcf_zarr(path)
    from tlprs_zarr.formats.genotypes.vcf import open_vcf

    return open_vcf(path)
