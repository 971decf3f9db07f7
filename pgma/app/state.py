"""A session as the page sees it."""

from collections import Counter
from typing import Any

from pgma.app.pictures import COLOURS
from pgma.labelling.job import FORMATS
from pgma.labelling.photo_list import Row
from pgma.labelling.session import Session
from pgma.labelling.worker import Worker

_INCOMPLETE = (
    "These results came of examples that this folder does not have. Load their prompt, or press "
    "Find to go on with the examples that are here."
)


def _photo(row: Row, session: Session) -> dict[str, Any]:
    return {
        "id": row.id,
        "name": row.photo.name,
        "status": row.status,
        "draft": row.id in session.drafts.ids,
        "certainty": round(row.entry.certainty, 2) if row.entry else None,
        "found": row.entry.found if row.entry else [],
        "counts": row.entry.counts if row.entry else None,
        "revision": row.entry.revision if row.entry else "",
    }


def describe_photos(session: Session) -> list[dict[str, Any]]:
    return [_photo(row, session) for row in session.photos.rows()]


def describe_jobs(worker: Worker) -> dict[str, Any]:
    return {
        "jobs": [job.name.lower() for job in worker.jobs],
        "succeeded": [job.name.lower() for job in worker.succeeded.copy()],
        "progress": worker.progress._asdict(),
        "stopping": worker.stopping,
    }


def describe(session: Session) -> dict[str, Any]:
    """All but the photos."""
    worker, prompt = session.worker, session.targets.prompt
    # First, so that a job which is no longer listed has left all that it did.
    jobs = describe_jobs(worker)
    examples = Counter(name for x in session.records.corrected().values() for name in x.found)
    objects = Counter[str]()
    for entry in session.records.entries.copy().values():
        objects.update(entry.counts or {})
    targets = [
        {
            "name": name,
            "named": bool(x.text),
            "examples": examples[name],
            "objects": objects[name],
            "outside": len(x.examples),
        }
        for name, x in prompt.targets.items()
    ]
    notes = [*session.prompt_notes, *session.report.notes.copy()]
    return jobs | {
        "ready": session.ready,
        "out": str(session.records.out.resolve()),
        "targets": targets,
        "counting": session.counts_objects,
        "colours": [f"#{bytes(each).hex()}" for each in COLOURS[1 : len(targets) + 2]],
        "formats": {name: name in session.folder.formats for name in FORMATS},
        "errors": [*worker.errors.copy().values(), *session.report.failures.copy()],
        "notes": [_INCOMPLETE, *notes] if prompt.incomplete else notes,
        "skipped": session.photos.skipped,
    }
