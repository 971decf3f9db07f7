train: images
val: images
names:
  0: red
  1: blue
