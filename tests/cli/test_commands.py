"""The command line, as a user meets it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.study import write_table
from tlprs_zarr.cli import main


@pytest.fixture
def tlprs(monkeypatch, capsys):
    """Run the command in this process, and return its status, output and messages."""
    monkeypatch.setattr(main, "_prepare_process", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tlprs", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main.main()
        return ended.value.code, *capsys.readouterr()

    return run


def fit_arguments(study, out, **changes):
    inputs = study.inputs | changes
    return ["fit", "--quiet", "--out", out, *(f"--{name}={path}" for name, path in inputs.items())]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def faults(study, tmp_path_factory):
    """Bad inputs to `fit`, each with words that its message must have."""
    folder = tmp_path_factory.mktemp("faults")
    for suffix in ("bim", "fam"):
        shutil.copy(f"{study.panel}.{suffix}", folder / f"cut.{suffix}")
    (folder / "cut.bed").write_bytes(Path(f"{study.panel}.bed").read_bytes()[:-100])
    elsewhere = {"id": "x" + pl.col("id"), "position": pl.col("position") + 7}
    weights = write_table(folder / "w.tsv", study.source_table.with_columns(**elsewhere))
    statistics = write_table(folder / "s.tsv", study.gwas_table.with_columns(**elsewhere))
    return [
        ({"ld": folder / "cut"}, "cut.bed"),
        ({"ld": folder / "nowhere"}, "nowhere"),
        ({"sumstats": folder / "absent.tsv"}, "absent.tsv: no such file"),
        ({"weights": weights}, "w.tsv: no overlap"),
        ({"sumstats": statistics}, "s.tsv: no overlap"),
    ]


def assert_one_error(result, words):
    status, output, messages = result
    assert (status, output) == (1, "")
    assert messages.startswith("Error: ")
    assert messages.count("\n") == 1
    assert words in messages


def test_bad_input_gives_one_error_and_leaves_nothing(tlprs, study, faults, tmp_path):
    for changes, words in faults:
        assert_one_error(tlprs(*fit_arguments(study, tmp_path / "fit", **changes)), words)
        assert not snapshot(tmp_path)


def test_overwrite_replaces_only_our_output_and_only_for_good_input(tlprs, study, faults, tmp_path):
    assert tlprs(*fit_arguments(study, tmp_path))[0] == 0
    (tmp_path / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    assert_one_error(tlprs(*fit_arguments(study, tmp_path)), "already holds a result")
    for changes, words in faults:
        assert_one_error(tlprs(*fit_arguments(study, tmp_path, **changes), "--overwrite"), words)
    assert snapshot(tmp_path) == before

    assert tlprs(*fit_arguments(study, tmp_path), "--overwrite", "--method", "ptl")[0] == 0
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert (tmp_path / "weights.tsv").read_bytes() != before[tmp_path / "weights.tsv"]


@pytest.mark.parametrize("is_folder", [True, False])
@pytest.mark.parametrize("command", ["convert", "ld", "sumstats", "fit", "score", "demo"])
def test_a_users_own_files_are_never_overwritten(tlprs, study, tmp_path, command, is_folder):
    out = tmp_path / "mine.tsv"
    if is_folder:
        out.mkdir()
    (out / "weights.tsv" if is_folder else out).write_text("FID\tIID\tmine\n")
    before = snapshot(tmp_path)
    inputs = {
        "sumstats": [study.sumstats, "--ld", study.panel],
        "fit": [f"--{name}={path}" for name, path in study.inputs.items()],
        "score": [study.panel, "--weights", study.weights],
        "demo": [],
    }.get(command, [study.panel])
    assert_one_error(tlprs(command, *inputs, "--out", out, "--overwrite", "--quiet"), "mine.tsv")
    assert snapshot(tmp_path) == before


def test_the_command_in_the_summary_repeats_the_run(tlprs, study, tmp_path):
    import json
    import shlex

    people = [f"--{name}={value}" for name, value in study.validation.items()]
    options = [*people, "--covariates", "sex", "--repeats", "1", "--column", "beta=beta"]
    status, output, _ = tlprs(*fit_arguments(study, tmp_path / "a b"), *options, "--seed", "3")
    assert status == 0
    assert "weights.tsv" in output
    first = (tmp_path / "a b/weights.tsv").read_bytes()
    command = json.loads((tmp_path / "a b/summary.json").read_text())["command"]
    assert tlprs(*shlex.split(command)[1:], "--overwrite")[0] == 0
    assert (tmp_path / "a b/weights.tsv").read_bytes() == first


def test_the_demo_shows_a_gain_in_held_out_people(tlprs):
    status, output, _ = tlprs("demo", "--quiet")
    before, after = map(float, re.findall(r"\d\.\d{4}", output))
    assert status == 0
    assert after > 1.5 * before > 0


def test_help_loads_no_heavy_library():
    heavy = "{'numpy', 'numba', 'dask', 'zarr', 'polars', 'fsspec'} & set(sys.modules)"
    code = f"import sys, tlprs_zarr.cli.main as cli; cli.build_app(); print({heavy})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert loaded.stdout == "set()\n"


def test_a_second_score_loads_neither_zarr_nor_the_compiler(tlprs, study, tmp_path):
    tlprs("convert", study.panel, "--out", tmp_path / "store")
    heavy = "{'zarr', 'xarray', 'scipy.linalg', 'numba.np.linalg'} & set(sys.modules)"
    code = (
        "import atexit, sys, tlprs_zarr.cli.main as cli; prepare = cli._prepare_process; "
        f"cli._prepare_process = lambda: (prepare(), atexit.register(lambda: print({heavy}))); "
        "cli.main()"
    )
    command = [sys.executable, "-c", code, "score", "store", "--out", "s.tsv", "--overwrite"]
    command += ["--weights", study.inputs["weights"], "--min-overlap", "0"]
    for _ in range(2):
        run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert run.stdout.endswith("people.\nset()\n")
