"""Generalised few-shot: known classes by name, and a new one by example."""

from skimage import data

import pgma

left, right, _ = data.stereo_motorcycle()
known = ["floor", "bench", "shelf"]
new = pgma.Target("item_7", [pgma.Example(left, box=(115, 75, 690, 450))], text=None)

result = pgma.load().prompt(*known, new)(right)
result.overlay().save("generalised.png")
print(result)
