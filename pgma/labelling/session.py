"""The labelling loop: mark a few, label the rest, correct the worst, and go again."""

import zipfile
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pgma.data.records import Record
from pgma.errors import PgmaError
from pgma.files import atomic_path
from pgma.labelling.drafts import Drafts
from pgma.labelling.index import IndexedRecords
from pgma.labelling.job import check_formats, segment_photos
from pgma.labelling.marks import Marks
from pgma.labelling.naming import Photo
from pgma.labelling.output_folder import OutputFolder, formats_in
from pgma.labelling.photo_list import PhotoList
from pgma.labelling.report import Report
from pgma.labelling.target_list import TargetList
from pgma.labelling.worker import Job, Worker
from pgma.models import Model
from pgma.predict import FeatureCache, Segmenter, Target

# The photos that the user will see next. They are labelled first, and before any new prompt.
_UP_NEXT = 8
_CHECKED_AT_START = 50
_CACHE_GIGABYTES = 1


class Session:
    """Work on photos, all of whose state is in the output folder.

    Any thread may call its methods. They return at once, and leave long work to the `worker`.
    """

    def __init__(
        self, model: Model, photos: Sequence[Path], out: Path, bands: Sequence[int] | None = None
    ) -> None:
        self.model, self.worker, self.report = model, Worker(), Report()
        self.records = IndexedRecords(out, self.report.note)
        self.folder = OutputFolder(self.records, ("png", "overlay"), self.report, self.worker.track)
        self.photos = PhotoList(photos, self.records, bands)
        self.targets = TargetList(self.records)
        self.drafts = Drafts(self.records.folder / "drafts")
        self._cache = FeatureCache(gigabytes=_CACHE_GIGABYTES)
        self._prompted: tuple[object, Segmenter, list[str]] | None = None
        self.prompt_notes: list[str] = []
        self.ready = False
        self.scan()

    def marks(self, id: str) -> Marks:
        """A photo's draft, or else its result."""
        with self.photos.reading(id) as picture:
            size = picture.size
        if (draft := self.drafts.get(id)) and draft.size == size:
            return draft
        record = self._current_record(self.photos.get(id).name)
        return Marks.of(record, self.records) if record and record.size == size else Marks(size)

    def _current_record(self, name: str) -> Record | None:
        """With any edit that the user has just made in another tool."""
        record = self.records.get(name)
        files = record.label_files.values() if record else ()
        if record and any(self.records.state(record, file) == "changed" for file in files):
            with self.folder.lock:
                if record := self.records.get(name):
                    self.folder.take_edits(record)
        return record

    def keep_draft(self, id: str, marks: Marks) -> None:
        self.photos.get(id)
        self.drafts.put(id, marks)

    def discard_draft(self, id: str) -> None:
        self.photos.get(id)
        self.drafts.discard(id)

    def accept(self, id: str, marks: Marks) -> None:
        """Make these marks a photo's truth and an example, and label the rest anew."""
        photo = self.photos.get(id)
        picture = self.photos.open(photo)
        if marks.size != picture.size:
            raise PgmaError(f"{photo.path} is now another picture: open it again.")
        if not self.targets.names:
            raise PgmaError("There is no target yet: add one first.")
        labels = marks.label_map(self.targets.names, self.counts_objects)
        with self.folder.lock:
            self.folder.writer.accept(self.photos.get(id), picture, labels)
        self.drafts.discard(id)
        self._change(Job.FIND, self._find)

    def withdraw(self, id: str) -> Marks:
        """Make an example a plain photo again. Accepting the marks that come back undoes that."""
        with self.folder.lock:
            record = self.records.get(self.photos.get(id).name)
            if not record or not record.corrected:
                raise PgmaError("That photo is no longer an example.")
            marks = Marks.of(record, self.records)
            self.records.remove(record, "you removed that example")
        self._change(Job.FIND, self._find)
        return marks

    def remove_target(self, name: str) -> None:
        for id in self.drafts.ids.copy() & self.photos.by_id.keys():
            if (draft := self.drafts.get(id)) and name in draft.drawn:
                photo = self.photos.get(id)
                raise PgmaError(f"{name!r} is marked in {photo.name}: discard those marks first.")
        self.targets.remove(name)

    def scan(self) -> None:
        """Take in new photos, and all that other programs have done to the output folder."""
        self.worker.submit(Job.SCAN, self._scan)

    def find(self) -> None:
        """Label every photo that is not accepted, and whose result is of another prompt."""
        self.dismiss_messages()
        self.photos.unreadable.clear()
        self.scan()
        self.targets.do_without_missing_examples()
        self._change(Job.FIND, self._find)

    @property
    def counts_objects(self) -> bool:
        """Whether results are cut into objects. A folder that has them keeps them up."""
        return bool(self.targets.prompt.options.get("objects")) or "objects" in self.folder.formats

    def count_objects(self) -> None:
        """From now on, cut every result into objects."""
        self.targets.count_objects()
        if self.records.entries:
            self._change(Job.FIND, self._find)

    def stop(self) -> None:
        """End the finding or, if there is none, the writing of formats. What is done stays."""
        if Job.FIND in self.worker.jobs:
            self.worker.stop(Job.FIND)
        else:
            self.worker.stop(Job.EXPORT, Job.FINISH)

    def export(self, formats: Collection[str], archive: Path | None = None) -> None:
        """Add formats to the output folder, and zip its results and uploads to `archive`."""
        check_formats(formats)
        if "objects" in formats and not self.counts_objects:
            self.count_objects()
        self._change(Job.EXPORT, partial(self._export, formats, archive))

    def save_prompt(self, path: Path) -> None:
        self.worker.submit(Job.SAVE_PROMPT, lambda: self._segmenter().save(path))

    def load_prompt(self, path: Path, name: str) -> None:
        """Add a saved prompt's targets. Errors call its file `name`."""

        def load() -> None:
            self.worker.step("Reading the prompt")
            try:
                self.targets.load(path, self.model)
            except PgmaError as error:
                raise PgmaError(str(error).replace(str(path), name)) from None
            finally:
                path.unlink()

        self.worker.submit(Job.LOAD_PROMPT, load)

    def dismiss_messages(self) -> None:
        for said in (self.worker.errors, self.report.failures, self.report.notes):
            said.clear()
        self.prompt_notes = []

    def close(self) -> None:
        """Stop, and wait until the output folder agrees with itself."""
        self.worker.stop(*(job for job in Job if job != Job.FINISH))
        self.worker.wait()

    def _change(self, job: Job, work: Callable[[], None]) -> None:
        self.worker.submit(job, work)
        self.worker.submit(Job.FINISH, self._finish)

    def _scan(self) -> None:
        records = self.records
        self.folder.for_each("Reading the results", records.index)
        self.worker.step("Looking for photos")
        with self.folder.lock:
            records.forget_deleted()
            self.folder.formats |= formats_in(records)
            self.targets.catch_up()
            self.photos.scan(self.report)
        first, self.ready = not self.ready, True
        out = records.out.resolve()
        moved = [
            row.photo
            for row in self.photos.rows()
            if row.entry and (out / row.entry.source).resolve() != row.photo.path
        ]
        self.folder.catch_up(moved)
        self.targets.catch_up()
        if first and records.entries:
            self._check_unlabelled()

    def _check_unlabelled(self) -> None:
        """Those that an earlier run left without a result may be the ones that it skipped."""
        new = [row.id for row in self.photos.rows() if row.status == "new"]
        for id in self.worker.track(new[:_CHECKED_AT_START], "Checking the photos"):
            with suppress(PgmaError), self.photos.reading(id) as picture:
                picture.preview.load()

    def _segmenter(self) -> Segmenter:
        if self.counts_objects:
            self.targets.count_objects()
        prompt = self.targets.prompt
        key = (prompt, {name: x.revision for name, x in self.records.corrected().items()})
        if not self._prompted or self._prompted[0] != key:
            self.worker.step("Learning from the examples")
            earlier = self._prompted[1] if self._prompted else None
            self._prompted, notes = None, list[str]()
            targets = self.targets.gather(prompt, notes.append)
            # A fitted head would remember an example that has been removed or changed.
            only_added = earlier and _examples(earlier.targets) <= _examples(targets)
            segmenter = self.model.prompt(
                targets,
                cache=self._cache,
                warm_start=earlier if only_added else None,
                **prompt.options,
            )
            notes += [
                f"The name {name!r} does not describe its examples, so they decide alone."
                for name in segmenter.ignored_names
            ]
            self._prompted = key, segmenter, notes
        _, segmenter, self.prompt_notes = self._prompted
        return segmenter

    def _find(self) -> None:
        if self.targets.prompt.incomplete:
            return  # Fewer examples would make worse guesses, unless the user asks for that.
        if not self.photos.by_id:
            raise PgmaError("There are no photos: add some first.")
        segmenter = self._segmenter()
        made_from = segmenter.fingerprint()
        queue = self._queue(made_from)
        self.worker.step("Finding", 0, len(queue), make_way=False)
        results = segment_photos(segmenter, queue, self.photos.open, self.photos.skip)
        for done, (photo, result) in enumerate(results, start=1):
            classes = list(dict.fromkeys([*self.targets.names, *result.names]))
            self.folder.write_guess(photo, result, classes, made_from)
            self.worker.step("Finding", done, len(queue), make_way=done >= _UP_NEXT)

    def _queue(self, made_from: str) -> list[Photo]:
        """The least certain guesses, the photos that have none, and then the other guesses.

        Examples that are still to be cut into objects come first.
        """
        rows = self.photos.rows()
        stale = [
            row.photo
            for row in rows
            if row.status == "guessed" and row.entry and row.entry.made_from != made_from
        ]
        new = [row.photo for row in rows if row.status == "new"]
        uncut = [
            row.photo
            for row in rows
            if row.status == "accepted" and row.entry and row.entry.counts is None
        ]
        return [*(uncut if self.counts_objects else ()), *stale[:_UP_NEXT], *new, *stale[_UP_NEXT:]]

    def _finish(self) -> None:
        if self.records.entries or self.records.of_file("scores.csv"):
            self.folder.finish(self.targets.names, self.photos.skipped)

    def _export(self, formats: Collection[str], archive: Path | None) -> None:
        if not self.records.entries:
            raise PgmaError("There are no results to export: press Find first.")
        with self.folder.lock:
            self.folder.formats |= set(formats)
        self._finish()
        if archive:
            self._zip(archive)

    def _zip(self, archive: Path) -> None:
        out = self.records.out
        files = sorted(self.records.written() | set(self.photos.uploads.glob("*")))
        with atomic_path(archive) as scratch, zipfile.ZipFile(scratch, "w") as zipped:
            for file in self.worker.track(files, "Packing the download"):
                if file.is_file() and file.resolve().is_relative_to(out.resolve()):
                    zipped.write(file, str(file.relative_to(out)).encode(errors="replace").decode())


def _examples(targets: Iterable[Target]) -> set[tuple[str | None, str]]:
    return {(target.name, example.key) for target in targets for example in target.examples}
