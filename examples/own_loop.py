"""Fine-tune in a plain torch loop: python examples/own_loop.py LABELLED_FOLDER [STEPS]"""

import random
import sys

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import tv_tensors
from torchvision.transforms import v2

import pgma

prepare = v2.Compose([v2.ToImage(), v2.Resize((224, 224)), v2.ToDtype(torch.float32, scale=True)])


class Episodes(Dataset):
    def __init__(self, labelled):
        self.classes = [each for each in labelled.by_class.items() if len(each[1]) > 1]

    def __len__(self):
        return len(self.classes)

    def __getitem__(self, index):
        name, samples = self.classes[index]
        (query, target), (example, mask) = (
            prepare(each.picture().image, tv_tensors.Mask(each.mask(name) == 1))
            for each in random.sample(samples, 2)
        )
        return query, example[None], mask[None], name, target


episodes = Episodes(pgma.data.read_labelled(sys.argv[1]))
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50
loader = DataLoader(episodes, 4, sampler=RandomSampler(episodes, True, 4 * steps))
model = pgma.load("fast").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

for step, (query, support, masks, names, target) in enumerate(loader, start=1):
    inputs = [each.to(model.device) for each in (query, support, masks)]
    out = model(*inputs, text=names, task="fss")
    loss = F.binary_cross_entropy_with_logits(out.logits, target.to(out.logits))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")
model.eval().save("mine.safetensors")
