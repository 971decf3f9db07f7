"""The validation score."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from pgma.engine.report import Outcome, Report


@METRICS.register_module()
class MeanIoU(BaseMetric):
    """`miou`, as `pgma.evaluate` has it, from each episode's `name`, `mask` and `target`."""

    default_prefix = ""

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for each in data_samples:
            self.results.append(Outcome.measure(each["name"], "", (), each["mask"], each["target"]))

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        # mmengine hands named tuples back as plain ones.
        return {"miou": float(Report([Outcome(*each) for each in results], {}, {}).miou)}
