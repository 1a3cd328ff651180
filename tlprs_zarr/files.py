"""Local paths and fsspec URLs, treated alike."""

import glob
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

import fsspec

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.faults import happening_at

Path = str | os.PathLike[str]
Item = TypeVar("Item")
Result = TypeVar("Result")

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
# A password may hold a slash, unless what precedes the slash is a port number.
_USER = re.compile(r"(?<=://)(?:[^/?\s]+|[^/?:\s]+:(?!\d+/)[^@\s]+)@")
_QUERY = re.compile(r"(://[^?\s]*)\?[^\s'\"]*")
# What `replacing` and zarr call a file until it is whole.
_PARTIAL = re.compile(r".+\.[0-9a-f]{32}\.partial")
_STAMPS = ("ETag", "etag", "mtime", "Last-Modified", "created")
_REQUESTS_AT_ONCE = 16
_CONNECTIONS = 64


def is_local(path: Path) -> bool:
    return "://" not in os.fspath(path) or os.fspath(path).startswith("file://")


def absolute(path: Path) -> str:
    """The path as a worker in another folder must name it."""
    text = os.fspath(path)
    if is_local(text):
        return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
    return text.rstrip("/")


def as_list(paths: Path | Sequence[Path]) -> list[str]:
    """One path or several, as a list."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def shown(text: Path) -> str:
    """A path or message without the passwords and signed queries that URLs may carry."""
    return _QUERY.sub(r"\1", _USER.sub("", os.fspath(text)))


def has_query(path: Path) -> bool:
    """Whether this is a signed URL or the like, to which no name can be added."""
    return os.fspath(path).startswith(("http://", "https://")) and "?" in os.fspath(path)


def base_name(path: Path) -> str:
    return os.path.basename(shown(path).rstrip("/"))


def storage_options(url: str) -> dict[str, Any]:
    """How fsspec should open a URL, on top of the user's own configuration of it."""
    # Listings go stale, because workers and other runs write to the same folders.
    options: dict[str, Any] = {"use_listings_cache": False}
    if url.startswith(("s3://", "s3a://")):
        theirs = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **theirs}
        # Otherwise s3fs asks for each object's size before it reads the object.
        options["max_concurrency"] = 1
    return options


def locate(path: Path) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds a path, and the path within it."""
    url = absolute(path)
    if is_local(url):
        return fsspec.filesystem("file"), url
    protocol = url.partition("://")[0]
    extra = _EXTRAS.get(protocol)
    if extra in ("s3", "gcs") and _USER.search(url):
        raise TlprsError(
            f"{shown(url)}: a bucket's URL takes no credentials. "
            "Give them in the provider's environment variables or files."
        )
    try:
        return fsspec.core.url_to_fs(url, **storage_options(url))
    except ImportError as error:
        remedy = f"Install it with: pip install 'tlprs-zarr[{extra}]'" if extra else str(error)
        raise TlprsError(f"{shown(url)}: {protocol}:// needs a driver. {remedy}") from None
    except ValueError:
        raise TlprsError(
            f"{shown(url)}: {protocol}:// is not a known kind of storage. "
            "Give a local path or a URL such as s3://bucket/name."
        ) from None


@contextmanager
def _located(path: Path) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    with happening_at(shown(path)):
        yield locate(path)


def at_once(place: Path, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The function of each item, with the calls overlapping if they wait for a remote `place`."""
    if is_local(place):
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


def exists(path: Path) -> bool:
    with _located(path) as (system, inner):
        return bool(system.exists(inner))


def is_folder(path: Path) -> bool:
    with _located(path) as (system, inner):
        return bool(system.isdir(inner))


def is_file(path: Path) -> bool:
    with _located(path) as (system, inner):
        return bool(system.isfile(inner))


def is_partial(name: str) -> bool:
    """Whether this is the name of a file that is still being written, or whose writer died."""
    return _PARTIAL.fullmatch(name) is not None


def children(path: Path) -> list[str]:
    """Sorted names in a folder; none if it is absent or a file."""
    with _located(path) as (system, inner):
        try:
            entries = [entry.rstrip("/") for entry in system.ls(inner, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
    return sorted(os.path.basename(entry) for entry in entries if entry != inner.rstrip("/"))


def _file_details(path: Path) -> dict[str, Any]:
    with _located(path) as (system, inner):
        try:
            details = dict(system.info(os.path.realpath(inner) if is_local(path) else inner))
        except (FileNotFoundError, NotADirectoryError):
            raise TlprsError(f"{shown(path)}: no such file. Check the path.") from None
    if details["type"] == "directory":
        raise TlprsError(f"{shown(path)} is a folder, where a file is expected. Name the file.")
    return details


def size(path: Path) -> int:
    return int(_file_details(path)["size"])


def identity(path: Path) -> dict[str, Any]:
    """Name, size and change stamp of an input file: enough to notice that it has changed."""
    details = _file_details(path)
    stamps = [details[key] for key in _STAMPS if key in details]
    return {"name": base_name(path), "size": details["size"], "stamp": str(stamps[:1])}


def described(value: Path | None) -> Any:
    """The identity of an option's file, or the option itself where it names none."""
    if value is None:
        return None
    try:
        return identity(value)
    except TlprsError:
        return shown(value)


def open_binary(path: Path, **options: Any) -> IO[bytes]:
    """Open an input file, with a plain message if it is not there."""
    _file_details(path)
    with _located(path) as (system, inner):
        stream: IO[bytes] = system.open(inner, "rb", **options)
    return stream


def read_bytes(path: Path) -> bytes:
    """A whole object in one request. Raises FileNotFoundError."""
    with _located(path) as (system, inner):
        content: bytes = system.cat_file(inner)
    return content


def read_if_present(path: Path) -> bytes | None:
    try:
        return read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Stream to a file that appears whole, or not at all."""
    with _located(path) as (system, inner):
        if not is_local(path):
            upload = system.open(inner, "wb", autocommit=False)
            try:
                with upload:
                    yield upload
            except BaseException:
                with suppress(Exception):
                    upload.discard()
                raise
            _commit(path, upload)
            return
        folder, name = os.path.split(inner)
        os.makedirs(folder, exist_ok=True)
        partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.partial")
        try:
            with open(partial, "wb") as stream:
                yield stream
            os.replace(partial, inner)
        finally:
            remove_file(partial)


def _commit(path: Path, upload: Any) -> None:
    before = described(path)
    try:
        upload.commit()
    except FileNotFoundError:
        # If the first answer was lost, the retry finds no upload, and the object is in place.
        if described(path) == before or size(path) != upload.tell():
            raise


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write a whole object, which appears whole or not at all."""
    if is_local(path):
        with replacing(path) as stream:
            stream.write(content)
    else:
        with _located(path) as (system, inner):
            system.pipe_file(inner, bytes(content))


def create(path: Path, content: bytes) -> bool:
    """Write a file unless there is one. Of several writers at once, exactly one succeeds."""
    with _located(path) as (system, inner):
        if is_local(path):
            return _create_local(inner, content)
        try:
            system.pipe_file(inner, content, mode="create")
        except OSError:
            # Drivers report a lost race in many ways, and a retry can lose to its own first try.
            if (found := read_if_present(path)) is None:
                raise
            return found == content
    return True


def _create_local(path: str, content: bytes) -> bool:
    # fsspec's own 'create' looks first and writes afterwards.
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return False
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
    except OSError:
        os.remove(path)
        raise
    return True


def make_private_folder(path: str) -> None:
    """Make a local folder that only those who may write in it can read. Buckets have none."""
    if is_local(path) and not os.path.isdir(path):
        os.makedirs(path, exist_ok=True)
        mode = stat.S_IMODE(os.stat(path).st_mode)
        for write, everything in ((stat.S_IWGRP, stat.S_IRWXG), (stat.S_IWOTH, stat.S_IRWXO)):
            mode &= ~0 if mode & write else ~everything
        with suppress(OSError):  # Some mounts have fixed permissions.
            os.chmod(path, mode)


def copy_folder(source: Path, target: Path) -> None:
    """Copy a folder of small files, within a file system or between two."""
    with _located(source) as (system, inner):
        names = [path.removeprefix(inner) for path in system.find(inner)]

    def copy(name: str) -> None:
        write_bytes(os.fspath(target) + name, read_bytes(os.fspath(source) + name))

    at_once(target, copy, names)


def clone(source: str, target: str, names: Collection[str]) -> None:
    """Copy some of a folder's files and folders within one storage, by links or on the server."""
    if is_local(source):
        shutil.copytree(
            source,
            target,
            symlinks=True,
            ignore=lambda folder, found: {*found} - {*names} if folder == source else (),
            copy_function=_link,
            dirs_exist_ok=True,
        )
        return
    with _located(source) as (system, inner):
        goal = locate(target)[1]
        found = at_once(source, system.find, [f"{inner}/{name}" for name in names])
        # Some tools stand for a folder by an empty object whose name ends in a slash.
        paths = [path for own in found for path in own if not path.endswith("/")]
        at_once(source, lambda path: system.cp_file(path, goal + path.removeprefix(inner)), paths)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(source, target)


def put_back(source: str, target: str, names: Collection[str]) -> None:
    """Replace these names in `target` by their clones. A disk, which may be full, moves them."""
    at_once(target, remove, [f"{target}/{name}" for name in names])
    if is_local(source):
        for name in names:
            os.rename(f"{source}/{name}", f"{target}/{name}")
    else:
        clone(source, target, names)


def remove_file(path: Path) -> None:
    """Remove a file in one request, if it is there."""
    with _located(path) as (system, inner), suppress(FileNotFoundError, NotADirectoryError):
        system.rm_file(inner)


def remove(path: Path) -> None:
    """Remove a file or a whole folder, if it is there. Links are not followed."""
    with _located(path) as (system, inner), suppress(FileNotFoundError):
        if is_local(path):
            is_tree = os.path.isdir(inner) and not os.path.islink(inner)
            shutil.rmtree(inner) if is_tree else remove_file(inner)
            return
        found = system.find(inner)
        if any(map(glob.has_magic, found)):  # `rm` would take these for patterns.
            at_once(path, system.rm_file, found)
        elif found:
            system.rm(found)


def remove_if_empty(*folders: str) -> None:
    """Tidy local folders away. Buckets have none."""
    for folder in filter(is_local, folders):
        with suppress(OSError):
            os.rmdir(folder)


def remove_partials(path: str) -> None:
    """Remove what killed writers have left of a local file, or anywhere in a local folder."""
    if not is_local(path):
        return
    folder, name = os.path.split(path)
    found = glob.glob(os.path.join(glob.escape(folder), f".{glob.escape(name)}.{'?' * 32}.partial"))
    found += [os.path.join(root, one) for root, _, names in os.walk(path) for one in names]
    for one in filter(is_partial, found):
        remove_file(one)
