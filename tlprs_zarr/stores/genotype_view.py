"""A genotype store as a lazy Dataset, unpacked into sgkit's variables."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from tlprs_zarr.kernels.genotypes import to_allele_pairs, unpack
from tlprs_zarr.stores import base, genotypes, zarr_io
from tlprs_zarr.stores.genotype_shards import ShardedCalls, ShardReader

_CHUNK_CALLS = 1 << 23
_SAMPLE_NAMES = {"iid": "sample_id", "fid": "sample_family_id"}


def lazy_dataset(url: str, chunks: Mapping[str, int]) -> xr.Dataset:
    stored = zarr_io.open_dataset(url, genotypes.KIND)
    header = stored.attrs["tlprs"]
    batches, token = genotypes.batch_calls(url, header), base.digest([url, header])
    dosage = _dosages(batches, chunks, token)
    calls = dosage.map_blocks(
        to_allele_pairs, chunks=(*dosage.chunks, 2), new_axis=2, dtype=np.int8
    )
    dataset = stored.drop_dims(["samples", "sample_bytes", "table_bytes"], errors="ignore")
    for batch in header["batches"][1:]:
        appended = zarr_io.open_dataset(f"{url}/{batch['folder']}", genotypes.APPENDED_KIND)
        for name in ("variant_copies", "variant_called"):
            dataset[name] = dataset[name] + appended[name]
        if "variant_allele" in appended:
            dataset["variant_allele"] = appended["variant_allele"]
    # sgkit takes text as Python objects.
    text = {name: array for name, array in dataset.items() if array.dtype.kind == "T"}
    dataset = dataset.assign({name: array.astype(object) for name, array in text.items()})
    dataset = dataset.assign(
        call_dosage=(("variants", "samples"), dosage),
        call_genotype=(("variants", "samples", "ploidy"), calls, {"mixed_ploidy": False}),
        call_genotype_mask=(("variants", "samples", "ploidy"), calls < 0),
        **_sample_variables(url, header, dosage.shape[1]),
    )
    dataset = dataset.drop_encoding().chunk(variants=dosage.chunks[0], samples=dosage.chunks[1])
    dataset.encoding["source"] = url
    return dataset


def _dosages(batches: tuple[ShardedCalls, ...], chunks: Mapping[str, int], token: str) -> da.Array:
    grid = batches[0].grid
    shape = (grid.variants, sum(batch.grid.people for batch in batches))
    people = chunks.get("samples", grid.chunk_people if shape[1] > 1 << 14 else -1)
    across = shape[1] if people == -1 else people
    variants = chunks.get("variants", max(_CHUNK_CALLS // across // 256, 1) * 256)
    return da.map_blocks(
        partial(_read_block, batches),
        chunks=da.core.normalize_chunks((variants, people), shape),
        meta=np.empty((0, 0), np.float32),
        name=f"call_dosage-{token}-{variants}-{people}",
    )


def _read_block(batches: tuple[ShardedCalls, ...], block_info: Any = None) -> np.ndarray:
    (top, bottom), (start, stop) = block_info[None]["array-location"]
    return unpack(ShardReader(batches, np.arange(top, bottom)).read(start, stop), stop - start)


def _sample_variables(url: str, header: Mapping[str, Any], people: int) -> dict[str, Any]:
    columns = dict.fromkeys(name for batch in header["batches"] for name in batch["columns"])
    variables: dict[str, Any] = {}
    for column in columns:
        values = dask.delayed(_read_column, pure=True)(url, column, people)
        array = da.from_delayed(values, (people,), np.int8 if column == "sex" else object)
        variables.setdefault(_SAMPLE_NAMES.get(column, f"sample_{column}"), ("samples", array))
    return variables


def _read_column(url: str, column: str, people: int) -> np.ndarray:
    values = genotypes.read_people(genotypes.batch_groups(url))[column][:people]
    return (values if column == "sex" else values.fill_null("")).to_numpy()
