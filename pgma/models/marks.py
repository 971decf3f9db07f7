"""What a model reads from its examples' masks."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.data.regions import MARKS_SIDE, boxes_around, fill_boxes
from pgma.maps import widen
from pgma.tasks import Kind


@torch.compiler.disable
def marks_of(masks: Tensor, kind: Kind) -> Tensor:
    """(B, K, H, W) masks as `needs.Marks` has them: their coverage, filled boxes, or ones."""
    marks = F.interpolate(widen(masks), (MARKS_SIDE, MARKS_SIDE), mode="area")
    if kind is Kind.BOX:
        shown = (marks > 0).flatten(0, 1).cpu().numpy()
        filled = np.stack([fill_boxes(boxes_around(each), each.shape) for each in shown])
        return torch.from_numpy(filled).to(marks).view_as(marks)
    return marks if kind is Kind.MASK else torch.ones_like(marks)
