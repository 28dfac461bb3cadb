"""The results of a transfer study: win rates, affinities, their tables and their heat map."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from normscope.data.csv_output import csv_text
from normscope.data.pictures import coloured
from normscope.files import replacing, write_text
from normscope.interface import Array

SCRATCH = "pixels"
_HEADLINES = ("abs_rel", "angle_degrees", "rotation_degrees", "miou", "accuracy")
_CELL_HEIGHT, _MARGIN = 44, 10

Row = list[str | float]


class Transfer(NamedTuple):
    losses: Array  # By test example.
    expert_losses: Array | None  # Of a whole network trained on the target, if there is one.
    metrics: Mapping[str, float]


Study = dict[str, dict[str, Transfer]]  # By target, then by source.


def win_rate(losses: Array, other: Array) -> float:
    """The share of examples with the lower loss. A tie counts half, so a pair's rates sum to 1."""
    return float(np.mean((losses < other) + 0.5 * (losses == other)))


def win_rates(losses: Array) -> Array:
    """For `losses` [transfers, examples], how often the row's transfer beats the column's."""
    return np.array([[win_rate(row, column) for column in losses] for row in losses])


def affinities(wins: Array) -> Array:
    """The principal eigenvector of the odds of winning, scaled to sum to 1."""
    clipped = wins.clip(0.001, 0.999)
    values, vectors = np.linalg.eig(clipped / clipped.T)
    principal = vectors[:, values.real.argmax()].real
    return principal / principal.sum()


def summary_rows(study: Study) -> list[Row]:
    """Gain is the win rate against scratch, and quality that against the whole network."""
    rows: list[Row] = [
        ["target", "source", "loss", "metric", "value", "gain", "quality", "affinity"]
    ]
    for target, group in study.items():
        scratch, affinity = group[SCRATCH], _affinities(group)
        tags = [
            tag[5:] for tag in scratch.metrics if tag.startswith("test/") and tag.count("/") == 1
        ]
        metric = next((name for name in _HEADLINES if name in tags), tags[0])
        for source, transfer in group.items():
            losses, expert = transfer.losses, scratch.expert_losses
            rows.append(
                [
                    *(target, source, float(losses.mean())),
                    *(metric, float(transfer.metrics[f"test/{metric}"])),
                    "" if source == SCRATCH else win_rate(losses, scratch.losses),
                    "" if expert is None else win_rate(losses, expert),
                    affinity.get(source, ""),
                ]
            )
    return rows


def write_study(folder: Path, study: Study) -> None:
    first = next(iter(study.values()))
    sources = [source for source in first if source != SCRATCH]
    shares: list[Row] = [[target, *_affinities(group).values()] for target, group in study.items()]
    rates: list[Row] = [["target", "source", *first]]
    for target, group in study.items():
        wins = win_rates(np.array([transfer.losses for transfer in group.values()]))
        rates += [[target, source, *row] for source, row in zip(group, wins, strict=True)]
    write_text(folder / "transfers.csv", csv_text(summary_rows(study)))
    write_text(folder / "affinity.csv", csv_text([["target", *sources], *shares]))
    write_text(folder / "win_rates.csv", csv_text(rates))
    with replacing(folder / "affinity.png") as scratch:
        _heat_map([["target \\ source", *sources], *shares]).save(scratch, "PNG")


def _affinities(group: Mapping[str, Transfer]) -> dict[str, float]:
    sources = [source for source in group if source != SCRATCH]
    shares = affinities(win_rates(np.array([group[source].losses for source in sources])))
    return dict(zip(sources, shares.tolist(), strict=True))


def _heat_map(rows: Sequence[Row]) -> Image.Image:
    """Of a table with names in its first row and column, and shares elsewhere."""
    font, names = ImageFont.load_default(15), [*rows[0], *(row[0] for row in rows)]
    width = 2 * _MARGIN + max(int(font.getlength(str(name))) for name in names)
    image = Image.new("RGB", (width * len(rows[0]), _CELL_HEIGHT * len(rows)), "white")
    draw = ImageDraw.Draw(image)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            left, top, ink = column * width, row * _CELL_HEIGHT, "black"
            if isinstance(cell, float):
                fill = tuple(coloured(np.array(cell), 0, 1).tolist())
                draw.rectangle((left, top, left + width - 2, top + _CELL_HEIGHT - 2), fill)
                ink, cell = "black" if cell > 0.6 else "white", f"{cell:.2f}"
            draw.text((left + width / 2, top + _CELL_HEIGHT / 2), cell, ink, font, anchor="mm")
    return image
