"""An output folder's targets as its user changes them, and the examples that each one has."""

import threading
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pgma.data.labelled import LabelledSet, as_words
from pgma.data.provenance import check_photo
from pgma.data.results import is_placeholder, record_sample
from pgma.errors import PgmaError
from pgma.labelling.index import IndexedRecords
from pgma.labelling.kept_prompt import OPTIONS, KeptExample, KeptPrompt, KeptTarget
from pgma.limits import MAX_EXAMPLES, MAX_TARGETS
from pgma.models import Model
from pgma.predict import Target, targets_of
from pgma.predict.saving import unpack_targets
from pgma.storage.prompts import read_prompt

LONGEST_NAME = 100


def _by_name(name: str) -> KeptTarget:
    return KeptTarget(None if is_placeholder(name) else as_words(name))


class TargetList:
    """`prompt` is replaced at each change, so any thread may read it."""

    def __init__(self, records: IndexedRecords) -> None:
        self.records, self.prompt = records, KeptPrompt.load(records) or KeptPrompt()
        self._lock = threading.RLock()

    @property
    def names(self) -> list[str]:
        return list(self.prompt.targets)

    def _keep(self, prompt: KeptPrompt) -> None:
        if len(prompt.targets) > MAX_TARGETS:
            raise PgmaError(f"There can be at most {MAX_TARGETS} targets: remove one first.")
        prompt.save(self.records)
        self.prompt = prompt

    def _update(self, targets: Mapping[str, KeptTarget]) -> None:
        self._keep(replace(self.prompt, targets={**self.prompt.targets, **targets}))

    def _get(self, name: str) -> KeptTarget:
        if name not in self.prompt.targets:
            raise PgmaError(f"{name!r} is no longer a target.")
        return self.prompt.targets[name]

    def catch_up(self) -> None:
        """Take in the last run's prompt and the corrections' classes, in the masks' own order."""
        with self._lock:
            entries = list(self.records.entries.copy().values())
            guessed = [name for each in entries if not each.corrected for name in each.names]
            prompt = KeptPrompt.load(self.records) or KeptPrompt(
                {name: _by_name(name) for name in dict.fromkeys(guessed)}, incomplete=bool(guessed)
            )
            marked = {name for each in entries if each.corrected for name in each.found}
            order = [*(name for each in entries for name in each.names), *prompt.targets]
            targets = {
                name: prompt.targets.get(name) or _by_name(name)
                for name in dict.fromkeys(order)
                if name in marked or name in prompt.targets
            }
            self.prompt = replace(prompt, targets=targets)

    def add(self, name: str) -> str:
        """Give back the name as it is kept. A target that is there already stays as it is."""
        name = " ".join(unicodedata.normalize("NFC", name).split())
        odd = any(unicodedata.category(each) in ("Cc", "Cs") for each in name)
        if odd or not 0 < len(name) <= LONGEST_NAME:
            raise PgmaError(f"A target needs a name of 1 to {LONGEST_NAME} characters: type one.")
        if name.strip("_").lower() == "background":
            raise PgmaError("The background is whatever is not marked: choose another name.")
        with self._lock:
            known = next((x for x in self.names if x.casefold() == name.casefold()), None)
            if known is None:
                self._update({name: _by_name(name)})
            return known or name

    def remove(self, name: str) -> None:
        with self._lock:
            if any(name in entry.found for entry in self.records.corrected().values()):
                raise PgmaError(f"{name!r} is marked in examples: remove those first.")
            left = {other: x for other, x in self.prompt.targets.items() if other != name}
            self._keep(replace(self.prompt, targets=left))

    def use_name(self, name: str, used: bool) -> None:
        with self._lock:
            self._update({name: replace(self._get(name), text=as_words(name) if used else None)})

    def forget_outside_examples(self, name: str) -> None:
        with self._lock:
            self._update({name: replace(self._get(name), examples=())})

    def count_objects(self) -> None:
        with self._lock:
            if not (options := self.prompt.options).get("objects"):
                self._keep(replace(self.prompt, options=options | {"objects": True}))

    def do_without_missing_examples(self) -> None:
        with self._lock:
            if self.prompt.incomplete:
                self._keep(replace(self.prompt, incomplete=False))

    def load(self, path: Path, model: Model) -> None:
        """Add a saved prompt's targets. Its examples replace their namesakes' outside ones."""
        saved = read_prompt(path, model, None, "auto")
        loaded = unpack_targets(saved, "An example in the prompt")
        options = {key: saved.header[key] for key in OPTIONS}
        with self._lock:
            targets = {
                target.name or f"target {number}": KeptTarget(
                    target.text,
                    tuple(KeptExample.copy_of(each, self.records) for each in target.examples),
                )
                for number, target in enumerate(loaded, start=1)
            }
            options["objects"] = options["objects"] or self.prompt.options.get("objects", False)
            self._keep(KeptPrompt(self.prompt.targets | targets, options))

    def gather(self, prompt: KeptPrompt, note: Callable[[str], None]) -> list[Target]:
        """The targets with their examples: the corrections, as `--examples` picks them, and then
        the outside ones. `note` is told of what is not used.
        """
        data, corrected = self._corrections(prompt.targets, note)
        shown = targets_of(data) if any(data.by_class.values()) else []
        own = {target.name: list(target.examples) for target in shown}
        targets = []
        for name, kept in prompt.targets.items():
            examples = own.get(name, [])
            outside = [each for each in kept.examples if each.key not in corrected]
            examples += [x.open(self.records) for x in outside[: MAX_EXAMPLES - len(examples)]]
            if any(not each.negative for each in examples):
                targets.append(Target(name, examples, kept.text))
            elif kept.text:
                targets.append(Target(name, (), kept.text))
                if examples or any(sample.negative for sample in data.samples):
                    note(f"No example shows {name!r} yet, so its name decides alone.")
            else:
                note(f"{name!r} is not looked for: mark it in a photo, or use its name.")
        if not targets:
            raise PgmaError("There is nothing to look for: add a target, and mark it in a photo.")
        return targets

    def _corrections(
        self, names: Iterable[str], note: Callable[[str], None]
    ) -> tuple[LabelledSet, set[str]]:
        """The corrected images, and their pictures' keys."""
        samples, keys = [], set()
        for record in filter(None, map(self.records.get, self.records.corrected())):
            if check_photo(record, source := self.records.source(record)) == "same":
                samples.append(record_sample(source, record))
                keys.add(record.photo["key"])
            else:
                note(f"The example {record.name} is not used: {source} has gone or changed.")
        samples.sort(key=lambda sample: (sample.image, sample.page))
        return LabelledSet("The examples", tuple(samples), tuple(names)), keys
