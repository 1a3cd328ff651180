"""The record by which a run knows the work of an interrupted one for its own."""

import re
import uuid
from dataclasses import dataclass, replace

from tlprs_zarr import files


@dataclass(frozen=True)
class Attempt:
    """What an interrupted run tells the next, in the output's work folder."""

    folder: str
    recipe: str
    # Random names of the work store and, once it is begun, of the output. They keep what another
    # attempt's tasks have recorded, however late, from being taken for this one's.
    work: str
    output: str = ""

    @classmethod
    def begin(cls, folder: str, recipe: str) -> "Attempt":
        attempt = cls(folder, recipe, _random_name())
        files.write_bytes(f"{folder}/attempt", f"{recipe} {attempt.work}".encode())
        return attempt

    @classmethod
    def read(cls, folder: str) -> "Attempt | None":
        found = re.fullmatch(
            rb"(\w{32}) (\w{12})", files.read_if_present(f"{folder}/attempt") or b""
        )
        if found is None:
            return None
        attempt = cls(folder, found[1].decode(), found[2].decode())
        output = files.read_if_present(attempt._output_url) or b""
        return replace(attempt, output=output.decode(errors="replace"))

    def with_new_output(self) -> "Attempt":
        attempt = replace(self, output=_random_name())
        files.write_bytes(self._output_url, attempt.output.encode())
        return attempt

    def without_output(self) -> "Attempt":
        files.remove_file(self._output_url)
        return replace(self, output="")

    def forget(self) -> None:
        files.remove_file(f"{self.folder}/attempt")
        files.remove_partials(f"{self.folder}/attempt")

    @property
    def _output_url(self) -> str:
        return f"{self.folder}/store/output-{self.work}"


def _random_name() -> str:
    return uuid.uuid4().hex[:12]
