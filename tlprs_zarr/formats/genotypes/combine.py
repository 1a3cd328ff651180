"""Several files as one cohort, and a cohort without some of its variants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes.listings import require_room
from tlprs_zarr.formats.genotypes.reader import Genotypes, TileReader
from tlprs_zarr.formats.genotypes.tiles import read_people
from tlprs_zarr.formats.variants import chromosome_number
from tlprs_zarr.kernels.genotypes import empty_tile, to_dosage_tile
from tlprs_zarr.messages import log


@dataclass(frozen=True)
class _Part:
    reader: TileReader
    count: int
    # Where this file has each of the cohort's people, unless in the same order.
    order: np.ndarray | None
    people_step: int | None


@dataclass(frozen=True)
class _JoinedReader:
    parts: list[_Part]
    has_dosages: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.pick(np.arange(start, stop))

    def pick(self, people: np.ndarray) -> np.ndarray:
        if len(self.parts) == 1:
            return self._pick_from(self.parts[0], people)
        tile = empty_tile(sum(part.count for part in self.parts), len(people), self.has_dosages)
        row = 0
        for part in self.parts:
            tile[row : row + part.count] = self._pick_from(part, people)
            row += part.count
        return tile

    def _pick_from(self, part: _Part, people: np.ndarray) -> np.ndarray:
        own = people if part.order is None else part.order[people]
        tile = read_people(part.reader, own, people_step=part.people_step)
        return to_dosage_tile(tile, len(people)) if self.has_dosages else tile


def combine(parts: Sequence[Genotypes]) -> Genotypes:
    """One cohort from files that hold different variants of the same people."""
    if len(parts) == 1:
        return parts[0]
    parts = sorted(parts, key=_first_place)
    first = parts[0]
    orders = [_order_of_people(part, first) for part in parts]
    require_room(sum(len(part.variants) for part in parts), f"{first.name} and the others")
    _refuse_repeats(parts)
    has_dosages = any(part.has_dosages for part in parts)
    is_mixed = has_dosages and not all(part.has_dosages for part in parts)
    bounds = np.cumsum([0, *(len(part.variants) for part in parts)])
    openers = [(part.rows, part.people_step) for part in parts]

    def rows(chosen: np.ndarray) -> TileReader:
        pieces = np.split(chosen, np.searchsorted(chosen, bounds[1:-1]))
        used = [
            _Part(opener(piece - start), len(piece), order, step)
            for (opener, step), piece, start, order in zip(
                openers, pieces, bounds, orders, strict=False
            )
            if len(piece)
        ]
        if len(used) == 1 and used[0].order is None and not is_mixed:
            return used[0].reader
        return _JoinedReader(used, has_dosages)

    steps = [part.people_step or 0 for part in parts]
    by_people = all(steps) and all(order is None for order in orders)
    return Genotypes(
        name=f"{first.name} and {len(parts) - 1} more",
        variants=pl.concat([part.variants for part in parts], how="diagonal", rechunk=True),
        people=first.people.with_columns(sex=_known_sex(parts, orders)),
        has_dosages=has_dosages,
        rows=rows,
        files=[path for part in parts for path in part.files],
        identity=[item for part in parts for item in part.identity],
        build=_common_build(parts),
        people_step=max(steps) if by_people else None,
        working_bytes_per_person=max(part.working_bytes_per_person for part in parts),
    )


def keep_variants(genotypes: Genotypes, kept: np.ndarray) -> Genotypes:
    """The cohort with only these ascending rows."""
    rows = partial(_kept_rows, genotypes.rows, kept)
    return replace(genotypes, variants=genotypes.variants[kept], rows=rows)


def _kept_rows(
    rows: Callable[[np.ndarray], TileReader], kept: np.ndarray, chosen: np.ndarray
) -> TileReader:
    return rows(kept[chosen])


def _first_place(part: Genotypes) -> tuple:
    chrom, position = pl.col("chrom").fill_null(""), pl.col("position").fill_null(0)
    place = part.variants[:1].select(chromosome_number(chrom).alias("number"), chrom, position)
    return (*place.row(0), part.name)


def _order_of_people(part: Genotypes, first: Genotypes) -> np.ndarray | None:
    # VCF and BGEN have no family IDs, so those count only where they are needed or both have them.
    tables = first.people, part.people
    has_families = all((people["fid"] != "0").any() for people in tables)
    key = ["fid", "iid"] if has_families else ["iid"]
    wanted, found = (people.select(key) for people in tables)
    if found.equals(wanted):
        return None
    if wanted.is_duplicated().any() or found.is_duplicated().any():
        raise TlprsError(
            f"{part.name} and {first.name} list their people differently, and repeat an ID, so "
            "they cannot be aligned. Give each person an ID of their own."
        )
    order = wanted.join(found.with_row_index(), on=key, how="left", maintain_order="left")["index"]
    if order.null_count() or len(found) != len(wanted):
        raise TlprsError(
            f"{part.name} has {len(found):,} people and {first.name} has {len(wanted):,}, with "
            f"{order.count():,} in both. Files given together must hold the same people: keep "
            "those in both (plink2 --keep), or give each cohort its own run."
        )
    log.info(f"{part.name} lists the people in another order: aligned by ID.")
    return order.to_numpy().astype(np.int64)


def _known_sex(parts: Sequence[Genotypes], orders: Sequence[np.ndarray | None]) -> np.ndarray:
    """Each person's sex in the last file that gives it, as those of X and Y are likeliest to."""
    sex = np.zeros(len(parts[0].people), np.int8)
    for part, order in zip(parts, orders, strict=True):
        own = part.people["sex"].to_numpy()[slice(None) if order is None else order]
        sex = np.where(own > 0, own, sex)
    return sex


def _refuse_repeats(parts: Sequence[Genotypes]) -> None:
    seen: dict[tuple, Genotypes] = {}
    for part in parts:
        key = (len(part.variants), part.variants.row(0)[:3], part.variants.row(-1)[:3])
        if (earlier := seen.setdefault(key, part)) is not part:
            raise TlprsError(
                f"{part.name} and {earlier.name} hold the same variants. Give only one of them."
            )


def _common_build(parts: Sequence[Genotypes]) -> str | None:
    builds = {part.build: part.name for part in parts if part.build}
    if len(builds) > 1:
        found = " and ".join(f"{name} is on {build}" for build, name in builds.items())
        raise TlprsError(f"{found}. Give files of one genome build.")
    return next(iter(builds), None)
