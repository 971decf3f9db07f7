"""Processes that share an output folder, and whose work may take very different times."""

import itertools
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from pgma import processes
from pgma.errors import PgmaError


class Team:
    """A collective times out, so processes wait for each other on files in `folder`, and enter
    a collective only when all are ready for it.
    """

    def __init__(self, folder: Path) -> None:
        self.rank, self.size = processes.join()
        self.leads = self.rank == 0
        for leftover in folder.glob("*.ready") if self.leads else ():
            leftover.unlink()
        run = processes.gather([uuid.uuid4().hex])[0]
        self._meetings = (folder / f"{run}-{number}" for number in itertools.count())

    def gather[Item](self, items: list[Item]) -> list[Item]:
        """Every process's items, in rank order, however long the others take."""
        if self.size == 1:
            return items
        meeting = next(self._meetings)
        signs = [Path(f"{meeting}-{rank}.ready") for rank in range(self.size)]
        meeting.parent.mkdir(parents=True, exist_ok=True)
        signs[self.rank].touch()
        # A listing, since a network file system remembers for long that a file was not there.
        while not set(meeting.parent.glob("*.ready")).issuperset(signs):
            time.sleep(0.2)
        gathered = processes.gather(items)
        signs[self.rank].unlink()
        return gathered

    def lead[Item](self, work: Callable[[], Item]) -> Item:
        """Do something in the first process alone. All get its result, or raise its error."""
        outcome: list[Item | PgmaError] = []
        try:
            outcome = [work()] if self.leads else []
        except PgmaError as error:
            outcome = [error]
        if isinstance(result := self.gather(outcome)[0], PgmaError):
            raise result
        return result
