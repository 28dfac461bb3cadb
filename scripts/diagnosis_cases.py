"""Non-finite faults to plant in normscope's own models, one for each phase of a step."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_CONVS = ("backbone/stage2_0/conv", "backbone/stage3_1/conv", "backbone/stage4_0/conv")
# By model: a float input, a loss term, and layers to plant in. VQA takes only integers.
_SITES = {
    "vqa_recurrent": ("", "cross_entropy", ("region_projection", "backbone/stage2/conv")),
    "depth_pose": ("intrinsics", "photometric", ("pose_net/cnv3/conv", *_CONVS)),
    "siamese": ("vector", "l2_norm", ("head/fc0", *_CONVS)),
    "taskonomy_dense": ("map", "masked_l1", ("decoder/deconv3/conv", *_CONVS)),
}
_SETTINGS = {
    "vqa_recurrent": ("hardware.xla=true",),
    "depth_pose": ("collections=none",),
    "siamese": ("hardware=cpu_mirrored",),
}


@dataclass(frozen=True)
class Case:
    model: str
    seed: int
    phase: str
    where: str
    step: int

    @property
    def name(self) -> str:
        return f"{self.phase}-{self.model}-seed{self.seed}"

    @property
    def overrides(self) -> list[str]:
        length = ("trainer.steps=300", "trainer.eval_every=50", "trainer.eval_batches=4")
        return [f"model={self.model}", f"seed={self.seed}", *length, *_SETTINGS.get(self.model, ())]


def all_cases() -> Iterator[Case]:
    """Layers and steps are drawn, so that nobody picks the easy ones."""
    for seed, (model, (key, term, layers)) in enumerate(_SITES.items()):
        random = np.random.default_rng([zlib.crc32(model.encode()), seed])
        places = {
            "input": key,
            "forward": str(random.choice(layers)),
            "loss": f"losses/{term}",
            "backward": str(random.choice(layers)),
            "update": f"{random.choice(layers)}/kernel",
        }
        for phase, where in places.items():
            if where:
                # Neither a logging step nor the one after.
                step = int(25 * random.integers(3) + random.integers(2, 25))
                yield Case(model, seed, phase, where, step)
