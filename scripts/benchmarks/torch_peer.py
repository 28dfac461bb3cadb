"""Both architectures in PyTorch, from its stock layers, with fused Adam."""

import sys
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks import shapes as s
from benchmarks.worker import serve_steps


class Vqa(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = (s.WIDTH, s.HEADS, s.FILTER, s.DROPOUT)
        self.encoder = nn.TransformerEncoderLayer(*sizes, batch_first=True, norm_first=True)
        self.decoder = nn.TransformerDecoderLayer(*sizes, batch_first=True, norm_first=True)
        self.project, self.embed = nn.Linear(s.FEATURES, s.WIDTH), nn.Embedding(s.WORDS, s.WIDTH)
        self.query = nn.Parameter(torch.randn(1, 1, s.WIDTH))
        self.step_signals = nn.Parameter(torch.randn(2, s.STEPS, s.WIDTH))
        self.norms = nn.ModuleList([nn.LayerNorm(s.WIDTH) for _ in range(2)])
        self.dropout, self.head = nn.Dropout(s.DROPOUT), nn.Linear(s.WIDTH, s.ANSWERS)
        self.signal = nn.Buffer(torch.from_numpy(s.timing_signal(s.REGIONS + s.TOKENS)))

    def forward(self, regions: Any, question: Any, answers: Any) -> Any:
        padding = torch.cat([~(regions != 0).any(-1), question == 0], 1)
        x = self.dropout(torch.cat([self.project(regions), self.embed(question)], 1))
        for signal in self.step_signals[0]:
            x = self.encoder(x + (self.signal + signal), src_key_padding_mask=padding)
        memory, y = self.norms[0](x), self.dropout(self.query.expand(s.VQA_BATCH, 1, -1))
        for signal in self.step_signals[1]:
            y = self.decoder(y + self.signal[:1] + signal, memory, memory_key_padding_mask=padding)
        scores = self.head(self.norms[1](y)[:, 0]).log_softmax(-1)
        return -scores.gather(1, answers.long()).mean()


def _conv(inputs: int, width: int, kernel: int, stride: int = 1) -> Any:
    return nn.Conv2d(inputs, width, kernel, stride, kernel // 2)


def _relu_conv(*sizes: int) -> Any:
    return nn.Sequential(_conv(*sizes), nn.ReLU(inplace=True))


def _up(inputs: int, width: int, kernel: int) -> Any:
    up = nn.ConvTranspose2d(inputs, width, kernel, 2, kernel // 2, 1)
    return nn.Sequential(up, nn.ReLU(inplace=True))


class Depth(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        down, up, pose = (3, *s.DEPTH_WIDTHS), (16, *s.DEPTH_WIDTHS), (9, *s.POSE_WIDTHS)
        kernels = list(enumerate(s.KERNELS))
        self.encoder = nn.ModuleList(
            nn.Sequential(_relu_conv(*down[i : i + 2], k, 2), _relu_conv(*[down[i + 1]] * 2, k))
            for i, k in kernels
        )
        self.ups = nn.ModuleList(_up(up[i + 1], up[i], 3) for i in range(7))
        self.joins = nn.ModuleList(
            _relu_conv(up[i] * (1 + (i > 0)) + (i < 3), up[i], 3) for i in range(7)
        )
        self.heads = nn.ModuleList(_conv(up[i], 1, 3) for i in range(4))
        self.pose = nn.ModuleList(_relu_conv(*pose[i : i + 2], k, 2) for i, k in kernels)
        self.motion = _conv(pose[-1], 12, 1)
        self.mask_ups = nn.ModuleList(
            _up(pose[min(i + 2, 5)], pose[i + 1], k) for i, k in kernels[:5]
        )
        self.masks = nn.ModuleList(_conv(pose[i + 1], 4, k) for i, k in kernels[:4])

    def forward(self, frames: Any, intrinsics: Any) -> Any:
        first, target, last = (x.permute(0, 3, 1, 2) for x in (frames / 127.5 - 1).unbind(1))
        pose, masks = self._pose_and_masks(torch.cat([target, first, last], 1))
        disparities = self._disparities(target)
        with torch.autocast("cpu", enabled=False):  # Pixel places need float32.
            wide = [[x.float() for x in part] for part in (disparities, masks)]
            return self._loss((target, first, last), intrinsics, pose.float(), *wide)

    def _loss(self, frames: Any, intrinsics: Any, pose: Any, disparities: Any, masks: Any) -> Any:
        loss = 0.0
        for scale, disparity in enumerate(disparities):
            images = [functional.avg_pool2d(x, 2**scale) for x in frames]
            camera = torch.cat([intrinsics[:, :2] / 2**scale, intrinsics[:, 2:]], 1)
            for slope in (disparity.diff(dim=2), disparity.diff(dim=3)):
                for bend in (slope.diff(dim=2), slope.diff(dim=3)):
                    loss += s.SMOOTHNESS / 2**scale * bend.abs().mean()
            for source in range(2):
                warped = _warp(images[1 + source], 1 / disparity, pose[:, source], camera)
                against, towards = masks[scale][:, 2 * source : 2 * source + 2].split(1, 1)
                trust = functional.logsigmoid(towards - against)
                loss += ((warped - images[0]).abs() * trust.exp()).mean()
                loss -= s.EXPLAINABILITY * trust.mean()
        return loss

    def _disparities(self, x: Any) -> list[Any]:
        skips, disparities = [x], list[Any]()
        for stage in self.encoder:
            x = stage(x)
            skips.append(x)
        for level in reversed(range(7)):
            rows, columns = skips[level].shape[2:]
            parts = [self.ups[level](x)[..., :rows, :columns]]
            if level > 0:
                parts.append(skips[level])
            for coarser in disparities[:1]:
                parts.append(functional.interpolate(coarser, (rows, columns), mode="bilinear"))
            x = self.joins[level](torch.cat(parts, 1))
            if level < 4:
                disparities.insert(0, 10 * self.heads[level](x).sigmoid() + 0.01)
        return disparities

    def _pose_and_masks(self, x: Any) -> tuple[Any, list[Any]]:
        stages = []
        for stage in self.pose:
            x = stage(x)
            stages.append(x)
        pose, x, masks = 0.01 * self.motion(x).mean((2, 3)).view(-1, 2, 6), stages[4], list[Any]()
        for level in reversed(range(5)):
            x = self.mask_ups[level](x)
            masks[:0] = [self.masks[level](x)] if level < 4 else []
        return pose, masks


def _rotation(angles: Any) -> Any:
    turn = eye = torch.eye(3, device=angles.device)
    for axis in range(3):
        cross, along = torch.linalg.cross(eye, eye[axis].expand(3, 3)), eye[axis].diag()
        angle = angles[:, axis, None, None]
        turn = turn @ (along + angle.cos() * (eye - along) + angle.sin() * cross)
    return turn


def _warp(image: Any, depth: Any, motion: Any, camera: Any) -> Any:
    count, _, rows, columns = image.shape
    along = [torch.arange(float(size), device=image.device) for size in (rows, columns)]
    y, x = torch.meshgrid(*along, indexing="ij")
    grid = torch.stack([x, y, torch.ones_like(x)]).view(1, 3, -1)
    inverse = torch.linalg.inv_ex(camera).inverse  # `inv` would make the host wait for a GPU.
    points = inverse @ grid * depth.reshape(count, 1, -1)
    u, v, w = (camera @ (_rotation(motion[:, 3:]) @ points + motion[:, :3, None])).unbind(1)
    places = torch.stack([u / (columns - 1), v / (rows - 1)], -1) / (w[..., None] + 1e-10)
    return functional.grid_sample(
        image, 2 * places.view(count, rows, columns, 2) - 1, align_corners=True
    )


def model_and_batch(shape: str, device: str) -> tuple[Any, dict[str, Any]]:
    torch.set_flush_denormal(True)  # As TensorFlow does.
    model = Vqa() if shape == "vqa" else Depth().to(memory_format=torch.channels_last)
    batch = {key: torch.from_numpy(value).to(device) for key, value in s.batch_of(shape).items()}
    return model.to(device), batch


def main(shape: str, threads: str, precision: str, variant: str = "") -> None:
    torch.set_num_threads(int(threads))
    model, batch = model_and_batch(shape, "cpu")
    optimizer = torch.optim.Adam(model.parameters(), s.LEARNING_RATE, fused=True)
    forward = torch.compile(model) if variant else model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = forward(**batch)
        loss.backward()
        optimizer.step()

    serve_steps(step, parameters=sum(parameter.numel() for parameter in model.parameters()))


if __name__ == "__main__":
    main(*sys.argv[1:])
