"""The work store: arrays that pass between the client, tasks and passes of one job."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.format import read_array, write_array

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.stores.columns import checksum


@dataclass(frozen=True)
class WorkStore:
    """Named bundles of arrays. Each is checksummed, appears whole, and holds no pickles.

    A bundle is the arrays' names and then the arrays, each as .npy, and a CRC-32C of it all.
    """

    url: str

    def put(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        bundle = io.BytesIO()
        for array in [np.array(list(arrays), str), *arrays.values()]:
            write_array(bundle, np.asanyarray(array), allow_pickle=False)
        bundle.write(checksum(bundle.getbuffer()))
        files.write_bytes(f"{self.url}/{name}", bundle.getbuffer())

    def get(self, name: str) -> dict[str, np.ndarray]:
        content = files.read_if_present(f"{self.url}/{name}") or b""
        if len(content) <= 4 or checksum(memoryview(content)[:-4]) != content[-4:]:
            raise TlprsError(
                f"{files.shown(self.url)}: the work file {name} is missing or damaged. "
                "Repeat the command."
            )
        bundle = io.BytesIO(content)
        return {key: read_array(bundle) for key in read_array(bundle).tolist()}

    def names(self, folder: str) -> set[str]:
        return {f"{folder}/{name}" for name in files.children(f"{self.url}/{folder}")}
