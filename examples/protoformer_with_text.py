"""Give ProtoFormer the CLIP text prior as one more channel. Train the result with `pgma.train`."""

import pgma
from pgma.models import RECIPES

recipe = RECIPES["protoformer-rn50"]
model = pgma.build(
    "protoformer-rn50",
    backbones={**recipe.backbones, "text": "clip-vit"},
    pairs=[*recipe.pairs, {"type": "text", "features": "text.attended"}],
)
print(model.task)
