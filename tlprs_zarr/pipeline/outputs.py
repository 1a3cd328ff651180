"""Where a job's result goes, and what may be replaced there."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.messages import log
from tlprs_zarr.stores import base

WORK_NAME = ".tlprs-work"
# What `score` writes beside its output.
_REPORT_SUFFIXES = (".json", ".unmatched.tsv")
_UNFINISHED = b"unfinished\n"


class Output(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def work_url(self) -> str:
        """The folder for this output's lease and, by default, its work store."""

    def holds_result(self) -> bool:
        """Whether a finished result of this kind is there. Anything foreign is an error."""

    def remove(self) -> None:
        """Remove a finished or unfinished result, and nothing else."""


def occupied(url: str) -> TlprsError:
    return TlprsError(
        f"{files.shown(url)} already holds a result. "
        "Choose another --out, or add --overwrite to replace it."
    )


def foreign(url: str, expected: str) -> TlprsError:
    return TlprsError(
        f"{files.shown(url)} already holds something other than {expected}, and even --overwrite "
        "will not replace it. Choose another --out, or remove it yourself."
    )


def contents(url: str) -> list[str]:
    """The names in an output's folder, but for work in progress."""
    return [one for one in files.children(url) if one != WORK_NAME and not files.is_partial(one)]


def _holds_anything(url: str) -> bool:
    names, is_folder, exists = files.at_once(
        url, lambda ask: ask(url), (contents, files.is_folder, files.exists)
    )
    return bool(names if is_folder else exists)


@dataclass(frozen=True)
class StoreOutput:
    url: str
    kind: base.Kind

    @property
    def work_url(self) -> str:
        return f"{self.url}/{WORK_NAME}"

    @property
    def marker(self) -> str:
        """The file that shows the result to be ours, and whether it is finished."""
        return base.ROOT

    def is_finished(self) -> bool:
        header = base.read_header(self.url)
        return header is not None and header["complete"]

    def own_contents(self) -> list[str]:
        """The names that `remove` may take from this store or its successor."""
        names = contents(self.url)
        are_nodes = files.at_once(
            self.url, files.exists, [f"{self.url}/{name}/{base.ROOT}" for name in names]
        )
        return [base.ROOT, *compress(names, are_nodes)]

    def holds_result(self) -> bool:
        with suppress(TlprsError):  # With its header damaged, nothing shows a store to be ours.
            header = base.read_header(self.url)
            if header is not None and header["kind"] == self.kind.name:
                return bool(header["complete"])
        if _holds_anything(self.url):
            raise foreign(self.url, f"a {self.kind.name} store")
        return False

    def remove(self) -> None:
        if base.is_store(self.url):
            base.remove_store(self.url)


@dataclass(frozen=True)
class FolderOutput:
    """A folder of results with fixed names. A hidden manifest says which are ours."""

    url: str
    command: str
    names: tuple[str, ...]

    @property
    def work_url(self) -> str:
        return f"{self.url}/{WORK_NAME}"

    @property
    def own_names(self) -> tuple[str, ...]:
        return *self.names, self.marker

    @property
    def marker(self) -> str:
        return f".tlprs-{self.command}"

    @property
    def _manifest(self) -> str:
        return f"{self.url}/{self.marker}"

    def is_finished(self) -> bool:
        return files.read_if_present(self._manifest) not in (None, _UNFINISHED)

    def own_contents(self) -> list[str]:
        return [self.marker, *self._present()]

    def holds_result(self) -> bool:
        manifest, expected = files.read_if_present(self._manifest), f"tlprs {self.command}"
        if manifest is None and _holds_anything(self.url):
            raise foreign(self.url, f"the results of {expected}")
        if manifest is None or manifest == _UNFINISHED:
            return False
        # Other settings write other names, one of which the user may have taken since.
        for name in self._present():
            if name.encode() not in manifest.splitlines():
                raise foreign(f"{self.url}/{name}", f"a result of {expected}")
        return True

    def mark(self, *, finished: bool) -> None:
        """Call before the first result is written, and again after the last."""
        content = (
            "\n".join(["finished", *self._present(), ""]).encode() if finished else _UNFINISHED
        )
        files.write_bytes(self._manifest, content)

    def _present(self) -> list[str]:
        return [name for name in files.children(self.url) if name in self.names]

    def remove(self) -> None:
        if (manifest := files.read_if_present(self._manifest)) is not None:
            if manifest != _UNFINISHED:  # The disk may be full.
                self.mark(finished=False)
            files.at_once(self.url, files.remove, [f"{self.url}/{name}" for name in self.names])
            files.remove_file(self._manifest)


def remove_partials(output: Output) -> None:
    """Remove a killed run's half-written files. Other runs may be writing beside them."""
    if isinstance(output, FolderOutput):
        paths = [f"{output.url}/{name}" for name in output.own_names]
    else:
        paths = [output.url + suffix for suffix in ("", *_REPORT_SUFFIXES)]
    for path in paths:
        files.remove_partials(path)


@dataclass(frozen=True)
class EarlierResult:
    """A store or folder that --overwrite replaces, kept as a copy until its successor is whole.

    Buckets cannot rename, so a copy counts only with the result's marker, which is copied last
    and removed first. Each step may be interrupted and repeated.
    """

    output: StoreOutput | FolderOutput

    @property
    def url(self) -> str:
        return f"{self.output.work_url}/earlier"

    def keep(self) -> None:
        if self.output.holds_result():
            self.drop()
            for names in self._in_turns(self.output.own_contents()):
                files.clone(self.output.url, self.url, names)

    def is_kept(self) -> bool:
        return self._has_marker(self.url)

    def is_stranded(self) -> bool:
        """Whether a run died while the output had no marker, so that its files look foreign."""
        return self.is_kept() and not self._has_marker(self.output.url)

    def restore(self) -> None:
        """Put it back in place of its successor."""
        log.info(f"Putting back the earlier result in {files.shown(self.output.url)}.")
        self.output.remove()
        for names in self._in_turns(files.children(self.url)):
            files.put_back(self.url, self.output.url, names)
        self.drop()

    def drop(self) -> None:
        files.remove_file(f"{self.url}/{self.output.marker}")
        files.remove(self.url)

    def _has_marker(self, folder: str) -> bool:
        return files.read_if_present(f"{folder}/{self.output.marker}") is not None

    def _in_turns(self, names: list[str]) -> list[set[str]]:
        """Data first: other programs take VCF Zarr for whole once its hidden files are there."""
        rest = {*names} - {self.output.marker}
        hidden = {name for name in rest if name.startswith(".")}
        return [rest - hidden, hidden, {self.output.marker}]


def earlier_result(output: Output) -> EarlierResult | None:
    """None for a table, which is replaced in one step."""
    return EarlierResult(output) if isinstance(output, StoreOutput | FolderOutput) else None


@contextmanager
def result_folder(
    out: files.Path | None, command: str, names: tuple[str, ...]
) -> Iterator[FolderOutput]:
    """The output, or a temporary folder for the work of a job that writes none."""
    if out is not None:
        yield FolderOutput(files.absolute(out), command, names)
        return
    with tempfile.TemporaryDirectory(prefix="tlprs-") as folder:
        yield FolderOutput(folder, command, names)
