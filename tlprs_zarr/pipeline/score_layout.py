"""How scoring is cut into tasks and tiles, given the memory bound and the cluster."""

from dataclasses import dataclass, replace

from tlprs_zarr import files
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.kernels.scoring import WIDE_LANES
from tlprs_zarr.pipeline.job import Job
from tlprs_zarr.stores.genotype_shards import row_bytes

# Weights travel in bundles, and totals in blocks, of about this size.
BUNDLE_BYTES = 1 << 23
# What the client takes to turn a block of totals into rows of the output.
_CLIENT_BYTES = 12 * BUNDLE_BYTES
# A tile that stays in cache, and one that is worth a request or the start of a decoder.
_CACHED_TILE, _COSTLY_TILE = 1 << 22, 1 << 24
_READ_AHEAD = 3
_WORK_BYTES_PER_LANE = 80_000
_TASK_PEOPLE, _FEWEST_PEOPLE = 1 << 15, 1 << 10
# Totals this small are cheaper than a separate pass to count alleles.
_SMALL_TOTALS = 1 << 25
# Dask's work for each task holds the GIL, and so holds up the other tasks of its process.
_LEAST_TASK_CALLS, _MOST_TASK_CALLS = 1 << 28, 1 << 35
# So many that little time is lost while the last one runs alone.
_TASKS_PER_THREAD = 8


@dataclass(frozen=True)
class Layout:
    # A task sums this many people over one of so many parts of the variants, in tiles of `strip`
    # variants, and leaves its totals in blocks of `block` people.
    people: int
    parts: int
    strip: int
    block: int
    read_ahead: int
    task_bytes: int


def choose_layout(
    job: Job, label: str, cohort: Genotypes, variants: int, width: int, must_count: bool
) -> Layout:
    """The layout for `width` lanes over `variants` variants. Refuses too small a memory bound."""
    cluster, step = job.cluster, cohort.people_step or 4
    budget = cluster.task_memory() - cluster.is_embedded * _CLIENT_BYTES // cluster.threads
    people = _preferred_people(cohort, width, must_count)
    layout = _sized(cohort, people, variants, width, read_ahead=_READ_AHEAD * _is_remote(cohort))
    while layout.task_bytes > budget and (people > _FEWEST_PEOPLE or layout.read_ahead):
        if layout.read_ahead and (8 * width * people < _COSTLY_TILE or people <= _FEWEST_PEOPLE):
            layout = _sized(cohort, people, variants, width, layout.read_ahead - 1)
            continue
        people = _round_up(people // 2, step if people >= 2 * step else 4)
        layout = _sized(cohort, people, variants, width, layout.read_ahead)
    cluster.require_memory(_CLIENT_BYTES + cluster.is_embedded * layout.task_bytes, label)
    return replace(layout, parts=_parts(cohort, people, variants, width, job.planned_threads))


def strip_variants(cohort: Genotypes, people: int) -> int:
    """How many variants to read at once for so many people."""
    per_row = row_bytes(people, cohort.has_dosages)
    if cohort.people_step is None:
        per_row = row_bytes(len(cohort.people), cohort.has_dosages)
    is_costly = cohort.people_step is None or _is_remote(cohort)
    # The kernel for hard calls carries its sums over once a tile, which 256 variants make worth it.
    least = 1 if cohort.has_dosages else min(256, _COSTLY_TILE // per_row)
    height = max((_COSTLY_TILE if is_costly else _CACHED_TILE) // per_row, least, 1)
    return min(1 << height.bit_length() - 1, 1 << 14)


def _is_remote(cohort: Genotypes) -> bool:
    return not all(map(files.is_local, cohort.files))


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _preferred_people(cohort: Genotypes, width: int, must_count: bool) -> int:
    everyone, step = len(cohort.people), cohort.people_step
    if step is None or (must_count and 8 * width * everyone <= _SMALL_TOTALS):
        return everyone
    if 4 * step >= _TASK_PEOPLE:
        return min(step, everyone)
    return min(_round_up(everyone // -(-everyone // _TASK_PEOPLE) + 1, step), everyone)


def _sized(cohort: Genotypes, people: int, variants: int, width: int, read_ahead: int) -> Layout:
    strip = strip_variants(cohort, people)
    tile = min(strip, variants) * row_bytes(people, cohort.has_dosages)
    reading = 3 * tile + cohort.working_bytes_per_person * len(cohort.people)
    totals = 8 * width * people
    bundles = 3 * min(BUNDLE_BYTES, 8 * width * variants) + 3 * min(BUNDLE_BYTES, totals)
    work = _WORK_BYTES_PER_LANE * min(width, WIDE_LANES)
    task_bytes = int(totals + bundles + work + (1 + read_ahead) * reading)
    block = min(max(BUNDLE_BYTES // (8 * width), 1), 1 << 17)
    return Layout(people, 1, strip, block, read_ahead, task_bytes)


def _parts(cohort: Genotypes, people: int, variants: int, width: int, threads: int) -> int:
    """Enough parts to keep the threads busy, while their totals cost little beside the reading."""
    runs = -(-len(cohort.people) // people)
    affordable = variants // (width * (512 if cohort.people_step else 128))
    if cohort.people_step and not _is_remote(cohort):
        affordable = min(affordable, people * variants // _LEAST_TASK_CALLS)
    wanted = max(
        min(-(-_TASKS_PER_THREAD * threads // runs), affordable),
        min(-(-threads // runs), variants // 256),
    )
    return max(wanted, people * variants // _MOST_TASK_CALLS, 1)
