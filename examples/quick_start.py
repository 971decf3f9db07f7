"""Show two marked coins, and find all the coins in the rest of the photo. Saves found.png."""

import numpy as np
from skimage import data, draw

import pgma

coins = data.coins()
example, photo = coins[:96, :128], coins[96:]

mask = np.zeros(example.shape, bool)
for centre, radius in [((54, 44), 22), ((56, 100), 19)]:
    mask[draw.disk(centre, radius)] = True

model = pgma.load()
segmenter = model.prompt(pgma.Target("coin", examples=[pgma.Example(example, mask=mask)]))
result = segmenter(photo)
result.overlay().save("found.png")
print(result, "saved as found.png")
