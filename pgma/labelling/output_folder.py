"""An output folder as a whole, which must always agree with itself."""

import errno
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TextIO

from pgma.data.corrections import Corrections, stored_labels
from pgma.data.formats.folder import listing
from pgma.data.provenance import check_photo
from pgma.data.records import COCO_FILE, Record, Records
from pgma.errors import PgmaError
from pgma.labelling.coco_files import coco_facts
from pgma.labelling.contents import Contents
from pgma.labelling.folder_files import FOLDER_FILES, folder_writers
from pgma.labelling.image_files import outline_files, overlay_file
from pgma.labelling.naming import Photo
from pgma.labelling.report import Report
from pgma.labelling.result_writer import ResultWriter, used_classes
from pgma.limits import MAX_TARGETS
from pgma.predict import Result

type Track = Callable[[Sequence[Any], str], Iterable[Any]]


def formats_in(records: Records) -> set[str]:
    """The formats of which a folder still has files."""
    found = {
        format
        for format, files in FOLDER_FILES.items()
        if any(records.of_file(file) and records.exists(file) for file in files)
    }
    for record in records:
        files = {**record.label_files, **outline_files(record), "overlay": overlay_file(record)}
        for format, file in files.items():
            if format not in found and file in record.files and records.exists(file):
                found.add(format)
    return found


class OutputFolder:
    """`formats` are those to keep up. `stuck` names the results whose edits cannot be read.

    `track` follows each long loop, and is told its name. A thread holds `lock` to change a result.
    """

    def __init__(
        self,
        records: Records,
        formats: Collection[str],
        report: Report,
        track: Track = lambda items, _: items,
    ) -> None:
        self.records, self.track, self.lock = records, track, threading.RLock()
        self.formats, self.report = set(formats), report
        self.writer = ResultWriter(self.records, self.formats)
        self.stuck: set[str] = set()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Let the run go on past a file that is in the way, unreadable or in use."""
        try:
            yield
        except PgmaError as error:
            self.report.fail(error)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            self.report.fail(
                f"{error.filename2 or error.filename} cannot be used ({error.strerror}): close or "
                f"rename what is in the way, and run this again."
            )

    def take_edits(self, record: Record, corrections: Corrections | None = None) -> bool:
        """Bring in what the user has done to a result's files. False if that fails."""
        self.stuck.add(record.name)
        with self.reporting():
            edits = (corrections or Corrections(self.records)).edits(record)
            self.formats |= {x for x, file in record.label_files.items() if file in edits.agreeing}
            for note in edits.correction.notes if edits.correction else ():
                self.report.note(note)
            if edits.correction or edits.agreeing:
                self.writer.take(record, edits)
            self.stuck.remove(record.name)
        return record.name not in self.stuck

    def write_guess(
        self, photo: Photo, result: Result, classes: Sequence[str], made_from: str
    ) -> str:
        """Write a result unless the user has corrected it meanwhile, and say which it was."""
        with self.lock, self.reporting():
            if result.objects is not None:
                self.formats.add("objects")
            record = self.records.get(photo.name)
            if record and not self.take_edits(record):
                return "failed"
            if record and record.corrected:
                if not record.objects:
                    self.writer.split(record, result)
                return "corrected"
            self.writer.guess(photo, result, classes, made_from)
            return "labelled"
        return "failed"

    def for_each(self, stage: str, action: Callable[[Record], None]) -> None:
        """Act on each image's record as it then stands."""
        for path in self.track(self.records.paths(), stage):
            with self.lock:
                if (record := self.records.load(path)) and record.source:
                    action(record)

    def catch_up(self, photos: Sequence[Photo] = ()) -> None:
        """Take in all that has happened since the last run. `photos` are about to be labelled."""
        corrections, coming = Corrections(self.records), {photo.name: photo for photo in photos}
        with self.reporting():
            corrections.read_coco()

        def take_in(record: Record) -> None:
            photo = coming.get(record.name)
            moved = photo and photo.path != self.records.source(record)
            if self.take_edits(record, corrections):
                with self.reporting():
                    if photo and moved:
                        self.writer.move(record, photo)
                    self._review(record, corrections, in_run=photo is not None)

        self.for_each("Checking the results", take_in)
        if corrections.coco and corrections.coco_is_edited:
            if self.stuck:
                corrections.coco.edited = {}  # It is read again for their sake.
            self.records.save(corrections.coco)

    def _review(self, record: Record, corrections: Corrections, in_run: bool) -> None:
        """Remove a result that the user has deleted, or whose photo is now another one."""
        if in_run and not record.corrected:
            return
        source, known = self.records.source(record), dict(record.photo)
        photo = check_photo(record, source, trust_stamp=not in_run)
        if photo == "changed":
            reason = f"{source} is now another picture"
        elif corrections.is_deleted(record) and (
            record.corrected or photo == "gone" or stored_labels(self.records, record) is None
        ):
            reason = "you deleted its mask"
        else:
            if record.photo != known:
                self.records.save(record)
            return
        self.report.note(f"The result {record.name} is removed: {reason}.")
        self.records.remove(record, reason)

    def choose_classes(self, targets: Sequence[str], photos: Sequence[Photo]) -> tuple[str, ...]:
        """The targets, unless results that stay have numbered the classes otherwise."""
        coming = {photo.name for photo in photos}
        users, guessed = set[tuple[str, ...]](), set[tuple[str, ...]]()
        for record in self.records:
            if record.corrected or record.name in self.stuck:
                users.add(used_classes(record))
            elif record.name not in coming:
                scores = zip(record.names, record.facts["scores"], strict=True)
                if set(sought := [x for x, score in scores if score is not None]) != set(targets):
                    raise PgmaError(
                        f"{self.records.out} holds results for other targets "
                        f"({', '.join(sought)}): label their photos again too, or choose another "
                        f"output folder."
                    )
                guessed.add(used_classes(record))
        classes = self._joined([*sorted(users), *sorted(guessed), targets])
        if classes[: len(targets)] != tuple(targets):
            key = ", ".join(f"{number} is {name}" for number, name in enumerate(classes, start=1))
            self.report.note(f"The masks keep the numbers of earlier results: {key}.")
        return classes

    def _joined(self, lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
        classes = tuple(dict.fromkeys(name for each in lists for name in each))
        if len(classes) > MAX_TARGETS:
            raise PgmaError(
                f"{self.records.out} would hold over {MAX_TARGETS} classes: choose another folder."
            )
        return classes

    def finish(self, classes: Sequence[str], skipped: Sequence[str]) -> None:
        """Bring every result into every format, and write the files that cover them all."""
        self.catch_up()
        classes = self._joined([classes, *dict.fromkeys(map(used_classes, self.records))])
        names, gone, uncounted = [], set[str](), []

        def settle(record: Record) -> None:
            names.append(record.name)
            if "objects" in self.formats and not record.objects:
                uncounted.append(record.name)
            if not (source := self.records.source(record)).exists():
                gone.add(str(source))
            if record.name not in self.stuck:
                with self.reporting():
                    self.writer.settle(record, classes)

        self.for_each("Writing the formats", settle)
        if gone:
            self.report.note(
                f"Results are kept for photos that have gone, until you delete their masks: "
                f"{listing(sorted(gone))}."
            )
        if uncounted:
            self.report.note(
                f"Results have no objects or counts until their photos are labelled again: "
                f"{listing(sorted(uncounted))}."
            )
        contents = Contents(self.records, sorted(names), classes, skipped)
        writers = list(folder_writers(self.formats).items())
        for file, write in self.track(writers, "Writing the folder's lists"):
            facts = coco_facts(contents) if file == COCO_FILE else {}
            with self.reporting():
                if not (facts and self._leaves_coco(facts)):
                    self._write_summary(file, partial(write, contents), facts)

    def _leaves_coco(self, facts: dict[str, Any]) -> bool:
        """Whether coco.json is the user's edit, and either matches the masks or is still unread."""
        if not (record := self.records.of_file(COCO_FILE)):
            return False
        if self.records.state(record, COCO_FILE) == "changed":
            return True
        held, wanted = (
            {name: labels for name, (_, labels) in each.get("entries", {}).items()}
            for each in (record.facts, facts)
        )
        return held == wanted and self.records.on_disk(COCO_FILE) == record.edited.get(
            COCO_FILE, ""
        )

    def _write_summary(
        self, file: str, write: Callable[[TextIO], None], facts: dict[str, Any]
    ) -> None:
        stand_in = str(PurePosixPath(file).with_stem(f"{PurePosixPath(file).stem}.new"))
        try:
            with self.records.writing(file, facts) as stream:
                write(stream)
        except PermissionError:
            # On Windows, a spreadsheet locks the file that it has open.
            with self.records.writing(stand_in) as stream:
                write(stream)
            raise PgmaError(
                f"{self.records.out / file} is in use, so the new one is {stand_in}: close it, and "
                f"run this again."
            ) from None
        if record := self.records.of_file(stand_in):
            self.records.remove(record, f"{file} is up to date again")
