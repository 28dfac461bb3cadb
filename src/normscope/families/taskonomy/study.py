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
    source: str
    target: str
    losses: Array  # By test example.
    expert_losses: Array | None  # Of a whole network trained on the target, if there is one.
    metrics: Mapping[str, float]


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


def summary_rows(transfers: Sequence[Transfer]) -> list[Row]:
    """Gain is the win rate against scratch, and quality that against the whole network."""
    rows: list[Row] = [
        ["target", "source", "loss", "metric", "value", "gain", "quality", "affinity"]
    ]
    for target, group in _by_target(transfers).items():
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


def write_study(folder: Path, transfers: Sequence[Transfer]) -> None:
    groups = _by_target(transfers)
    matrix = {target: _affinities(group) for target, group in groups.items()}
    tables: dict[str, list[Row]] = {
        "transfers": summary_rows(transfers),
        "affinity": [["target", *next(iter(matrix.values()))]],
        "win_rates": [["target", "source", *next(iter(groups.values()))]],
    }
    for target, group in groups.items():
        tables["affinity"].append([target, *matrix[target].values()])
        wins = win_rates(np.array([transfer.losses for transfer in group.values()]))
        tables["win_rates"] += [[target, s, *row] for s, row in zip(group, wins, strict=True)]
    for name, rows in tables.items():
        write_text(folder / f"{name}.csv", csv_text(rows))
    with replacing(folder / "affinity.png") as scratch:
        _heat_map(matrix).save(scratch, "PNG")


def _by_target(transfers: Sequence[Transfer]) -> dict[str, dict[str, Transfer]]:
    groups: dict[str, dict[str, Transfer]] = {}
    for transfer in transfers:
        groups.setdefault(transfer.target, {})[transfer.source] = transfer
    return groups


def _affinities(group: Mapping[str, Transfer]) -> dict[str, float]:
    sources = [source for source in group if source != SCRATCH]
    shares = affinities(win_rates(np.array([group[source].losses for source in sources])))
    return dict(zip(sources, shares.tolist(), strict=True))


def _heat_map(matrix: Mapping[str, Mapping[str, float]]) -> Image.Image:
    """A row per target and a column per source."""
    font, sources = ImageFont.load_default(15), list(next(iter(matrix.values())))
    rows: list[Row] = [["target \\ source", *sources]]
    rows += [[target, *shares.values()] for target, shares in matrix.items()]
    width = 2 * _MARGIN + max(int(font.getlength(str(t))) for t in (*rows[0], *matrix))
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
