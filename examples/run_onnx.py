"""Run an export without torch: python run_onnx.py MODEL.onnx PHOTO MASK.png [PROMPT.npz]"""

import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

model, photo_path, mask_path, *prompt = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")

inputs = dict(np.load(prompt[0])) if prompt else {}
for each in session.get_inputs():
    if each.name.startswith("image_"):
        square = photo.resize(each.shape[1:3], Image.Resampling.BICUBIC, reducing_gap=3.0)
        inputs[each.name] = np.asarray(square)[None]
logits, score = session.run(None, inputs)

restored = Image.fromarray(logits[0]).resize(photo.size, Image.Resampling.BILINEAR)
Image.fromarray((np.asarray(restored) > 0) & (score[0] > 0.5)).save(mask_path)
print(f"score {score[0]:.2f}")
