"""Starting the embedded dask cluster, and connecting to the user's."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import dask
import distributed
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tlprs_zarr import files
from tlprs_zarr.faults import Fault

_ADDRESS = re.compile(r"(tcp|tls|wss?|ucxx?)://.+|[^/]+:\d+")
_CLOSE_SECONDS = 2
_LOGGERS = ("distributed", "distributed.client", "tornado.application")

_EMBEDDED_CONFIG = {
    # Nothing is served over plain HTTP, which other users of the machine could reach.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # Upkeep that one worker does not need, and during which its threads wait for the GIL.
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.disk": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.client.scheduler-info-interval": "1h",
}


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs tracebacks for what we report in one line."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _new_credentials() -> distributed.Security:
    """As `Security.temporary`, whose RSA key is slow to make and to use."""
    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tlprs")])
    period = now - timedelta(days=1), now + timedelta(days=365)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, *period)
    certificate = draft.sign(key, None).public_bytes(Encoding.PEM).decode()
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    pairs = {
        f"tls_{role}_{part}": text
        for role in ("client", "scheduler", "worker")
        for part, text in (("key", secret), ("cert", certificate))
    }
    return distributed.Security(require_encryption=True, tls_ca_file=certificate, **pairs)


@contextmanager
def embedded_client(threads: int) -> Iterator[distributed.Client]:
    """Threads of this process, behind TLS on loopback with a key made for the occasion."""
    with (
        dask.config.set(_EMBEDDED_CONFIG),
        _without_dask_logs(),
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=threads,
            processes=False,
            memory_limit=0,
            host="127.0.0.1",
            protocol="tls://",
            security=_new_credentials(),
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            worker_dashboard_address=None,
            silence_logs=False,  # It would silence the handlers of the user's root logger too.
        ) as cluster,
    ):
        client = distributed.Client(cluster, set_as_default=False)
        try:
            yield client
        finally:
            client.close()
            # After Ctrl-C, a long task must not hold up the exit.
            cluster.sync(cluster.workers[0].close, executor_wait=False)


@contextmanager
def connected_client(scheduler: str) -> Iterator[distributed.Client]:
    """A client of the scheduler at an address, or of the one that a scheduler file names."""
    address = scheduler if _ADDRESS.fullmatch(scheduler) else _read_address(scheduler)
    with _without_dask_logs():
        try:
            client = distributed.Client(address, set_as_default=False)
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            raise Fault(
                f"Cannot reach the scheduler {files.shown(address)} ({files.shown(cause)}). Check "
                "the address and, for tls://, the certificates in dask's configuration."
            ) from None
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close(timeout=_CLOSE_SECONDS)


def _read_address(path: files.Path) -> str:
    with suppress(ValueError, KeyError, TypeError, IsADirectoryError):
        address = json.loads(files.read_if_present(path) or b"")["address"]
        if _ADDRESS.fullmatch(address):
            return str(address)
    raise Fault(
        f"--scheduler is '{files.shown(os.fspath(path))}'. Give an address such as "
        "tls://host:8786, or the file that `dask scheduler --scheduler-file` has written."
    )
