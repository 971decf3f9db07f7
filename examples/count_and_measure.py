"""Click one coin, and then count and measure all the coins in the photo. Saves counted.png."""

from skimage import data

import pgma

MILLIMETRES_A_PIXEL = 0.45

photo = data.coins()
coin = pgma.Target("coin", [pgma.Example(photo, points=[(44, 54)])], text=None)
result = pgma.load().prompt(coin, objects=True, assume_present=True)(photo)
result.overlay().save("counted.png")

print(result.counts)
for row in result.table(pixel_size=MILLIMETRES_A_PIXEL):
    print(f"{row['id']:3} {row['diameter']:5.1f} mm across, brightness {row['mean_intensity']:.0f}")
