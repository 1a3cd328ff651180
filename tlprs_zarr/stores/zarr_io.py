"""Stores through zarr-python, with every chunk checked. Scoring starts without importing it."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from tlprs_zarr import files
from tlprs_zarr.faults import happening_at
from tlprs_zarr.stores import base
from tlprs_zarr.stores.base import (
    CHECKSUM,
    ROOT,
    Kind,
    Variable,
    change_header,
    damaged,
    finished_root,
    intact_root,
    new_header,
)
from tlprs_zarr.stores.header import Header

if TYPE_CHECKING:
    import xarray as xr


class _EveryChunk(WrapperStore[Store]):
    """Refuses a missing chunk, for which Zarr would return the fill value."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        if found is None and "/c/" in f"/{key}":
            raise damaged(url_of(self), f"the chunk {key} is missing")
        return found


def _backend(url: str, read_only: bool) -> Store:
    if files.is_local(url):
        return LocalStore(files.absolute(url), read_only=read_only)
    files.locate(url)  # Names the missing driver, if there is one.
    return FsspecStore.from_url(url, files.storage_options(url), read_only=read_only)


def url_of(store: Any) -> str:
    store = store._store if isinstance(store, _EveryChunk) else store
    return str(
        store.root if isinstance(store, LocalStore) else store.fs.unstrip_protocol(store.path)
    )


def open_store(url: files.Path, kind: Kind) -> zarr.Group:
    """A finished store, for reading. Its header is `group.attrs['tlprs']`."""
    root = finished_root(url, kind)
    place = StorePath(_EveryChunk(_backend(files.absolute(url), read_only=True)))
    document = {key: root[key] for key in ("attributes", "consolidated_metadata")}
    return zarr.Group(zarr.AsyncGroup.from_dict(place, document))


def header_of(group: zarr.Group) -> dict[str, Any]:
    header: Any = group.attrs["tlprs"]
    return dict(header)


def open_array(url: str, name: str, *, writing: bool = False) -> zarr.Array:
    """One array, as a task opens it: the client has checked the store."""
    backend = _backend(url, read_only=not writing)
    if not writing:
        metadata = intact_root(url)["consolidated_metadata"]["metadata"][name]
        return zarr.Array.from_dict(StorePath(_EveryChunk(backend), name), metadata)
    array = zarr.open_array(backend, path=name, mode="r+", zarr_format=3)
    return array.with_config({"write_empty_chunks": True})


@contextmanager
def checked(url: files.Path, name: str) -> Iterator[None]:
    """Report a failed checksum, in reads of the array `name`, as damage to the store."""
    try:
        yield
    except ValueError as error:
        if "checksum" not in str(error):
            raise
        raise damaged(str(url), f"a chunk of {name} fails its checksum") from None


def read_array(group: zarr.Group, name: str, selection: Any = Ellipsis) -> np.ndarray:
    array: Any = group[name]
    with checked(url_of(group.store), name):
        return np.asarray(array[selection])


def create_store(url: str, kind: Kind, recipe: Mapping[str, Any]) -> zarr.Group:
    """Begin a store, or reopen an unfinished one."""
    # In one write, so that the folder is never a Zarr group that we would take for another's.
    root = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {"tlprs": new_header(kind, recipe)},
    }
    files.write_bytes(f"{url}/{ROOT}", json.dumps(root).encode())
    return zarr.Group(zarr.AsyncGroup.from_dict(StorePath(_backend(url, False)), root))


def create_array(
    group: zarr.Group,
    name: str,
    variable: Variable,
    shape: Sequence[int],
    chunks: Sequence[int],
    *,
    compressors: Sequence[Any] = (),
) -> zarr.Array:
    """A checksummed array. Chunks that an interrupted run has written stay."""
    if name in group:
        found: Any = group[name]
        if found.shape == tuple(shape) and found.chunks == tuple(chunks):
            return found.with_config({"write_empty_chunks": True})
        del group[name]
    return group.create_array(
        name,
        shape=tuple(shape),
        dtype=variable.dtype,
        chunks=tuple(chunks),
        compressors=[*compressors, Crc32cCodec()],
        dimension_names=variable.dimensions,
        attributes={"comment": variable.comment},
        config={"write_empty_chunks": True},
    )


def write_arrays(
    group: zarr.Group, schema: Mapping[str, Variable], values: Mapping[str, np.ndarray]
) -> None:
    """Write whole arrays from the client."""

    def write(name: str) -> None:
        array = values[name]
        chunks = [max(1, min(length, base.ROWS_PER_CHUNK)) for length in array.shape]
        target = create_array(
            group, name, schema[name], array.shape, chunks, compressors=[ZstdCodec(level=1)]
        )
        target[...] = array

    files.at_once(url_of(group.store), write, values)


def finish_store(group: zarr.Group, **facts: Any) -> None:
    """Mark a store as complete, with `facts` in its header. This is its last write."""
    with warnings.catch_warnings(), happening_at(files.shown(url_of(group.store))):
        warnings.filterwarnings("ignore", "Consolidated metadata|Object at .* is not recognized")
        zarr.consolidate_metadata(group.store)
    change_header(url_of(group.store), **{**facts, "complete": True})


def open_dataset(url: files.Path, kind: Kind) -> "xr.Dataset":
    """A finished store as a lazy Dataset."""
    import xarray as xr

    dataset = xr.open_zarr(open_store(url, kind).store, zarr_format=3, mask_and_scale=False)
    dataset.attrs["tlprs"] = Header(dataset.attrs["tlprs"])
    del dataset.attrs[CHECKSUM]
    dataset.encoding["source"] = files.absolute(url)
    return dataset
