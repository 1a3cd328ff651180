"""Fine-tune polygenic scores for a new ancestry, and score large cohorts."""

from typing import Any

from tlprs_zarr import imports
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.faults import ResumableError
from tlprs_zarr.version import __version__

# Imported on first use, so that the command line starts without numba, dask or zarr.
_HOMES = {
    "assess": "pipeline.assess",
    "convert": "pipeline.convert",
    "demo": "pipeline.demo",
    "evaluate": "pipeline.evaluate",
    "export": "pipeline.export",
    "fit": "pipeline.fit",
    "inspect": "pipeline.inspect",
    "ld": "pipeline.ld",
    "pretrain": "pipeline.pretrain",
    "score": "pipeline.score",
    "simulate": "pipeline.simulate",
    "sumstats": "pipeline.sumstats",
    "open_genotypes": "stores.genotypes",
    "open_ld": "stores.ld",
    "ld_matrix": "stores.ld",
    "open_model": "stores.model",
    "open_sumstats": "stores.sumstats",
}

__all__ = ["ResumableError", "TlprsError", "__version__", "plots", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return imports.load("evaluation.plots")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(imports.load(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
