"""The life of one job: claim the output, run tasks that are recorded as they finish, clean up."""

import json
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from tlprs_zarr import budget, files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.faults import Fault, FullDisk, as_fault, explained
from tlprs_zarr.messages import log, verbosity
from tlprs_zarr.pipeline import outputs
from tlprs_zarr.pipeline.cluster import Cluster
from tlprs_zarr.pipeline.options import RunOptions
from tlprs_zarr.pipeline.progress import progress
from tlprs_zarr.stores import base
from tlprs_zarr.stores.attempt import Attempt
from tlprs_zarr.stores.lease import Lease
from tlprs_zarr.stores.work import WorkStore
from tlprs_zarr.version import __version__

if TYPE_CHECKING:
    import zarr

Arrays = dict[str, np.ndarray]


def _run_and_record(
    function: Callable[[Any], Arrays], work: WorkStore, task: tuple[str, Any]
) -> Arrays:
    name, argument = task
    result = function(argument)
    work.put(name, result)
    return result


class Job:
    """One run of a command. Call `begin` once the inputs are open, and before anything else."""

    def __init__(self, output: outputs.Output, options: RunOptions) -> None:
        self.output = output
        self.cluster = Cluster(options, base.digest(output.url))
        self.recipe: dict[str, Any] = {}
        self._overwrite = bool(options.get("overwrite"))
        self._earlier = outputs.earlier_result(output)
        self._work_url = f"{output.work_url}/store"
        if scratch := options.get("scratch"):
            self._work_url = f"{files.absolute(scratch)}/tlprs-work-{base.digest(output.url)}"
        self._lease: Lease | None = None
        self._attempt: Attempt | None = None
        self._passes = ExitStack()
        self._made_folder = files.is_local(output.url) and not files.exists(output.url)
        self._follows_another = self._is_resuming = self._has_begun_output = False
        if self._earlier and self._earlier.is_stranded():
            return  # `begin` puts it back, under the lease.
        # A run that died between its last write and its clean-up may be repeated.
        if output.holds_result() and not self._overwrite:
            found = Attempt.read(output.work_url)
            if not (found and found.output):
                raise outputs.occupied(output.url)

    def begin(self, inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        """Take the output. Work that an interrupted run left is kept if nothing has changed."""
        self.recipe = json.loads(json.dumps({"inputs": inputs, "settings": settings}, default=str))
        recipe = base.digest([self.recipe, __version__, self._work_url])
        self._lease = Lease(f"{self.output.work_url}/lease", files.shown(self.output.url))
        found = Attempt.read(self.output.work_url)
        if found and self._earlier and self._earlier.is_stranded():
            found = found.without_output()
            self._earlier.restore()
        self._refuse_taken(found, recipe, self._lease)
        self._follows_another = found is not None or self._lease.has_predecessor
        if self._follows_another:
            outputs.remove_partials(self.output)
        if found and found.recipe == recipe:
            log.info("Resuming an interrupted run.")
            self._attempt, self._is_resuming = found, True
            return
        self._attempt = Attempt.begin(self.output.work_url, recipe)
        if found:
            log.info("Inputs or settings have changed since the interrupted run: starting afresh.")
            files.remove(self._work_url)

    @cached_property
    def work(self) -> WorkStore:
        """The work store, which the client and every worker can reach."""
        url = f"{self._work_url}/{self._begun.work}"
        files.make_private_folder(url)  # It may get a copy of the genotypes.
        self._require_shared(url, "--scratch")
        return WorkStore(url)

    @cached_property
    def planned_threads(self) -> int:
        """The cluster's size when the work began, so that a resumed run plans the same tasks."""
        if self._is_resuming and "plan/threads" in self.work.names("plan"):
            return int(self.work.get("plan/threads")["threads"])
        threads = self.cluster.threads
        self.work.put("plan/threads", {"threads": np.array(threads)})
        return threads

    def begin_output(self) -> None:
        """Remove the earlier output. Call it only once the inputs have passed their checks."""
        self.confirm()
        if self._follows_another:
            self.cluster.await_writers()
        if self._earlier:
            self._earlier.keep()
            self.confirm()  # The copy may have taken long.
        # `rm -r OUT/*` leaves the hidden records of tasks whose results it removes.
        if not (self._begun.output and any(n[0] != "." for n in files.children(self.output.url))):
            self.output.remove()
            self._attempt = self._begun.with_new_output()
        self._has_begun_output = True

    def create_store(self, url: str, kind: base.Kind) -> "zarr.Group":
        """Begin or resume a store that tasks will fill: the output, or one in the work store."""
        from tlprs_zarr.stores import zarr_io

        if url == self.output.url:
            self._require_shared(f"{self.output.work_url}/store", "--out")
            self.begin_output()
        return zarr_io.create_store(url, kind, self.recipe)

    def confirm(self) -> None:
        """Check that the output is still this run's, before a write that matters."""
        if self._lease is not None:
            self._lease.confirm()

    def workers_see(self, paths: list[str]) -> bool:
        """Whether every worker finds these files as the client does."""
        return self.cluster.sees(paths)

    def run(
        self,
        label: str,
        function: Callable[[Any], Arrays],
        tasks: Iterable[Any],
        *,
        count: int,
        task_bytes: int,
        layout: Any = None,
    ) -> Iterator[Arrays]:
        """Yield the results of `count` tasks in order, running only those not yet recorded.

        `label` names the progress bar and must be unique in the job. Tasks must be safe to
        repeat. If they depend on the cluster or the memory bound, describe them in `layout`.
        """
        output = self._begun.output if self._has_begun_output else None
        folder = f"done/{base.digest([label, count, layout, output])}"
        names = [f"{folder}/{number}" for number in range(count)]
        done = self.work.names(folder) if self._is_resuming else set()
        left = (task for task in zip(names, tasks, strict=True) if task[0] not in done)
        fresh = self.cluster.map(
            label, partial(_run_and_record, function, self.work), left, task_bytes
        )
        results = self._merged(label, names, done, fresh)
        # A caller that fails between two results would leave the progress bar running.
        self._passes.callback(results.close)
        return results

    def gather(self, *arguments: Any, **options: Any) -> Arrays:
        """`run`, with each array joined over the tasks along its first axis."""
        results = list(self.run(*arguments, **options))
        names = dict.fromkeys(chain.from_iterable(results))
        return {name: np.concatenate([result[name] for result in results]) for name in names}

    def _merged(
        self, label: str, names: list[str], done: set[str], fresh: Generator[Arrays, None, None]
    ) -> Generator[Arrays, None, None]:
        with progress(label, len(names)) as advance, closing(fresh):
            for name in names:
                self.confirm()
                result = self.work.get(name) if name in done else next(fresh)
                advance()
                yield result

    def _end(self, error: BaseException | None) -> None:
        is_finished = False
        try:
            with closing(self.cluster):
                self._passes.close()
                if error is not None:
                    self.cluster.abort(hurry=not isinstance(error, Exception))
            if self._attempt is not None:
                is_finished = self._settle(error)
        finally:
            if self._lease is not None:
                self._lease.release(with_predecessors=is_finished)
                files.remove_if_empty(self.output.work_url, *[self.output.url] * self._made_folder)

    def _settle(self, error: BaseException | None) -> bool:
        """Keep the work if it can be resumed, or else remove it. Returns whether it is gone."""
        self.confirm()
        fault = error and as_fault(error)
        is_bad_input = isinstance(error, TlprsError)
        has_progress = self._is_resuming or self.cluster.finished_tasks > 0
        # After Ctrl-C, tasks may still be writing.
        ends = error is None or is_bad_input or (fault is not None and not has_progress)
        if error is not None and (ends or isinstance(fault, FullDisk)):
            self._undo_output(is_void=ends and self._has_begun_output)
        if ends:
            if self._earlier and (self._overwrite or self._follows_another):
                self._earlier.drop()
            self._begun.forget()
            own = f"{self.output.work_url}/store"
            files.at_once(own, files.remove, {self._work_url, own})
        return ends

    def _undo_output(self, *, is_void: bool) -> None:
        """Put the earlier result in place of a void or unfinished one, or remove a void one."""
        earlier = self._earlier
        if earlier and earlier.is_kept() and (is_void or not earlier.output.is_finished()):
            self._attempt = self._begun.without_output()
            earlier.restore()
        elif is_void:
            self.output.remove()

    def _refuse_taken(self, found: Attempt | None, recipe: str, lease: Lease) -> None:
        """Checked under the lease, since another run may have ended while inputs were read."""
        has_written = found is not None and bool(found.output)
        if (found and has_written and found.recipe == recipe) or self._overwrite:
            return
        if self.output.holds_result():
            raise outputs.occupied(self.output.url)
        if has_written and lease.has_expired_another:
            # If that run is only frozen, it will write its chunks among ours.
            raise TlprsError(
                f"{files.shown(self.output.url)} was begun with other inputs or settings, by a run "
                "that has fallen silent. Make sure that it has ended, and add --overwrite."
            )

    def _require_shared(self, folder: str, option: str) -> None:
        if self.cluster.is_embedded:
            return
        probe = f"{folder}/probe-{uuid.uuid4().hex}"
        files.write_bytes(probe, b"shared")
        if not self.cluster.sees([probe]):
            raise Fault(
                f"The workers cannot see {files.shown(folder)}. "
                f"Give {option} a place that they share with this machine, such as a bucket."
            )

    @property
    def _begun(self) -> Attempt:
        assert self._attempt is not None, "call Job.begin first"
        return self._attempt


@contextmanager
def start_job(output: outputs.Output, options: RunOptions) -> Iterator[Job]:
    """A job whose work is kept after an interruption, and removed after success or bad input."""
    if unknown := set(options) - set(RunOptions.__annotations__):
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")
    with verbosity(options.get("quiet", False)), explained():
        job = Job(output, options)
        try:
            with budget.enforced(job.cluster.require_memory):
                yield job
        except BaseException as error:
            with suppress(Exception):  # What broke the job may break its clean-up too.
                job._end(error)
            raise
        job._end(None)
