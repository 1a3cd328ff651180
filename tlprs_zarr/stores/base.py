"""What all stores share: a kind and version, a completion marker, and a checked header."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.version import __version__

ROOT = "zarr.json"
CHECKSUM = "tlprs_checksum"
ROWS_PER_CHUNK = 1 << 18
_HEADER_TYPES = {"kind": str, "format_version": int, "complete": bool}


@dataclass(frozen=True)
class Kind:
    name: str
    version: int


@dataclass(frozen=True)
class Variable:
    """One stored array, declared once."""

    dimensions: tuple[str, ...]
    dtype: Any
    comment: str


def damaged(url: str, cause: str) -> TlprsError:
    name = files.shown(url).removeprefix("file://")
    return TlprsError(f"{name} is damaged: {cause}. Restore it from a copy, or make it again.")


def _read_root(url: files.Path) -> dict[str, Any] | None:
    """The root document of one of our stores; None for anything else."""
    if files.has_query(url):
        return None
    try:
        return _parse_root(url, files.read_if_present(f"{files.absolute(url)}/{ROOT}"))
    except Exception:
        # Asked for a name below a file, servers also answer 'forbidden', or send a page.
        if files.is_file(url):
            return None
        raise


def _parse_root(url: files.Path, content: bytes | None) -> dict[str, Any] | None:
    if content is None:
        return None
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        root: dict[str, Any] = json.loads(content)
        if b'"tlprs' not in content or not {"tlprs", CHECKSUM} & set(root["attributes"]):
            return None
        header = root["attributes"]["tlprs"]
        if all(isinstance(header[key], kind) for key, kind in _HEADER_TYPES.items()):
            return root
    raise damaged(str(url), f"its {ROOT} cannot be read")


def _checksum(root: Mapping[str, Any]) -> str:
    """Of the header and every array's metadata, which no chunk's checksum covers."""
    return digest([root["attributes"]["tlprs"], root.get("consolidated_metadata")])


def _require_intact(url: files.Path, root: dict[str, Any]) -> None:
    if root["attributes"].pop(CHECKSUM, None) != _checksum(root):
        raise damaged(str(url), f"its {ROOT} fails its checksum")


def read_header(url: files.Path) -> dict[str, Any] | None:
    """The kind, version, inputs and settings of one of our stores; None for anything else."""
    root = _read_root(url)
    return root and root["attributes"]["tlprs"]


def change_header(url: str, **facts: Any) -> None:
    """Change a store's header in one write, which happens wholly or not at all."""
    root = json.loads(files.read_bytes(f"{url}/{ROOT}"))
    if facts.items() <= root["attributes"]["tlprs"].items():
        return  # So an unfinished store can be removed from a full disk.
    root["attributes"]["tlprs"] |= json.loads(json.dumps(facts))
    if facts.get("complete"):
        listing = root["consolidated_metadata"]
        own = {name: node for name, node in listing["metadata"].items() if "/" not in name}
        listing["metadata"] = {name: node for name, node in own.items() if _is_our_array(node)}
    root["attributes"][CHECKSUM] = _checksum(root)
    files.write_bytes(f"{url}/{ROOT}", json.dumps(root, indent=2).encode())


def is_store(url: files.Path) -> bool:
    return read_header(url) is not None


def digest(value: Any) -> str:
    """A short fingerprint of JSON-like values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def finished_root(url: files.Path, kind: Kind) -> dict[str, Any]:
    """The root document of a finished store of this kind."""
    name, root = files.shown(url), _read_root(url)
    if root is None:
        found = "is not a store of ours" if files.exists(url) else "does not exist"
        raise TlprsError(f"{name} {found}; expected a {kind.name} store. Check the path.")
    header = root["attributes"]["tlprs"]
    if header["kind"] != kind.name:
        raise TlprsError(
            f"{name} is a store of kind '{header['kind']}', where '{kind.name}' is expected. "
            "Check which option it was given to."
        )
    if header["format_version"] > kind.version:
        raise TlprsError(
            f"{name} has format version {header['format_version']}, and this program reads up to "
            f"{kind.version}. Upgrade tlprs-zarr."
        )
    if not header["complete"]:
        raise TlprsError(f"{name} is unfinished. Repeat the command that made it, to finish it.")
    _require_intact(url, root)
    return root


def intact_root(url: str) -> dict[str, Any]:
    """The root document, as a task reads it: the client has checked the store."""
    if (root := _read_root(url)) is None:
        raise damaged(url, f"its {ROOT} is missing")
    _require_intact(url, root)
    return root


def new_header(kind: Kind, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The header of an unfinished store. `recipe` has its inputs and settings."""
    return {
        "kind": kind.name,
        "format_version": kind.version,
        "complete": False,
        "program_version": __version__,
        **recipe,
    }


def remove_store(url: str) -> None:
    """Remove a store's arrays and header, and leave whatever else is in its folder."""
    change_header(url, complete=False)
    listed = ((_read_root(url) or {}).get("consolidated_metadata") or {}).get("metadata")

    def remove(name: str) -> None:
        if _is_our_array(listed.get(name) if listed else _read_node(f"{url}/{name}")):
            files.remove(f"{url}/{name}")
        elif not listed:  # An array whose first write failed.
            files.remove_if_empty(f"{url}/{name}")

    files.at_once(url, remove, files.children(url))
    files.remove_file(f"{url}/{ROOT}")


def _read_node(url: str) -> Any:
    with suppress(ValueError):
        return json.loads(files.read_if_present(f"{url}/{ROOT}") or b"")


def _is_our_array(node: Any) -> bool:
    """A user may have saved other Zarr in a store's folder."""
    is_array = isinstance(node, dict) and node.get("node_type") == "array"
    return is_array and "comment" in node.get("attributes", {}) and "crc32c" in str(node["codecs"])
