"""Priors: maps that say where the target is likely to be."""

from pgma.priors.base import Prior
from pgma.priors.box import BoxPrior
from pgma.priors.box_cut import BoxCutPrior
from pgma.priors.common import CommonPrior
from pgma.priors.fine_ridge import FineRidgePrior
from pgma.priors.guided_text import GuidedTextPrior
from pgma.priors.mask import MaskPrior
from pgma.priors.mutual import MutualPrior
from pgma.priors.nearest import NearestPrior
from pgma.priors.prior_mask import PriorMask
from pgma.priors.prototype import PrototypePrior
from pgma.priors.ridge import RidgePrior
from pgma.priors.shape import ShapePrior
from pgma.priors.shared_meaning import SharedMeaningPrior
from pgma.priors.shared_words import SharedWordsPrior
from pgma.priors.shots import ShotsPrior
from pgma.priors.text import SupportTextPrior, TextPrior
from pgma.priors.text_agreement import TextAgreementPrior
from pgma.priors.text_cosine import TextCosinePrior
from pgma.priors.visual import VisualPrior

__all__ = [
    "BoxCutPrior",
    "BoxPrior",
    "CommonPrior",
    "FineRidgePrior",
    "GuidedTextPrior",
    "MaskPrior",
    "MutualPrior",
    "NearestPrior",
    "Prior",
    "PriorMask",
    "PrototypePrior",
    "RidgePrior",
    "ShapePrior",
    "SharedMeaningPrior",
    "SharedWordsPrior",
    "ShotsPrior",
    "SupportTextPrior",
    "TextAgreementPrior",
    "TextCosinePrior",
    "TextPrior",
    "VisualPrior",
]
