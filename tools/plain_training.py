"""The baseline that the trainer is measured against: the first paper's recipe in a usual torch loop."""

import math
import time

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2


class Augmented(Dataset):
    def __init__(self, rows, indices):
        self.rows, self.indices = rows, indices
        self.change = v2.Compose(
            [v2.RandomCrop(rows.inputs.shape[1:3], padding=4), v2.RandomHorizontalFlip()]
        )

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        row = self.indices[index]
        image = torch.tensor(self.rows.inputs[row]).permute(2, 0, 1)
        return self.change(image).permute(1, 2, 0), self.rows.targets[row]


def train_plainly(net, dataset, seconds=math.inf, samples=math.inf, batch=512, device="cpu"):
    """Adam at 1e-3, annealed by a cosine over the seconds or the samples. Returns the samples seen."""
    loader = DataLoader(Augmented(dataset.rows, dataset.folds[0].train), batch, shuffle=True, drop_last=True)
    optimizer = torch.optim.Adam(net.to(device).train().parameters(), 1e-3)
    started, seen = time.monotonic(), 0
    while True:
        for inputs, targets in loader:
            if (done := max((time.monotonic() - started) / seconds, seen / samples)) >= 1:
                return seen
            optimizer.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * done)) / 2
            optimizer.zero_grad()
            F.cross_entropy(net.body(net.frontend(inputs.to(device))), targets.to(device)).backward()
            optimizer.step()
            seen += batch
