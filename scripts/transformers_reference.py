"""Writes what the `transformers` library computes to a folder, for the tests to compare with.

Run it in an environment with torch and transformers: python transformers_reference.py FOLDER
It saves three tiny models with generated weights, and their and the published models' outputs.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

PUBLISHED = {
    "dinov2_small": "facebook/dinov2-small",
    "vit_base": "google/vit-base-patch16-224",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert_base": "google-bert/bert-base-uncased",
}
QUESTIONS = [
    "What is on the left of the caf\u00e9's white-ish table?",
    "Is it \u732b or pneumothorax \U0001f9a9",
    "",
]
# Height and width in patches. The published sizes are squares, so these are interpolated.
GRID = (3, 5)
TINY = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] what is the color of shape ? a red circle there ##s t ##a"


def image_outputs(model: Any, mean: Any, std: Any) -> dict[str, Any]:
    size = [side * model.config.patch_size for side in GRID]
    pixels = np.random.default_rng(0).integers(256, size=(1, *size, 3)).astype(np.uint8)
    scaled = torch.tensor((pixels / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    return {"image": pixels, "tokens": model(scaled, **options).last_hidden_state.numpy()}


def text_outputs(model: Any, tokenizer: Any) -> dict[str, Any]:
    inputs = tokenizer(QUESTIONS, padding=True, return_tensors="pt")
    tokens = model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
    return {"ids": inputs["input_ids"].numpy(), "tokens": tokens.numpy()}


def tiny_models() -> dict[str, Any]:
    sizes = {"patch_size": 4, "image_size": 16}
    vit = transformers.ViTConfig(intermediate_size=32, **sizes, **TINY)
    bert = transformers.BertConfig(
        vocab_size=24, intermediate_size=32, max_position_embeddings=32, **TINY
    )
    models = {
        "vit": transformers.ViTModel(vit),
        "dinov2": transformers.Dinov2Model(transformers.Dinov2Config(**sizes, **TINY)),
        "bert": transformers.BertModel(bert),
    }
    # Biases and scales start as constants, which would hide a mix-up.
    for model in models.values():
        for parameter in model.eval().parameters():
            parameter.normal_(0, 0.4)
    return models


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    found = {}
    for name, model in tiny_models().items():
        model.save_pretrained(folder / name)
        if name == "bert":
            vocab = {piece: number for number, piece in enumerate(PIECES.split())}
            tokenizer = transformers.BertTokenizer(vocab=vocab)
            tokenizer.backend_tokenizer.save(str(folder / name / "tokenizer.json"), pretty=False)
            found[name] = text_outputs(model, tokenizer)
        else:
            found[name] = image_outputs(model, 0.5, 0.5)
    for name, repository in PUBLISHED.items():
        model = transformers.AutoModel.from_pretrained(repository).eval()
        if model.config.model_type == "bert":
            tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
            found[name] = text_outputs(model, tokenizer)
        else:
            path = transformers.utils.cached_file(repository, "preprocessor_config.json")
            scaling = json.loads(Path(path).read_text())
            found[name] = image_outputs(model, scaling["image_mean"], scaling["image_std"])
    arrays = {f"{name}/{key}": value for name in found for key, value in found[name].items()}
    np.savez_compressed(folder / "outputs.npz", questions=QUESTIONS, **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
