"""Checking the tensors and text that a model is called with."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pgma.errors import PgmaError

# Resampling overshoots a little. Images that were normalised or are in [0, 255] go far further.
_SLACK = 0.4


@torch.compiler.disable
def check_arguments(
    query: Tensor, support: Tensor | None, masks: Tensor | None, text: Sequence[str] | None
) -> None:
    """Raise an error that says which argument of `Model.forward` is amiss."""
    if not isinstance(query, Tensor) or query.ndim != 4 or query.shape[1] != 3:
        raise PgmaError("The query must be a (B, 3, H, W) tensor: for files, use `model.prompt`.")
    batch = len(query)
    if support is not None and (support.ndim != 5 or support.shape[:3:2] != (batch, 3)):
        raise PgmaError(f"The support is {tuple(support.shape)}: give ({batch}, K, 3, H, W).")
    if masks is not None and support is None:
        raise PgmaError("There are masks but no support: give the images that they belong to.")
    if masks is not None and support is not None:
        wanted = (*support.shape[:2], *support.shape[3:])
        if masks.shape != wanted:
            raise PgmaError(f"The masks are {tuple(masks.shape)}: give {wanted}, as the support.")
    if text is not None and (len(text) != batch or not all(isinstance(x, str) for x in text)):
        raise PgmaError(f"The batch has {batch} queries: give one text, or a list of {batch}.")
    for name, values in {"query": query, "support": support, "masks": masks}.items():
        if values is None or values.is_meta:
            continue
        low, high = (float(each) for each in values.detach().aminmax())
        if not -_SLACK <= low <= high <= 1 + _SLACK:
            raise PgmaError(
                f"The values of the {name} run from {low:g} to {high:g}: give them in [0, 1], "
                f"not normalised, and with no void."
            )
