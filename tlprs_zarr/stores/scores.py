"""Scores as a Zarr store."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tlprs_zarr.stores.base import Kind, Variable

if TYPE_CHECKING:
    import zarr

KIND = Kind("scores", 1)

SCHEMA = {
    "sample_id": Variable(("samples",), str, "Individual ID"),
    "sample_family_id": Variable(("samples",), str, "Family ID"),
    "score_id": Variable(("scores",), str, "Name of the score"),
    "score": Variable(("samples", "scores"), np.float64, "Sum of weight times dosage"),
    "score_z": Variable(("samples", "scores"), np.float64, "SDs from the reference's mean"),
    "score_percentile": Variable(("samples", "scores"), np.float64, "Percentile in the reference"),
}
_CHUNK_CELLS, _CHUNK_SCORES = 1 << 20, 128


def write_scores(
    group: "zarr.Group",
    people: pl.DataFrame,
    names: list[str],
    measures: list[str],
    blocks: Iterable[np.ndarray],
) -> None:
    """Write blocks of (people, scores, measures), where `measures` are variables of SCHEMA."""
    from tlprs_zarr.stores import zarr_io
    from tlprs_zarr.stores.texts import write_texts

    ids = {"sample_id": people.select("iid"), "sample_family_id": people.select("fid")}
    write_texts(group, SCHEMA, {**ids, "score_id": pl.DataFrame({"name": names})})
    shape = len(people), len(names)
    chunks = min(max(_CHUNK_CELLS // shape[1], 1), shape[0]), min(shape[1], _CHUNK_SCORES)
    arrays = [zarr_io.create_array(group, name, SCHEMA[name], shape, chunks) for name in measures]
    for number, block in enumerate(_whole_chunks(blocks, chunks[0])):
        for measure, array in enumerate(arrays):
            array[number * chunks[0] : (number + 1) * chunks[0]] = block[:, :, measure]


def _whole_chunks(blocks: Iterable[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    waiting: list[np.ndarray] = []
    for block in blocks:
        waiting.append(block)
        if sum(map(len, waiting)) >= rows:
            joined = np.concatenate(waiting)
            *whole, rest = np.split(joined, range(rows, len(joined) + 1, rows))
            yield from whole
            waiting = [rest]
    if sum(map(len, waiting)):
        yield np.concatenate(waiting)
