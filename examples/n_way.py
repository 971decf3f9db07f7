"""Several targets at once. They compete for pixels, and one that is absent gets none."""

from skimage import data

import pgma

result = pgma.load().prompt("cup", "spoon", "table", "giraffe")(data.coffee())
for name, score in zip(result.names, result.scores, strict=True):
    print(f"{name:8} score {score:.2f}, {result.mask(name).mean():.0%} of the image")
result.overlay().save("n_way.png")
