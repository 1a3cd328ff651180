"""Scores to evaluate: the outputs of `score`, plink's reports, or any table with IDs."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import xarray as xr

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.evaluation.tuning import SKETCH_KEY
from tlprs_zarr.formats import score_files
from tlprs_zarr.formats.people import FAMILY_NAMES, ID_NAMES, PERSON_NAMES
from tlprs_zarr.formats.tables import LINE, FrameTable, Table, is_frame, open_table
from tlprs_zarr.messages import log
from tlprs_zarr.stores import base, zarr_io
from tlprs_zarr.stores.scores import KIND

_PLINK_COUNTS = {"ALLELE_CT", "NMISS_ALLELE_CT", "DENOM", "NAMED_ALLELE_DOSAGE_SUM", "CNT2"}
_PLINK_SCORES = ("_SUM", "_AVG", "SCORESUM", "SCORE")
_RESCALED = ("_z", "_percentile")


@dataclass(frozen=True)
class Scores:
    table: Table
    # Text `fid` and `iid`, in the table's order.
    people: pl.DataFrame
    # Each score's name, and its column in the table.
    columns: dict[str, str]
    # The sketch of each tuned score's tuning people.
    sketches: dict[str, str]

    def values(self, rows: np.ndarray) -> np.ndarray:
        """The (people, scores) values of some rows, in any order; NaN where there is none."""
        place = np.full(len(self.people), -1)
        place[rows] = np.arange(len(rows))
        values, start = np.empty((len(rows), len(self.columns)), order="F"), 0
        names = list(self.columns.values())
        for batch in self.table.batches(dict.fromkeys(names, pl.Float64)):
            places = place[start : start + len(batch)]
            values[places[places >= 0]] = batch[names].filter(places >= 0).to_numpy()
            start += len(batch)
        return values


def _dataset_table(dataset: xr.Dataset) -> Table:
    if not {"sample_id", "score_id", "score"} <= set(dataset.variables):
        raise TlprsError(
            "The scores lack sample_id, score_id or score. Give what `score` returned or wrote."
        )
    ids = {"FID": "sample_family_id", "IID": "sample_id"}
    columns = {
        name: pl.Series(dataset[variable].values.tolist(), dtype=pl.String)
        for name, variable in ids.items()
        if variable in dataset
    }
    names = np.atleast_1d(dataset["score_id"].values).tolist()
    values = dataset["score"].transpose(..., "samples").values.reshape(len(names), -1)
    return FrameTable(pl.DataFrame(columns | dict(zip(names, values, strict=True))))


def _parquet_table(path: files.Path) -> Table:
    try:
        with files.open_binary(path) as stream:
            return FrameTable(pl.read_parquet(stream))
    except pl.exceptions.PolarsError:
        raise TlprsError(
            f"{files.shown(path)} is not a whole Parquet file. Check how it was made or copied."
        ) from None


def _sidecar(path: files.Path) -> dict[str, Any]:
    """What `score` noted beside a table, if it is still there."""
    try:
        facts = json.loads(files.read_bytes(f"{files.absolute(path)}.json"))
    except (OSError, ValueError):
        return {}
    return facts if isinstance(facts, dict) and facts.get("kind") == "scores" else {}


def _open(source: Any) -> tuple[Table, dict[str, Any]]:
    if is_frame(source):
        return FrameTable(source), {}
    if isinstance(source, xr.Dataset):
        return _dataset_table(source), source.attrs.get("tlprs", {})
    if base.is_store(source):
        with zarr_io.checked(source, "the scores"):
            table, facts = _open(zarr_io.open_dataset(source, KIND))
    elif score_files.is_parquet(source):
        table, facts = _parquet_table(source), _sidecar(source)
    else:
        table, facts = open_table(source, ID_NAMES), _sidecar(source)
    table.name = files.shown(os.fspath(source))
    return table, facts


def _holds_words(column: pl.Series) -> bool:
    """A column of misprinted numbers does not: it is to be refused, not passed over."""
    values = column.drop_nulls()
    return len(values) > 0 and not values.str.contains(r"^[-+−(]?[.,]?\d").any()


def _score_columns(table: Table, others: Collection[str | None]) -> list[str]:
    """The columns that are scores in their own right."""
    names = [name for name in table.header if name and name not in others]
    if _PLINK_COUNTS & set(names):
        for ending in _PLINK_SCORES:
            if found := [one for one in names if one.endswith(ending) and one not in _PLINK_COUNTS]:
                return found
    rescaled = {name + ending for name in names for ending in _RESCALED}
    words = [
        column.name for column in table.sample.select(pl.col(pl.String)) if _holds_words(column)
    ]
    if words := [name for name in words if name in names]:
        log.info(f"{table.name}: passing over columns of text: {', '.join(words)}.")
    return [name for name in names if name not in rescaled and name not in words]


def _typed_name(column: str) -> str:
    """The name that a column had before `score` guarded it against spreadsheets."""
    return column[1:] if score_files.as_text(column[1:]) == column else column


def find_score(table: Table, name: str) -> str:
    """The name of the score that a user means."""
    guarded = score_files.as_text(name)
    return _typed_name(guarded if guarded in table.header else table.require(name))


def _people(table: Table, iid: str, fid: str | None) -> pl.DataFrame:
    ids = table.read(dict.fromkeys(filter(None, (iid, fid)), pl.String))
    table.refuse(ids, iid, ids[iid].is_null(), "an ID")
    people = ids.select(fid=ids[fid].fill_null("0") if fid else pl.lit("0"), iid=ids[iid])
    if (repeated := people.is_duplicated()).any():
        raise TlprsError(
            f"{table.place(ids[LINE].filter(repeated)[0])}: this person has several rows. "
            "Keep one row for each person."
        )
    return people


def open_scores(
    source: Any, chosen: Sequence[str], baseline: str | None, not_scores: Sequence[str]
) -> Scores:
    """Open scores. With none `chosen`, take all but the columns named in `not_scores`."""
    table, facts = _open(source)
    iid, fid = table.find(*PERSON_NAMES), table.find(*FAMILY_NAMES)
    if iid is None:
        raise TlprsError(
            f"{table.name} has no IID column. {table.listing()} Give the output of tlprs score."
        )
    by_name = {_typed_name(column): column for column in table.header}
    names = [find_score(table, name) for name in chosen] or [
        _typed_name(column) for column in _score_columns(table, {iid, fid, *not_scores})
    ]
    names += [] if baseline is None else [find_score(table, baseline)]
    if not names:
        raise TlprsError(f"{table.name} has no column of scores. {table.listing()}")
    sketches = {
        one["name"]: one[SKETCH_KEY] for one in facts.get("scores", []) if one.get(SKETCH_KEY)
    }
    return Scores(
        table, _people(table, iid, fid), {name: by_name[name] for name in names}, sketches
    )
