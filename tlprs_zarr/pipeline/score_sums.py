"""Summing scores over a cohort, in tasks of some people and some variants.

The sums are exact, so the tasks may follow the memory and the cluster without changing a result.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial, reduce
from itertools import islice, pairwise
from operator import iadd
from typing import Any, TypeVar

import numpy as np

from tlprs_zarr import files
from tlprs_zarr.formats.genotypes.ranges import batches
from tlprs_zarr.formats.genotypes.reader import Genotypes, TileReader
from tlprs_zarr.kernels import scoring
from tlprs_zarr.kernels.genotypes import Rows, count_alleles
from tlprs_zarr.pipeline.cohorts import share
from tlprs_zarr.pipeline.job import Arrays, Job
from tlprs_zarr.pipeline.score_banks import Bank, form_banks
from tlprs_zarr.pipeline.score_layout import BUNDLE_BYTES, Layout, choose_layout, strip_variants
from tlprs_zarr.pipeline.score_weights import Terms
from tlprs_zarr.stores import base
from tlprs_zarr.stores.genotype_shards import ShardReader, row_bytes
from tlprs_zarr.stores.work import WorkStore

Item = TypeVar("Item")
_MOST_COUNTING_TASKS = 64


@dataclass(frozen=True)
class _Stretch:
    """Variants whose weights are one bundle in the work store, and the readers of their tiles."""

    bundle: str
    readers: list[TileReader]


@dataclass(frozen=True)
class _Task:
    work: WorkStore
    name: str
    layout: Layout
    people: range
    stretches: list[_Stretch]
    # Each bank's width, and its lanes that hold a score.
    banks: list[tuple[int, int]]
    # Whether the task reads everyone, and must count their alleles for the fill.
    counts: bool


def sum_scores(
    job: Job, label: str, cohort: Genotypes, terms: list[Terms], scores: int
) -> Iterator[np.ndarray]:
    """Plan the tasks, and return the int64 (people, scores) totals of one block after another."""
    # Scores of like size share a bank, since a bank costs as much as all its variants together.
    terms = sorted(terms, key=lambda one: -len(one.variant))
    banks = form_banks(terms)
    cost = np.zeros(len(cohort.variants), np.int64)
    for bank in banks:
        cost[bank.has_variants(len(cost))] += 8 * bank.width
    used = np.flatnonzero(cost)
    cohort = share(job, cohort, used)
    lacks_fill = any((one.fill < 0).any() for one in terms)
    must_count = lacks_fill and "called" not in cohort.variants.columns
    width = sum(bank.width for bank in banks)
    layout = choose_layout(job, label, cohort, len(used), width, must_count)
    fill, counts = None, must_count and layout.people == len(cohort.people)
    if lacks_fill and not counts:
        fill = scoring.fill_dosages(mean_frequency(job, f"{label}: frequencies", cohort, used))
    folder = f"sums-{base.digest([label, asdict(layout)])}"
    parts = [
        list(_stretches(job, f"{folder}/weights-{number}", cohort, part, cost, banks, fill, layout))
        for number, part in enumerate(np.array_split(used, layout.parts))
    ]
    everyone = range(len(cohort.people))
    shape = [(bank.width, bank.lanes) for bank in banks]
    tasks = [
        _Task(job.work, f"{folder}/{start}-{number}", layout, people, part, shape, counts)
        for start in everyone[:: layout.people]
        for people in [everyone[start : start + layout.people]]
        for number, part in enumerate(parts)
    ]
    # Only what the totals need is kept, so that the weights can be freed.
    columns = [(one.first_score, one.constant, one.males_only) for one in terms]
    return _collect(job, label, tasks, columns, scores, cohort.people["sex"].to_numpy() == 1)


def mean_frequency(job: Job, label: str, cohort: Genotypes, rows: np.ndarray) -> np.ndarray:
    """The frequency of each variant's counted allele; at least of the ascending `rows`."""
    if "called" in cohort.variants.columns:
        return _frequency(
            cohort.variants["copies"].to_numpy(), cohort.variants["called"].to_numpy()
        )
    frequency, people = np.full(len(cohort.variants), np.nan), len(cohort.people)
    if not len(rows):
        return frequency
    height = strip_variants(cohort, people)
    readers = _readers(cohort, rows, height)
    step = -(-len(readers) // _MOST_COUNTING_TASKS)
    tasks = [(readers[start : start + step], people) for start in range(0, len(readers), step)]
    tile_bytes = height * row_bytes(people, cohort.has_dosages)
    task_bytes = int(3 * tile_bytes + cohort.working_bytes_per_person * people)
    counts = job.gather(label, _count, tasks, count=len(tasks), task_bytes=task_bytes)
    frequency[rows] = counts["frequency"]
    return frequency


def _frequency(copies: np.ndarray, called: np.ndarray) -> np.ndarray:
    """As in plink2, a variant that nobody has a call for is at one half."""
    return np.where(called > 0, copies / np.maximum(2.0 * called, 1), 0.5)


def _count(task: tuple[list[TileReader], int]) -> Arrays:
    readers, people = task
    counts = [count_alleles(reader.read(0, people), people) for reader in readers]
    return {"frequency": _frequency(*np.concatenate(counts, axis=1))}


def _readers(cohort: Genotypes, rows: np.ndarray, height: int) -> list[TileReader]:
    return [cohort.rows(rows[start : start + height]) for start in range(0, len(rows), height)]


def _stretches(
    job: Job,
    name: str,
    cohort: Genotypes,
    rows: np.ndarray,
    cost: np.ndarray,
    banks: list[Bank],
    fill: np.ndarray | None,
    layout: Layout,
) -> Iterator[_Stretch]:
    for run in batches(cost[rows], BUNDLE_BYTES):
        bundle = {
            f"{key}{number}": array
            for number, bank in enumerate(banks)
            for key, array in bank.arrays(rows[run], fill).items()
        }
        job.work.put(f"{name}-{run.start}", bundle)
        yield _Stretch(f"{name}-{run.start}", _readers(cohort, rows[run], layout.strip))


def _collect(
    job: Job,
    label: str,
    tasks: list[_Task],
    columns: list[tuple[int, np.ndarray, bool]],
    scores: int,
    is_male: np.ndarray,
) -> Iterator[np.ndarray]:
    layout = tasks[0].layout
    done = job.run(
        label, _sum, tasks, count=len(tasks), task_bytes=layout.task_bytes, layout=asdict(layout)
    )
    for number, _ in enumerate(done, start=1):
        if number % layout.parts:
            continue
        parts = tasks[number - layout.parts : number]
        for start in parts[0].people[:: layout.block]:
            lanes = reduce(iadd, (job.work.get(f"{one.name}/{start}")["totals"] for one in parts))
            yield _by_score(lanes, columns, scores, is_male[start:])


def _by_score(
    lanes: np.ndarray, columns: list[tuple[int, np.ndarray, bool]], scores: int, is_male: np.ndarray
) -> np.ndarray:
    totals, lane = np.zeros((len(lanes), scores), np.int64), 0
    for first, constant, males_only in columns:
        own = lanes[:, lane : lane + len(constant)] + constant
        totals[:, first : first + len(constant)] += (
            own * is_male[: len(own), None] if males_only else own
        )
        lane += len(constant)
    return totals


def _sum(task: _Task) -> Arrays:
    people, depth = task.people, task.layout.read_ahead
    totals = [scoring.new_totals(len(people), width) for width, _ in task.banks]
    readers = [reader for stretch in task.stretches for reader in stretch.readers]
    tiles = ahead((partial(_read, one, people, not task.counts) for one in readers), depth)
    fetches = (partial(task.work.get, stretch.bundle) for stretch in task.stretches)
    bundles = ahead(fetches, 0 if files.is_local(task.work.url) else 1)
    for stretch, bundle in zip(task.stretches, bundles, strict=True):
        top = 0
        for tile in islice(tiles, len(stretch.readers)):
            _add(totals, tile, top, bundle)
            top += len(tile.starts)
    # Totals go by the work store, in blocks, so that neither scheduler nor client holds them all.
    for start, stop in pairwise([*range(0, len(people), task.layout.block), len(people)]):
        own = [
            bank[start:stop, :lanes] for bank, (_, lanes) in zip(totals, task.banks, strict=True)
        ]
        task.work.put(f"{task.name}/{people[start]}", {"totals": np.hstack(own)})
    return {}


def _read(reader: TileReader, people: range, in_place: bool) -> Rows:
    if in_place and isinstance(reader, ShardReader):
        return reader.read_rows(people.start, people.stop)
    return Rows.of(reader.read(people.start, people.stop))


def _add(totals: list[np.ndarray], tile: Rows, top: int, bundle: Arrays) -> None:
    """Add a tile that begins at variant `top` of its bundle."""
    cohort_fill = None
    for number, bank in enumerate(totals):
        span = slice(*np.searchsorted(bundle[f"picks{number}"], (top, top + len(tile.starts))))
        if span.start == span.stop:
            continue
        picks, fill = bundle[f"picks{number}"][span] - top, bundle[f"fill{number}"][span]
        if fill.min() < 0:  # Left open only where the task counts, and so has a whole tile.
            if cohort_fill is None:
                whole = tile.content.reshape(len(tile.starts), -1)
                cohort_fill = scoring.fill_dosages(_frequency(*count_alleles(whole, len(bank))))
            fill = np.where(fill < 0, cohort_fill[picks, None], fill)
        bend = bundle[f"bend{number}"][span] if f"bend{number}" in bundle else None
        scoring.add_rows(bank, tile.pick(picks), bundle[f"slope{number}"][span], fill, bend)


def ahead(calls: Iterable[Callable[[], Item]], depth: int) -> Iterator[Item]:
    """The calls' results in order, with up to `depth` later ones under way."""
    if not depth:
        yield from (call() for call in calls)
        return
    with ThreadPoolExecutor(depth) as pool:
        waiting: deque[Any] = deque()
        for call in calls:
            waiting.append(pool.submit(call))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
