"""Any-shot segmentation: show one labelled example, a box or a name, and find that thing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgma import data, needs, registry, storage, tasks  # noqa: F401
    from pgma.engine.evaluation import evaluate
    from pgma.engine.object_evaluation import evaluate_objects
    from pgma.engine.training import train
    from pgma.errors import PgmaError
    from pgma.labelling import label_folder
    from pgma.models import Model, build, compose
    from pgma.predict import Example, FeatureCache, Result, Segmenter, Target, targets_of
    from pgma.storage import load
    from pgma.workbench.ablation import ablate
    from pgma.workbench.explain import explain

__version__ = "0.2.0"
__all__ = [
    "Example",
    "FeatureCache",
    "Model",
    "PgmaError",
    "Result",
    "Segmenter",
    "Target",
    "ablate",
    "build",
    "compose",
    "data",
    "evaluate",
    "evaluate_objects",
    "explain",
    "label_folder",
    "load",
    "needs",
    "registry",
    "targets_of",
    "tasks",
    "train",
]

# Names load on first use, so that `import pgma` and `pgma --help` do not wait for torch.
_HOMES = {
    "errors": ["PgmaError"],
    "models": ["Model", "build", "compose"],
    "storage": ["load"],
    "predict": ["Example", "FeatureCache", "Result", "Segmenter", "Target", "targets_of"],
    "labelling": ["label_folder"],
    "workbench.ablation": ["ablate"],
    "workbench.explain": ["explain"],
    "engine.evaluation": ["evaluate"],
    "engine.object_evaluation": ["evaluate_objects"],
    "engine.training": ["train"],
}
_PACKAGES = ["affinities", "assemble", "backbones", "data", "decoders", "needs", "priors"]
_PACKAGES += ["models", "objects", "registry", "storage", "tasks", "testing"]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"pgma.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"pgma.{home}"), name)
    raise AttributeError(f"module 'pgma' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_PACKAGES})
