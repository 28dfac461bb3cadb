"""A pretrained tokenizer.json as a vocabulary."""

from normscope.data.hub import model_file
from normscope.data.text import read_json
from normscope.errors import UserError
from normscope.families.vqa.datasets.layout import expecting
from normscope.families.vqa.vocabulary import END, START, WordPieces


def read_word_pieces(source: str, answers: list[str]) -> WordPieces:
    path = model_file("model.text_encoder.weights", source, "tokenizer.json")
    with expecting(path, "a BERT tokenizer, as the tokenizers library saves it"):
        stored = read_json(path)
        model, normalizer = stored["model"], stored["normalizer"] or {}
        ids = model["vocab"]
        found = (normalizer.get("type"), model.get("continuing_subword_prefix"))
        if found != ("BertNormalizer", "##"):
            raise UserError(
                f"{path} is a {model.get('type', 'foreign')} tokenizer with the normalizer "
                f"{found[0]}, but should be BERT's WordPiece."
            )
        added = {token["content"]: token["id"] for token in stored.get("added_tokens", ())}
        if added.keys() - ids.keys():
            raise UserError(f"{path} has added tokens beyond its word pieces, which are not read.")
        if ids.get("[PAD]") != 0 or not {START, END} <= ids.keys():
            raise UserError(f"{path} should have [PAD] as id 0, and {START} and {END}.")
        if sorted(ids.values()) != list(range(len(ids))):
            raise UserError(f"{path} should number its word pieces from 0 without gaps.")
        return WordPieces(
            sorted(ids, key=ids.get),
            answers,
            unknown=ids[model["unk_token"]],
            tokenizer="word_pieces",
            lowercase=normalizer["lowercase"],
            strip_accents=normalizer["strip_accents"],
            handle_chinese_chars=normalizer["handle_chinese_chars"],
        )
