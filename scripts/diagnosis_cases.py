"""The runs of the diagnosis study: healthy ones, and ones with a planted fault.

Thresholds are set on the `tuning` cases alone: seed 0 of the VQA and depth models and of siamese
pairs. The `scoring` cases have other seeds, and the Taskonomy family and siamese poses besides.
"""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

OMNIGLOT = f"{os.environ.get('NORMSCOPE_TEST_DATA', 'data')}/omniglot"
PAIRS = ("model=siamese", "experiment=omniglot", f"data.root={OMNIGLOT}")
MODELS = {
    "vqa_recurrent": (),
    "vqa_attention": (),
    "vqa_self_attention": (),
    "vqa_combined": (),
    "vqa_iterative": (),
    "depth_pose": (),
    "layered_scene": ("trainer.steps=300", "trainer.eval_every=50"),
    "siamese_pairs": PAIRS,
    "siamese": (),
    "taskonomy_feedforward": (),
    "taskonomy_dense": (),
    "constant": (),
}
_UNSEEN = ("siamese", "taskonomy_feedforward", "taskonomy_dense", "constant")
_HEALTHY = ("trainer.steps=600", "trainer.eval_every=100")
_FAULTY = ("trainer.steps=300", "trainer.eval_every=50", "trainer.eval_batches=4")
# Its depth is flat for the first few hundred steps, so a short run could show no collapse.
_LONGER = {("healthy", "depth_pose"): 1500, ("depth_collapse", "depth_pose"): 1100}

_CONVS = ("backbone/stage2_0/conv", "backbone/stage3_1/conv", "backbone/stage4_0/conv")
# By model: layers to plant in, and one that feeds a ReLU.
_SITES = {
    "vqa_recurrent": (("region_projection", "backbone/stage2/conv"), "encoder/block/ffn/inner"),
    "vqa_attention": (("backbone/stage3/conv", "lstm/gates", "mlp_0"), "mlp_0"),
    "depth_pose": (("pose_net/cnv3/conv", *_CONVS), "pose_net/cnv3/conv"),
    "siamese": (("head/fc0", *_CONVS), "head/norm1"),
    "taskonomy_dense": (("decoder/deconv3/conv", *_CONVS), "backbone/stage3_0/norm"),
}
_INPUTS_AND_TERMS = {
    "vqa_recurrent": ("", "cross_entropy"),
    "depth_pose": ("intrinsics", "photometric"),
    "siamese": ("vector", "l2_norm"),
    "taskonomy_dense": ("map", "masked_l1"),
}


@dataclass(frozen=True)
class Case:
    part: str  # tuning, scoring or non_finite.
    model: str
    seed: int
    kind: str = "healthy"
    where: str = ""
    step: int = 1
    strength: float = 0.0  # 0 leaves the job alone: the settings are the fault.
    settings: tuple[str, ...] = ()
    variant: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.kind, self.model, self.variant, f"seed{self.seed}"]))

    @property
    def overrides(self) -> list[str]:
        length = _HEALTHY if self.kind == "healthy" else _FAULTY
        chosen = (f"model={self.model}", f"seed={self.seed}", *length, *MODELS[self.model])
        if (self.kind, self.model) in _LONGER:
            chosen += (f"trainer.steps={_LONGER[self.kind, self.model]}",)
        return list({o.partition("=")[0]: o for o in (*chosen, *self.settings)}.values())


def all_cases() -> Iterator[Case]:
    for part, seed in (("tuning", 0), ("scoring", 0), ("scoring", 1), ("scoring", 2)):
        for model in MODELS:
            if seed or (model in _UNSEEN) == (part == "scoring"):
                yield Case(part, model, seed)
    for model in ("vqa_recurrent", "depth_pose"):
        yield from _general_faults("tuning", model, 0)
    yield from _family_faults("tuning", 0)
    for model, seed in (("taskonomy_dense", 1), ("siamese", 2), ("vqa_attention", 1)):
        yield from _general_faults("scoring", model, seed)
    for seed in (1, 2):
        yield from _family_faults("scoring", seed)
    for seed, model in enumerate(_INPUTS_AND_TERMS):
        yield from _non_finite_faults(model, seed)


class _Dice:
    """Draws a case's layer, step and strength, so that nobody picks the easy ones."""

    def __init__(self, model: str, seed: int) -> None:
        self._random = np.random.default_rng([zlib.crc32(model.encode()), seed])
        self._model = model

    def layer(self) -> str:
        return str(self._random.choice(_SITES[self._model][0]))

    def step(self) -> int:
        """Neither a logging step nor the one after."""
        return int(25 * self._random.integers(4, 7) + self._random.integers(2, 25))

    def between(self, low: float, high: float) -> float:
        return float(np.exp(self._random.uniform(np.log(low), np.log(high))))


def _general_faults(part: str, model: str, seed: int) -> Iterator[Case]:
    dice, case = _Dice(model, seed), (part, model, seed)
    start = 1 if model in ("depth_pose", "siamese") else dice.step()
    yield Case(*case, "exploding_gradients", dice.layer(), dice.step(), dice.between(3e2, 1e4))
    yield Case(*case, "vanishing_gradients", dice.layer(), start, dice.between(1e-8, 1e-5))
    yield Case(*case, "no_gradient", dice.layer(), start, 1.0)
    yield Case(*case, "dead_units", _SITES[model][1], dice.step(), dice.between(0.85, 0.97))
    yield Case(*case, "loss_spike", "losses/total", dice.step(), dice.between(8, 30))
    yield Case(*case, "overfitting", "eval/losses/total", 1, 3.0)
    for kind, low, high in (("stuck", 1e-9, 1e-8), ("large_updates", 0.3, 3.0)):
        rate = f"optimizer.learning_rate={dice.between(low, high):.1e}"
        yield Case(*case, kind, settings=(rate,))


def _family_faults(part: str, seed: int) -> Iterator[Case]:
    dice = _Dice("", seed)
    block = ("encoder/block", "decoder/block")[seed % 2]
    growth = ("recurrent_growth", block, dice.step(), dice.between(2.5, 4))
    yield Case(part, "vqa_recurrent", seed, *growth, ("model.num_steps=4",))
    model, head = ("layered_scene", "pred_0") if seed == 2 else ("depth_pose", "depth_net/disp0")
    step = dice.step() + 750 * (model == "depth_pose")
    yield Case(part, model, seed, "depth_collapse", head, step, dice.between(1e3, 1e4))
    offset = ("embedding_collapse", "head/output", dice.step(), dice.between(100, 1000))
    yield Case(part, "siamese_pairs", seed, *offset)


def _non_finite_faults(model: str, seed: int) -> Iterator[Case]:
    dice, (key, term) = _Dice(model, seed), _INPUTS_AND_TERMS[model]
    hardware = {
        "vqa_recurrent": "hardware.xla=true",
        "depth_pose": "collections=none",
        "siamese": "hardware=cpu_mirrored",
    }.get(model)
    places = {
        "input": key,
        "forward": dice.layer(),
        "loss": f"losses/{term}",
        "backward": dice.layer(),
        "update": f"{dice.layer()}/kernel",
    }
    for phase, where in (place for place in places.items() if place[1]):  # VQA takes integers.
        settings = (hardware,) if hardware else ()
        yield Case("non_finite", model, seed, phase, where, dice.step() - 100, 1.0, settings)
