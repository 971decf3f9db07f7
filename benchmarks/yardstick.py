"""The unit of CPU time: one fp32 pass of torchvision's ResNet-50 on a 2 x 3 x 384 x 384 batch."""

import os
import subprocess
import sys

from measuring import seconds

# Page faults would inflate the yardstick by up to half. pgma itself is timed without these.
_STEADY_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "1000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def yardstick() -> float:
    """Its length in seconds, measured in a process of its own."""
    environment = os.environ | _STEADY_MEMORY
    return float(subprocess.check_output([sys.executable, __file__], env=environment))


if __name__ == "__main__":
    import torch
    import torchvision

    net, batch = torchvision.models.resnet50().eval(), torch.randn(2, 3, 384, 384)
    with torch.no_grad():
        print(seconds(lambda: net(batch), 8))
