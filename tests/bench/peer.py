"""Times a YOLOv5 checkout, which must be the working folder, and prints images per second.

    peer.py step MODEL STEPS
    peer.py loader IMAGE_FOLDER files|cache
"""

import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SIDE = 640
STEP_BATCH = 8
LOADER_BATCH = 16
LABELS_PER_IMAGE = 14


def load(module: str) -> Any:
    """Imports late, since only the checkout's own Python has these."""
    return importlib.import_module(module)


def default_hyp() -> Any:
    return load("yaml").safe_load(Path("data/hyps/hyp.scratch-low.yaml").read_text())


def rate(work: Callable[[], int], warm_ups: int, repeats: int) -> float:
    for _ in range(warm_ups):
        work()
    started = time.perf_counter()
    images = sum(work() for _ in range(repeats))
    return images / (time.perf_counter() - started)


def time_steps(name: str, steps: int) -> float:
    torch, helpers = load("torch"), load("utils.torch_utils")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = load("models.yolo").Model(f"models/{name}.yaml")
    model = model.to(memory_format=torch.channels_last).train()
    model.hyp = default_hyp()
    loss_of = load("utils.loss").ComputeLoss(model)
    optimizer = helpers.smart_optimizer(model, "SGD", 0.01, 0.937, 5e-4)
    ema = helpers.ModelEMA(model)

    pixels = torch.rand(STEP_BATCH, 3, SIDE, SIDE).contiguous(memory_format=torch.channels_last)
    labels = torch.rand(STEP_BATCH * LABELS_PER_IMAGE, 6)
    labels[:, 0] = torch.arange(STEP_BATCH).repeat_interleave(LABELS_PER_IMAGE)
    labels[:, 1] = (labels[:, 1] * 80).floor()
    labels[:, 2:4] = 0.2 + 0.6 * labels[:, 2:4]
    labels[:, 4:6] = 0.02 + 0.38 * labels[:, 4:6]

    def step() -> int:
        loss_of(model(pixels), labels)[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
        optimizer.step()
        optimizer.zero_grad()
        ema.update(model)
        return STEP_BATCH

    return rate(step, 2, steps)


def time_loader(folder: str, cached: bool) -> float:
    """Ends at batches of bytes: YOLOv5 turns them into floats on the device."""
    loaders = load("utils.dataloaders")
    load("torch").set_num_threads(1)
    samples = loaders.LoadImagesAndLabels(
        folder, SIDE, LOADER_BATCH, augment=True, hyp=default_hyp(), cache_images=cached and "ram"
    )

    def epoch() -> int:
        for first in range(0, len(samples), LOADER_BATCH):
            end = min(first + LOADER_BATCH, len(samples))
            samples.collate_fn([samples[i] for i in range(first, end)])
        return len(samples)

    return rate(epoch, 1, 2)


def main(job: str, subject: str, setting: str) -> None:
    sys.path.insert(0, ".")
    if job == "step":
        print(f"{time_steps(subject, int(setting)):.2f}")
    else:
        print(f"{time_loader(subject, setting == 'cache'):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
