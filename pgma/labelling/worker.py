"""Long work in one background thread, with its progress, which can be stopped."""

import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from pgma.errors import PgmaError


class Job(IntEnum):
    """Of those that wait, the first in this order runs next."""

    SCAN = auto()
    LOAD_PROMPT = auto()
    SAVE_PROMPT = auto()
    FIND = auto()
    EXPORT = auto()
    FINISH = auto()


# These lose nothing by starting again, so they make way for a job that comes no later in order.
_RESUMABLE = (Job.FIND, Job.FINISH)


class Progress(NamedTuple):
    stage: str
    done: int = 0
    total: int = 0


class _Interrupted(Exception):
    pass


class Worker:
    """A job that is asked for twice runs once. Its last run has `succeeded`, is in `errors` with
    its reason, or was stopped.
    """

    def __init__(self) -> None:
        self.progress = Progress("")
        self.errors: dict[Job, str] = {}
        self.succeeded: set[Job] = set()
        self.running: Job | None = None
        self.stopping = False
        self._waiting: dict[Job, Callable[[], None]] = {}
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    @property
    def jobs(self) -> list[Job]:
        """The job that runs, and those that wait."""
        with self._changed:
            return [*filter(None, [self.running]), *sorted(self._waiting)]

    def submit(self, job: Job, work: Callable[[], None]) -> None:
        with self._changed:
            self._waiting[job] = work
            self.succeeded.discard(job)
            self.errors.pop(job, None)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()

    def stop(self, *jobs: Job) -> None:
        """Drop these jobs, and end the one of them that runs at its next step."""
        with self._changed:
            for job in jobs:
                self._waiting.pop(job, None)
            self.stopping |= self.running in jobs

    def wait(self) -> None:
        """Until there is nothing left to do."""
        with self._changed:
            self._changed.wait_for(lambda: self._thread is None)

    def step(self, stage: str, done: int = 0, total: int = 0, make_way: bool = True) -> None:
        """For a job to call as it goes. It does not return if the job must end."""
        with self._changed:
            outranked = self.running in _RESUMABLE and any(x <= self.running for x in self._waiting)
            if self.stopping or (make_way and outranked):
                raise _Interrupted
            self.progress = Progress(stage, done, total)

    def track[Item](self, items: Sequence[Item], stage: str) -> Iterator[Item]:
        for done, item in enumerate(items):
            self.step(stage, done, len(items))
            yield item

    def _run(self) -> None:
        while True:
            with self._changed:
                self.running, self.stopping = min(self._waiting, default=None), False
                self.progress = Progress("")
                if (job := self.running) is None:
                    self._thread = None
                    self._changed.notify_all()
                    return
                work = self._waiting.pop(job)
            self._attempt(job, work)

    def _attempt(self, job: Job, work: Callable[[], None]) -> None:
        self.errors.pop(job, None)
        self.succeeded.discard(job)
        try:
            work()
            self.succeeded.add(job)
        except _Interrupted:
            with self._changed:
                if not self.stopping:
                    self._waiting.setdefault(job, work)
        except (PgmaError, OSError) as error:
            self.errors[job] = str(error)
        except Exception as error:  # Such as a GPU out of memory. Later jobs must still run.
            traceback.print_exc()
            self.errors[job] = f"{type(error).__name__}: {error}"
