"""PGMA-Net's Table IV: learnable parameters, and multiply-adds for a one-shot episode."""

import torch
from torch.utils.flop_counter import FlopCounterMode

import pgma

print("| Model | Learnable (M) | Multiply-adds (G) |\n|---|---|---|")
for name in ("pgma-rn50", "pgma-rn50-lite"):
    # Random weights run in torch, where the counter sees them.
    backbones = {"visual": {"type": "clip-resnet", "weights": "random"}}
    model = pgma.build(name, "cpu", "fp32", backbones=backbones)
    episode = torch.rand(1, 3, 384, 384), torch.rand(1, 1, 3, 384, 384), torch.ones(1, 1, 384, 384)
    with torch.no_grad():
        model(*episode, text="dog")  # The words are embedded once.
        with FlopCounterMode(display=False) as counter:
            model(*episode, text="dog")
    size = sum(each.numel() for each in model.parameters())
    print(f"| `{name}` | {size / 1e6:.2f} | {counter.get_total_flops() / 2e9:.1f} |")
