"""Ranked answers to questions about images, and where the model looked."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.data import accounting
from normscope.data.files_as_rows import bad_files
from normscope.data.folders import finder
from normscope.data.pictures import captioned, enlarged, png_bytes
from normscope.data.tables import read_columns, read_table
from normscope.errors import UserError
from normscope.families.columns.cells import Cells
from normscope.families.columns.encoded_rows import encoded_rows
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.vqa.answer_words import AnswerWords
from normscope.families.vqa.datasets.table import OTHER_NAMES, image_named
from normscope.families.vqa.graph_tokenizer import graph_tokenizer
from normscope.families.vqa.visuals import GREY, attention_panels
from normscope.families.vqa.vocabulary import stored_vocabulary
from normscope.interface import Array, Arrays, Tensors
from normscope.serving.inputs import Photo, bad_images, files_in, photos_in
from normscope.serving.ops import image_spec, ranked, resize_like_pillow
from normscope.serving.outputs import ranked_fields
from normscope.serving.predictor import Example, Fields, Files, PredictionRequest, Predictor, Source

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")
_ASKED = ("image", "question")
_ATTENTION = ("attention", "word_attention", "word_attention_on_question")
_SHOWN_ANSWERS, _SHOWN_HEIGHT = 3, 192


class VqaPredictor(Predictor):
    """A run that was trained on precomputed features takes .npy files in place of images."""

    takes = ("questions",)
    first_ranked = 1  # Class 0 is padding.

    def __init__(
        self, data: Mapping[str, Any], stored: Mapping[str, Any], top: int, task: Any = None
    ) -> None:
        super().__init__(data, stored, top, task)
        self.vocabulary = stored_vocabulary(stored["assets"])
        self.key = next(key for key in ("image", "regions", "features") if key in stored["batch"])
        self.shape = tuple(stored["batch"][self.key]["shape"])
        self.length = data.get("max_question_length") or stored["batch"]["question"]["shape"][0]
        self.blank = bool(data.get("blank_images"))
        assets = stored["assets"]
        self.columns = ColumnEncoder.stored(assets, "columns") if "columns" in assets else None
        self._words = AnswerWords(**assets["answer_words"]) if "answer_words" in assets else None

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return "num_answers" in stored["sizes"] and "question" in stored["batch"]

    def examples(self, request: PredictionRequest) -> list[Example]:
        tables = [s for s in request.sources if isinstance(s, Path) and _is_table(s)]
        others = [s for s in request.sources if not _is_table(s)]
        if bool(others) != bool(request.questions) or not all(map(str.strip, request.questions)):
            raise UserError(
                "A VQA run needs images and a --question, or else a table with the columns image "
                "and question."
            )
        if self.columns is not None and others:
            raise UserError(
                "This run also takes further columns, so it needs a table with image, question, "
                f"{', '.join(self.columns.sources())}."
            )
        listed = [row for table in tables for row in _rows_of(table)]
        photos, bad = self._checked(others, [path for path, _ in listed], request)
        asked = [(photo, question) for photo in photos for question in request.questions]
        asked += [
            (Photo(path, path.stem, request.bit_depth), question) for path, question in listed
        ]
        return self._examples_of(asked, bad, self._columns_of(tables))

    def signature(self) -> dict[str, Any]:
        visual = image_spec() if self.key == "image" else tf.TensorSpec([None, *self.shape])
        own = {self.key: visual, "question": tf.TensorSpec([None], tf.string)}
        return own if self.columns is None else own | self.columns.signature()

    def preprocessor(self) -> "_Preprocessor":
        return _Preprocessor(self)

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        if self._words is not None and "words" in outputs:
            values = _written(outputs, self._words)
        else:
            logits = outputs["logits"]
            answers, shares = ranked(logits, self.vocabulary.answers, self.top, self.first_ranked)
            values = {"answers": answers, "probabilities": shares, "logits": logits}
        return values | {
            k: tf.cast(v, tf.float32) for k, v in end_points.items() if k in _ATTENTION
        }

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        unknown = self.vocabulary.unknown_words(str(example.fields["question"]))
        ranking = ranked_fields("answer", values["answers"], values["probabilities"])
        if "agreement" in values:
            ranking["agreement"] = float(values["agreement"])
        return ranking | {"unknown_words": " ".join(unknown)}

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        if self.key != "image" or "attention" not in values:
            return {}
        height, width = example.context.size
        shape = (_SHOWN_HEIGHT, int(np.clip(_SHOWN_HEIGHT * width / height, 96, 768)))
        shown = enlarged(example.context.pixels(shape))
        pairs = list(zip(values["answers"], values["probabilities"], strict=True))
        verdict = ", ".join(f"{answer} ({share:.0%})" for answer, share in pairs[:_SHOWN_ANSWERS])
        question, answer = str(example.fields["question"]), values["answers"][0]
        written = answer.split(self._words.separator) if self._words and answer else []
        panels, lines = attention_panels(
            shown, dict(values), written, self.vocabulary.split(question)
        )
        return {".attention.png": png_bytes(captioned(panels, [*lines, question, verdict]))}

    def _checked(
        self, given: list[Source], listed: list[Path], request: PredictionRequest
    ) -> tuple[list[Photo], set[Path]]:
        """The photos that are `given` one by one, and the bad files that are yet to be left out."""
        if self.key == "image":
            return photos_in(given, request), bad_images(listed, request)
        files = [path for s in given if isinstance(s, Path) for path in files_in(s, [".npy"])]
        photos = [Photo(path, path.stem) for path in files]
        photos += [Photo(s, f"image{i}") for i, s in enumerate(given) if not isinstance(s, Path)]
        skip_bad, option = request.skip_bad_images, "--skip-bad-images"
        bad = bad_files(listed + files, self._features, "files", skip_bad=skip_bad, option=option)
        return photos, set(bad)

    def _examples_of(
        self, asked: list[tuple[Photo, str]], bad: set[Path], columns: Arrays
    ) -> list[Example]:
        examples, lost, cut = [], [], []
        for row, (photo, question) in enumerate(asked):
            name = f"number {row + 1}, {question!r} on {photo.label}"
            if isinstance(photo.source, Path) and photo.source in bad:
                lost.append(name)
                continue
            if len(self.vocabulary.split(question)) > self.length:
                cut.append(name)
            fields: Fields = {"image": photo.label, "question": question}
            load = partial(self._load, photo, question, columns, row)
            examples.append(Example(photo.name, fields, load, photo))
        accounting.use("questions", len(examples))
        accounting.leave_out("questions", "on a missing or damaged image", lost)
        accounting.remark("questions", f"cut to the run's length of {self.length}", cut)
        return examples

    def _columns_of(self, tables: list[Path]) -> Arrays:
        """The rows of all, one after the other."""
        if self.columns is None or not tables:
            return {}
        cells = (Cells.of_table(t, read_columns(t, _ASKED, OTHER_NAMES)) for t in tables)
        parts = [encoded_rows(self.columns, own) for own in cells]
        return {key: _stacked([part[key][:] for part in parts]) for key in parts[0]}

    def _load(self, photo: Photo, question: str, columns: Arrays, row: int) -> Arrays:
        ids = self.vocabulary.word_ids(question, self.length)
        is_image = self.key == "image"
        visual = photo.pixels(self.shape[:2]) if is_image else self._features(photo.source)
        if self.blank:
            visual = np.full_like(visual, GREY if is_image else 1)
        padded = np.pad(np.array(ids, np.int32), (0, self.length - len(ids)))
        return {self.key: visual, "question": padded} | {k: v[row] for k, v in columns.items()}

    def _features(self, source: Source) -> Array:
        """Fewer regions than in training are padded."""
        array = np.load(source, allow_pickle=False) if isinstance(source, Path) else source
        found = getattr(array, "shape", ())
        is_short = self.key == "regions" and found[1:] == self.shape[1:] and found < self.shape
        if found != self.shape and not is_short:
            raise UserError(f"The run takes {list(self.shape)} {self.key}, not {list(found)}.")
        padded = np.zeros(self.shape, np.float32)
        padded[: len(array)] = array
        return padded


class _Preprocessor(tf.Module):
    def __init__(self, predictor: VqaPredictor) -> None:
        super().__init__()
        self._predictor = predictor
        self.tokenizer = graph_tokenizer(predictor.vocabulary, predictor.length)
        self.columns = predictor.columns

    def __call__(self, raw: Tensors) -> Tensors:
        key = self._predictor.key
        visual = raw[key]
        if key == "image":
            visual = resize_like_pillow(visual, self._predictor.shape[:2])
        if self._predictor.blank:
            visual = tf.ones_like(visual) * (GREY if key == "image" else 1)
        batch = {key: visual, "question": self.tokenizer(raw["question"])}
        return batch if self.columns is None else batch | self.columns(raw)


def _written(outputs: Tensors, words: AnswerWords) -> Tensors:
    """A ranking of one."""
    ids = tf.ragged.boolean_mask(outputs["words"], outputs["words"] != 0)
    texts = tf.strings.reduce_join(tf.gather(words.words, ids), axis=1, separator=words.separator)
    values = {"answers": texts[:, None], "probabilities": outputs["probability"][:, None]}
    return values | ({"agreement": outputs["agreement"]} if "agreement" in outputs else {})


def _stacked(parts: list[Array]) -> Array:
    """One table may have more ids in a cell than another."""
    width = max(part.shape[1] for part in parts)
    padded = (np.pad(p, [(0, 0), (0, width - p.shape[1])], constant_values=-1) for p in parts)
    return np.concatenate(list(padded))


def _is_table(source: Source) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in _TABLE_SUFFIXES


def _rows_of(table: Path) -> list[tuple[Path, str]]:
    find, rows = finder(table.parent), read_table(table, _ASKED, (), OTHER_NAMES)
    return [(image_named(row.cells["image"], find), row.cells["question"]) for row in rows]
