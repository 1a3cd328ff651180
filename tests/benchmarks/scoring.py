"""Whole `score` and `convert` commands beside plink2, and their memory and scaling.

    python -m tests.benchmarks.scoring [calls] [dosages] [memory] [scaling] [shapes] [--scale 0.1]

Needs plink2 and 25 GB of disk. tests.benchmarks.genotype_files times `convert` on other formats.
plink2 multiplies with the BLAS that it finds: put OpenBLAS on LD_LIBRARY_PATH to be fair to it.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from tests.benchmarks import big_cohorts
from tests.benchmarks.genotype_files import THREADS, plink2, write_imputed
from tests.benchmarks.measure import TLPRS, measure, print_table
from tests.cohorts import make_variants
from tlprs_zarr.kernels import scoring
from tlprs_zarr.kernels.genotypes import Rows

SAMPLE = 400


def tlprs(*arguments, out):
    os.sync()  # What was written before is not this command's cost.
    return measure(TLPRS, *arguments, "--out", out, "--workers", THREADS, "--overwrite")


def score(source, weights, *options):
    weights.with_suffix(".tsv").unlink(missing_ok=True)
    return tlprs("score", source, "--weights", weights, *options, out=weights.with_suffix(".tsv"))


def race(rounds, peer, raw, store, weights, scores):
    """Cells for the median times of plink2 and of ours, which take turns on cached files."""
    times = []
    for _ in range(rounds):
        cache([Path(f"{raw}{suffix}") for suffix in (".bed", ".pgen")])
        own = [plink2_score([peer, raw], weights, scores), score(raw, weights).seconds]
        cache(store.rglob("*"))
        times.append([*own, score(store, weights).seconds])
    theirs, from_raw, stored = np.median(times, axis=0)
    return [f"{theirs:.2f} s", *(f"{one:.2f} s, {theirs / one:.1f}x" for one in (stored, from_raw))]


def plink2_score(source, weights, scores, megabytes=4000):
    """More memory makes plink2 slower here, but it needs more for millions of people."""
    columns = ["--score-col-nums", f"3-{scores + 2}" if scores > 1 else 3]
    scoring = ["--score", weights, 1, 2, "header-read", "cols=scoresums", *columns]
    os.sync()
    resources = ["--threads", THREADS, "--memory", megabytes]
    return measure(
        "plink2", *resources, *source, *scoring, "--out", weights.with_suffix("")
    ).seconds


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def cache(paths):
    """Read files, which a machine may have dropped from its cache. Returns the threads' time."""
    paths = [path for path in paths if path.is_file()]

    def read(own):
        buffer = bytearray(1 << 20)
        for path in own:
            with open(path, "rb", buffering=0) as stream:
                while stream.readinto(buffer):
                    pass

    with ThreadPoolExecutor(THREADS) as pool:
        start = time.perf_counter()
        list(pool.map(read, [paths[thread::THREADS] for thread in range(THREADS)]))
    return time.perf_counter() - start


def cached_read_seconds(folder):
    return min(cache(folder.rglob("*")) for _ in range(3))


def kernel_seconds(tile, people, scores, calls):
    """The time that the threads' kernels would take for so many calls, on a tile in cache."""
    width = scoring.bank_width(min(scores, scoring.WIDE_LANES))
    slope, fill = np.ones((len(tile), width), np.int32), np.zeros((len(tile), 1), np.int32)
    totals, times = scoring.new_totals(people, width), []
    for _ in range(10):
        start = time.perf_counter()
        scoring.add_rows(totals, Rows.of(tile), slope, fill)
        times.append(time.perf_counter() - start)
    return min(times) * -(-scores // width) * calls / (len(tile) * people) / THREADS


def warm_up(folder):
    """Compile the kernels. Returns the time of a job with next to nothing to do."""
    bed, weights = big_cohorts.write_bed(folder / "tiny", 400, 400), folder / "tiny.weights"
    tlprs("convert", bed, out=folder / "tiny.zarr")
    for scores, source in (
        (4, bed),
        (16, bed),
        (64, bed),
        (1, folder / "tiny.zarr"),
        (1, folder / "tiny.zarr"),
    ):
        big_cohorts.write_scores(weights, big_cohorts.variant_table(400), scores)
        seconds = score(source, weights).seconds
    return seconds


def calls(folder, arguments, start_up):
    people, variants = 200_000, int(100_000 * arguments.scale)
    bed, store = big_cohorts.write_bed(folder / "cohort", people, variants), folder / "store"
    size = bed.with_suffix(".bed").stat().st_size
    cache([bed.with_suffix(".bed")])
    ours = tlprs("convert", bed, out=store).seconds
    cache([bed.with_suffix(".bed")])
    os.sync()
    theirs = plink2("--bfile", bed, "--make-pgen", "--out", folder / "pgen").seconds
    (folder / "pgen.pgen").unlink()
    copy = measure("cp", "--reflink=never", bed.with_suffix(".bed"), folder / "copy").seconds
    (folder / "copy").unlink()
    print(f"Hard calls: {people:,} people, {variants:,} variants, {THREADS} threads\n")
    times = [f"{ours:.1f} s", f"{theirs:.1f} s", f"{ours / theirs:.2f}", f"{copy:.1f} s"]
    header = ["`convert`", "`plink2 --make-pgen`", "Ratio", "`cp`", "Store / `.bed`"]
    print_table(header, [[*times, f"{folder_bytes(store) / size:.3f}"]])

    tile = np.fromfile(bed.with_suffix(".bed"), np.uint8, 1 << 22, offset=3).reshape(-1, 4096)
    table, rows = big_cohorts.variant_table(variants), []
    paths = {scores: folder / f"w{scores}.weights" for scores in arguments.scores}
    weights = [big_cohorts.write_scores(path, table, scores) for scores, path in paths.items()]
    exact = big_cohorts.numpy_scores(bed, people, np.hstack(weights), SAMPLE)
    exact = np.hsplit(exact, np.cumsum(arguments.scores)[:-1])
    floor = start_up + cached_read_seconds(store)
    for (scores, path), expected in zip(paths.items(), exact, strict=True):
        cells = race(3, "--bfile", bed, store, path, scores)
        found = pl.read_csv(path.with_suffix(".tsv"), separator="\t", n_rows=SAMPLE)
        error = (np.abs(found[:, 2:].to_numpy() - expected) / expected.std(axis=0)).max()
        limit = floor + kernel_seconds(tile, 16384, scores, people * variants)
        rows.append([scores, *cells, f"{limit:.1f} s", f"{error:.0e}"])
    header = ["Scores", "plink2", "From the store", "From `.bed`", "Floor", "Error / SD"]
    print_table(header, rows)
    big_cohorts.write_scores(path, table.sample(300, seed=0), 1)
    print(f"A score of 300 variants from the store: {score(store, path).seconds:.1f} s\n")


def dosages(folder, arguments, start_up):
    people, variants = 50_000, int(20_000 * arguments.scale)
    source, store, rows = folder / "imputed", folder / "store", []
    write_imputed(source, people, variants)
    tlprs("convert", source, out=store)
    for scores in arguments.scores:  # Compiles the kernels.
        big_cohorts.write_scores(folder / "few.weights", make_variants(64), scores)
        score(source, folder / "few.weights")
    floor = start_up + cached_read_seconds(store)
    tile = np.zeros((128, 12500), np.uint16)
    for scores in arguments.scores:
        path = folder / f"w{scores}.weights"
        big_cohorts.write_scores(path, make_variants(variants), scores)
        limit = floor + kernel_seconds(tile, 12500, scores, people * variants)
        rows.append([scores, *race(9, "--pfile", source, store, path, scores), f"{limit:.1f} s"])
    sizes = folder_bytes(store) / source.with_suffix(".pgen").stat().st_size
    print(f"Dosages: {people:,} people, {variants:,} variants; store / PGEN is {sizes:.2f}\n")
    print_table(["Scores", "plink2 on PGEN", "From the store", "From PGEN", "Floor"], rows)


def bounded(folder, people, variants, scores, rounds=1):
    """A table row for converting and scoring within 2 GB, and the two times: the rounds' median."""
    bed, path = big_cohorts.write_bed(folder / "cohort", people, variants), folder / "w.weights"
    big_cohorts.write_scores(path, big_cohorts.variant_table(variants), scores)
    store, converts, scorings = folder / "store", [], []
    for _ in range(rounds):
        shutil.rmtree(store, ignore_errors=True)
        os.sync()
        cache([bed.with_suffix(".bed")] * THREADS)
        converts.append(tlprs("convert", bed, "--memory", "2GB", out=store))
    bed.with_suffix(".bed").unlink()
    for _ in range(rounds):
        cached_read_seconds(store)
        scorings.append(score(store, path, "--memory", "2GB"))
    shutil.rmtree(store)
    usages = [sorted(own, key=lambda one: one.seconds)[rounds // 2] for own in (converts, scorings)]
    cells = [f"{usage.seconds:.1f} s, {usage.peak_gb:.2f} GB" for usage in usages]
    return [f"{people:,}", f"{variants:,}", f"{scores:,}", *cells], np.array(
        [one.seconds for one in usages]
    )


def memory(folder, arguments, start_up):
    row, _ = bounded(folder, 200_000, int(100_000 * arguments.scale), 1000)
    print("Many scores, with `--memory 2GB`\n")
    print_table(["People", "Variants", "Scores", "`convert`", "`score`"], [row])


def scaling(folder, arguments, start_up):
    variants = int(20_000 * arguments.scale)
    shapes = [(200_000, variants), (2_000_000, variants), (200_000, 10 * variants)]
    rows, times = zip(*(bounded(folder, *shape, 1, 3) for shape in shapes), strict=True)
    ratios = [", ".join(f"{ratio:.1f}" for ratio in one / times[0]) for one in times]
    print("Ten times the people or the variants, with `--memory 2GB`\n")
    header = ["People", "Variants", "Scores", "`convert`", "`score`", "Times the first row"]
    print_table(header, [[*row, ratio] for row, ratio in zip(rows, ratios, strict=True)])


def shapes(folder, arguments, start_up):
    rows = []

    def add(label, usage, theirs=None):
        peer = "" if theirs is None else f"{theirs:.1f} s"
        rows.append([label, f"{usage.seconds:.1f} s", f"{usage.peak_gb:.2f} GB", peer])

    store, path = folder / "store", folder / "w.weights"
    for people, variants in ((500, 4_000_000), (2_000_000, 300), (10_000, 400_000)):
        table = big_cohorts.variant_table(max(int(variants * arguments.scale), 300))
        bed = big_cohorts.write_bed(folder / "cohort", people, len(table))
        big_cohorts.write_scores(path, table, 1)
        size = f"{people:,} people x {len(table):,} variants"
        theirs = plink2("--bfile", bed, "--make-pgen", "--out", folder / "pgen").seconds
        add(f"{size}: `convert`", tlprs("convert", bed, out=store), theirs)
        add("... `score`", score(store, path), plink2_score(["--bfile", bed], path, 1, 12_000))
        if people == 500:
            big_cohorts.write_scores(path, table.sample(300, seed=0), 1)
            add(
                "... of 300 variants",
                score(store, path),
                plink2_score(["--bfile", bed], path, 1, 12_000),
            )
        for name in ("s.parquet", "s.zarr") if people == 2_000_000 else ():
            add(f"... to `{name}`", tlprs("score", store, "--weights", path, out=folder / name))

    call = f"import tlprs_zarr; tlprs_zarr.score({str(store)!r}, weights={str(path)!r})"
    add("... in Python, with imports", measure(sys.executable, "-c", call))
    pgen = ["--pfile", folder / "pgen"]
    add("... from PGEN", score(folder / "pgen.pgen", path), plink2_score(pgen, path, 1, 12_000))
    for chrom in range(1, 23):
        plink2("--bfile", bed, "--chr", chrom, "--make-bed", "--out", folder / f"chr{chrom}")
    add("... from 22 `.bed` files", score(folder / "chr*.bed", path))
    (folder / "keep").write_text("".join(f"p{row}\n" for row in range(people) if row % 10))
    add("... with `--keep` of 90%", score(store, path, "--keep", folder / "keep"))
    for count, length in ((50, len(table) // 2), (300, 300)):
        paths = [folder / f"{number}.weights" for number in range(count)]
        for number, own in enumerate(paths):
            big_cohorts.write_scores(own, table.sample(length, seed=number), 1)
        others = [word for own in paths[1:] for word in ("--weights", own)]
        add(f"... {count} weight files of {length:,} rows", score(store, paths[0], *others))
    add("`export` of one of the 22", tlprs("export", folder / "chr1.bed", out=folder / "x.vcz"))
    print_table(["Job", "Time", "Peak memory", "plink2"], rows)


def main():
    sections = {section.__name__: section for section in (calls, dosages, memory, scaling, shapes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default all")
    parser.add_argument("--scale", type=float, default=1, help="share of the variants")
    parser.add_argument("--scores", type=int, nargs="+", default=[1, 16, 64], help="in one file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        start_up = warm_up(Path(folder))
    print(f"Start-up, as a job of 400 people and variants: {start_up:.1f} s.")
    print("A floor is start-up, plus reading the store's files, plus the kernel in cache.\n")
    for name in arguments.sections or sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](Path(folder), arguments, start_up)


if __name__ == "__main__":
    main()
