"""A stand-in for SAM that outlines regions of one colour, so that clicks need no weights."""

from collections import OrderedDict

import numpy as np
import torch
from skimage.measure import label

from pgma.models.sam import Outlines
from pgma.predict import clicks


class FakeSam:
    """Its readings are the colour at the first point, and the whole object that has that colour."""

    def __init__(self, monkeypatch):
        self.encoded = self.decoded = 0
        monkeypatch.setattr(clicks, "load_sam", lambda side: self)
        monkeypatch.setattr(clicks, "SIDE", 360)
        monkeypatch.setattr(clicks, "_recent", OrderedDict())

    def encode(self, pixels):
        self.encoded += 1
        return pixels.numpy().astype(int)

    def decode(self, pixels, points, labels):
        self.decoded += 1
        x, y = (points[0, 0] * len(pixels)).int().tolist()
        part = label(np.abs(pixels - pixels[y, x]).max(axis=2) < 60)
        whole = label(np.ptp(pixels, axis=2) > 80)
        masks = np.array([each == each[y, x] for each in (part, part, whole)])
        return Outlines(torch.tensor(masks)[None] * 2.0 - 1, torch.tensor([[0.9, 0.9, 0.88]]))
