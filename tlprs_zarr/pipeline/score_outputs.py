"""Where scores go: a table or a store, with a report beside it."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from isal import isal_zlib

from tlprs_zarr import files
from tlprs_zarr.formats import score_files
from tlprs_zarr.pipeline.job import Job
from tlprs_zarr.pipeline.outputs import WORK_NAME, StoreOutput, foreign
from tlprs_zarr.stores import base, scores
from tlprs_zarr.stores.header import Header
from tlprs_zarr.version import __version__

if TYPE_CHECKING:
    import xarray as xr

_EXPECTED = "the unchanged results of tlprs score"
_CELLS_PER_READ = 1 << 24


@dataclass(frozen=True)
class Results:
    people: pl.DataFrame
    names: list[str]
    # The variables of the score store that are present.
    measures: list[str]
    # Float64 (people, scores, measures), for one run of people after another.
    blocks: Iterable[np.ndarray]
    facts: dict[str, Any]
    unmatched: pl.DataFrame


def column_names(name: str, measures: list[str]) -> list[str]:
    return [name + measure.removeprefix("score") for measure in measures]


def score_output(url: str) -> "TableOutput | ZarrOutput":
    is_zarr = files.base_name(url).lower().endswith(".zarr")
    return ZarrOutput(url, scores.KIND) if is_zarr else TableOutput(url)


@dataclass(frozen=True)
class TableOutput:
    """One file, replaced only when its successor is whole. The report's checksum proves it ours."""

    url: str

    @property
    def work_url(self) -> str:
        folder, name = posixpath.split(self.url)
        return f"{folder}/.{name}{WORK_NAME}"

    def holds_result(self) -> bool:
        known = _own_report(self.url).get("checksums", [])
        if self._checksum is not None and self._checksum not in known:
            raise foreign(self.url, _EXPECTED)
        return self._checksum is not None

    def remove(self) -> None:
        pass

    def write(self, job: Job, results: Results) -> dict[str, Any]:
        checksum = _Checksum()
        with files.replacing(self.url) as stream:
            score_files.write_table(
                self.url, _frames(results), lambda content: stream.write(checksum.add(content))
            )
            job.confirm()
            # If the run dies before the table is swapped in, the earlier one is still known.
            checksums = [one for one in (str(checksum), self._checksum) if one]
            return _write_report(job, results, checksums=checksums)

    def open(self, report: dict[str, Any]) -> "xr.Dataset":
        import dask
        import dask.array as da
        import xarray as xr

        def lazy(columns: range, kind: type) -> da.Array:
            values = dask.delayed(_read_columns)(self.url, columns, kind is object)
            return da.from_delayed(values, (report["people"], len(columns)), kind)

        names, measures = [one["name"] for one in report["scores"]], report["measures"]
        ids, step = lazy(range(2), object), max(_CELLS_PER_READ // report["people"], 1)
        variables: dict[str, Any] = {
            "sample_family_id": ("samples", ids[:, 0]),
            "sample_id": ("samples", ids[:, 1]),
            "score_id": ("scores", np.array(names, object)),
        }
        for number, measure in enumerate(measures):
            columns = range(2 + number, 2 + len(names) * len(measures), len(measures))
            pieces = [lazy(columns[at : at + step], float) for at in range(0, len(names), step)]
            variables[measure] = (("samples", "scores"), da.hstack(pieces))
        return xr.Dataset(variables, attrs={"tlprs": Header(report)})

    @property
    def _checksum(self) -> str | None:
        """Of the file that is there; None if there is none, or it is empty."""
        if not files.exists(self.url):
            return None
        if files.is_folder(self.url):
            raise foreign(self.url, _EXPECTED)
        if not files.size(self.url):
            return None
        stamp = base.digest(files.identity(self.url))
        if stamp not in self._checksums:
            checksum = _Checksum()
            with files.open_binary(self.url) as stream:
                while checksum.add(stream.read(1 << 23)):
                    pass
            self._checksums[stamp] = str(checksum)
        return self._checksums[stamp]

    @cached_property
    def _checksums(self) -> dict[str, str]:
        return {}


class ZarrOutput(StoreOutput):
    def holds_result(self) -> bool:
        _own_report(self.url)
        return super().holds_result()

    def write(self, job: Job, results: Results) -> dict[str, Any]:
        from tlprs_zarr.stores import zarr_io

        job.begin_output()
        group = zarr_io.create_store(self.url, self.kind, job.recipe)
        scores.write_scores(group, results.people, results.names, results.measures, results.blocks)
        job.confirm()
        report = _write_report(job, results)
        zarr_io.finish_store(group, **report)
        return report

    def open(self, report: dict[str, Any]) -> "xr.Dataset":
        from tlprs_zarr.stores import zarr_io

        dataset = zarr_io.open_dataset(self.url, self.kind)
        text = ("sample_id", "sample_family_id", "score_id")
        return dataset.assign({name: dataset[name].astype(object) for name in text})


class _Checksum:
    def __init__(self) -> None:
        self.size = self.crc = 0

    def add(self, content: bytes) -> bytes:
        self.size, self.crc = self.size + len(content), isal_zlib.crc32(content, self.crc)
        return content

    def __str__(self) -> str:
        return f"{self.size} bytes, CRC-32 {self.crc:08x}"


def _own_report(url: str) -> dict[str, Any]:
    """The report beside an output, if any. A foreign file of a report's name is an error."""
    try:
        content = files.read_if_present(f"{url}.json")
        report = {} if content is None else json.loads(content)
        is_ours = content is None or report["kind"] == scores.KIND.name
    except (ValueError, TypeError, KeyError, IsADirectoryError):
        is_ours = False
    if not is_ours:
        raise foreign(f"{url}.json", "a report of tlprs score")
    if not report and files.exists(f"{url}.unmatched.tsv"):
        raise foreign(f"{url}.unmatched.tsv", "a report of tlprs score")
    return dict(report)


def _write_report(job: Job, results: Results, **more: Any) -> dict[str, Any]:
    url, unmatched = job.output.url, results.unmatched
    report = {"kind": scores.KIND.name, "program_version": __version__, **job.recipe}
    report |= {"people": len(results.people), "measures": results.measures, **results.facts, **more}
    files.write_bytes(f"{url}.json", _as_json(report).encode())
    if unmatched.is_empty():
        files.remove_file(f"{url}.unmatched.tsv")
        return report
    text = [score_files.guarded(column) for column in unmatched if column.dtype == pl.String]
    with files.replacing(f"{url}.unmatched.tsv") as stream:
        unmatched.with_columns(text).write_csv(stream, separator="\t", null_value="NA")
    return report


def _as_json(report: dict[str, Any]) -> str:
    """A line for each fact and for each score. Indenting everything is many times slower."""
    texts = {key: json.dumps(value) for key, value in report.items() if key != "scores"}
    texts["scores"] = "[\n  " + ",\n  ".join(map(json.dumps, report["scores"])) + "\n ]"
    return "{\n" + ",\n".join(f' "{key}": {text}' for key, text in texts.items()) + "\n}\n"


def _frames(results: Results) -> Iterator[pl.DataFrame]:
    columns = [column for name in results.names for column in column_names(name, results.measures)]
    ids, start = results.people.select(FID="fid", IID="iid"), 0
    for block in results.blocks:
        values = pl.DataFrame(
            block.reshape(len(block), -1), columns, orient="row", nan_to_null=True
        )
        yield ids[start : start + len(block)].hstack(values)
        start += len(block)


def _read_columns(url: str, columns: range, as_text: bool) -> np.ndarray:
    with files.open_binary(url) as stream:
        if score_files.is_parquet(url):
            return pl.read_parquet(stream, columns=list(columns)).to_numpy()
        separator = score_files.separator(url)
        table = pl.read_csv(stream, columns=list(columns), separator=separator, infer_schema=False)
    return (table if as_text else table.cast(pl.Float64, strict=False)).to_numpy()
