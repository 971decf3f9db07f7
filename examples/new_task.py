"""A new preset: examples alone, with the mask carried across and then spread within the query."""

from skimage import data

import pgma
from pgma.tasks import Pair, Task

carried = Pair("mask", "cross")
VISUAL = Task("visual_only", [carried, Pair(carried, "self"), "ridge"]).register()

if __name__ == "__main__":
    print(VISUAL)
    left, right, _ = data.stereo_motorcycle()
    target = pgma.Target(examples=[pgma.Example(left, box=(115, 75, 690, 450))])
    print(pgma.load("free").prompt(target, task="visual_only")(right))
