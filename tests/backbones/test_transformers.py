"""ViT, DINOv2 and BERT against what the transformers library computed, and inside runs."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import harness
import normscope
from normscope import UserError, record
from normscope.config.components import build
from normscope.families.vqa.graph_tokenizer import graph_tokenizer
from normscope.families.vqa.vocabulary import WordPieces, read_word_pieces

FOLDER = harness.ROOT / "tests" / "backbones" / "transformers"  # scripts/transformers_reference.py
THEIRS = dict(np.load(FOLDER / "outputs.npz"))
SIZES = ("hidden_dim=8", "filter_dim=32", "num_layers=2", "num_heads=2")
SMALL_VQA = (*harness.brief("vqa_attention"), "data.image_size=16", "data.shift=0")


def tiny_image(style="dinov2", folder=FOLDER):
    keys = (*SIZES, "patch_size=4", "pretrained_size=16", f"weights={folder / style}")
    keys += ("pixel_mean=[0.5,0.5,0.5]", "pixel_std=[0.5,0.5,0.5]")
    option = "vit_base" if style == "vit" else "dinov2_small"
    return (f"backbone={option}", *(f"model.backbone.{key}" for key in keys))


def tiny_text(folder=FOLDER):
    keys = (*SIZES, "max_positions=32", f"weights={folder / 'bert'}")
    return ("text_encoder=minilm", *(f"model.text_encoder.{key}" for key in keys))


def loaded(part, overrides, inputs):
    settings = harness.compose("model=vqa_attention", *overrides).model[part]
    encoder = build(f"model.{part}", settings)
    if part == "text_encoder":
        encoder.make_word_table(len(read_word_pieces(settings["weights"], []).words))
    encoder(inputs)
    encoder.load_pretrained()
    return encoder


def assert_close(ours, theirs):
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def assert_image_encoder_matches(name, overrides):
    image, tokens = THEIRS[f"{name}/image"], THEIRS[f"{name}/tokens"]
    encoder = loaded("backbone", (*overrides, "model.backbone.end_point=pooled"), image)
    with record("end_points") as found:
        pooled = encoder(image)[0, 0, 0]
    assert_close(found["end_points"]["backbone/normed"][0], tokens[0, 1:].reshape(3, 5, -1))
    assert_close(pooled, np.concatenate([tokens[0, 0], tokens[0, 1:].mean(axis=0)]))


def assert_text_encoder_matches(name, overrides):
    ids = THEIRS[f"{name}/ids"]
    source = harness.compose("model=vqa_attention", *overrides).data["tokenizer"]
    pieces, questions = read_word_pieces(source, []), THEIRS["questions"].tolist()
    assert [pieces.word_ids(q) for q in questions] == [row[row != 0].tolist() for row in ids]
    np.testing.assert_array_equal(graph_tokenizer(pieces, ids.shape[1])(questions), ids)
    tokens = loaded("text_encoder", overrides, ids)(ids).numpy()
    assert_close(tokens * (ids != 0)[..., None], THEIRS[f"{name}/tokens"])


@pytest.mark.parametrize("style", ["vit", "dinov2"])
def test_a_tiny_image_encoder_matches(style):
    assert_image_encoder_matches(style, tiny_image(style))


def test_a_tiny_text_encoder_matches():
    assert_text_encoder_matches("bert", tiny_text())


@pytest.mark.full
@pytest.mark.parametrize("name", ["dinov2_small", "vit_base"])
def test_a_published_image_encoder_matches(name, real_data):
    assert_image_encoder_matches(name, [f"backbone={name}"])


@pytest.mark.full
@pytest.mark.parametrize("name", ["minilm", "bert_base"])
def test_a_published_text_encoder_matches(name, real_data):
    assert_text_encoder_matches(name, [f"text_encoder={name}"])


def test_several_blocks_are_joined_and_any_size_is_taken():
    image = THEIRS["dinov2/image"]
    first, second, both = (
        loaded("backbone", (*tiny_image(), f"model.backbone.blocks={blocks}"), image)
        for blocks in ("[1]", "[2]", "[1,2]")
    )
    odd = image[:, :11, :17]
    with record("norms") as found:
        joined = both(odd)
    assert joined.shape == (1, 3, 4, 16)
    assert_close(joined, np.concatenate([first(odd), second(odd)], axis=-1))
    assert list(found["norms"]) == [
        f"backbone/{stage}" for stage in ("patches", "block1", "block2", "normed")
    ]


@pytest.mark.full
@pytest.mark.parametrize("lowercase", [True, False])
def test_the_exported_tokenizer_is_the_library_s(lowercase):
    letters = "abAe\u00e9\u00c9\u03a3\u03c3\u732b\u0301\u0130i\ud55c\u1112\u1161\u11ab$?\u00bf"
    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "ab", "aba", "##ba", "##bab", *letters]
    words = known + [f"##{letter}" for letter in letters if letter != "b"]
    pieces = WordPieces(words, [], unknown=1, tokenizer="word_pieces", lowercase=lowercase)
    in_graph = tf.function(graph_tokenizer(pieces, 12), [tf.TensorSpec([None], tf.string)])

    def check(texts):
        found = [row[row != 0].tolist() for row in in_graph(texts).numpy()]
        assert found == [pieces.word_ids(text, 12) for text in texts]

    check(["a" * 100, "a" * 101, "[SEP]", ""])
    texts = st.text(letters + "aabb  \t\u00a0\u200b\x00\x0b\ufffd\u2028z#", max_size=14)
    given(st.lists(texts, min_size=1, max_size=3))(check)()


def test_the_exported_tokenizer_reads_rare_characters_as_the_library_does():
    # Marks, punctuation and letters that the versions of Unicode disagree on, and non-characters.
    rare = "\u07fd\u0898\u1734\u166d\u2e43\u2e5d\u0890\u1c89\ua7cb\ufdd0\uffff\U00011938\U0001f970"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "##a", "##\u1c8a", "##\u0264", "##\uffff"]
    pieces = WordPieces(words, [], unknown=1, tokenizer="word_pieces")
    texts = [f"a{character}a" for character in rare]
    found = [row[row != 0].tolist() for row in graph_tokenizer(pieces, 8)(texts).numpy()]
    assert found == [pieces.word_ids(text) for text in texts]


@pytest.mark.full
def test_frozen_encoders_are_cached_and_a_run_needs_none_of_their_files(train, tmp_path):
    copy = shutil.copytree(FOLDER, tmp_path / "models")
    settings = (*SMALL_VQA, *tiny_image(folder=copy), *tiny_text(copy), "data.flip=false")
    batch = harness.job(*settings).batches.at(1)[0]
    assert {"features", "question_features"} <= batch.keys()
    run = train(*settings, "trainer.steps=4", "trainer.checkpoint_every=2")
    shutil.rmtree(copy)

    killed = harness.Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    harness.assert_identical(harness.resume(killed), run)

    model, image = normscope.load(run.path), THEIRS["dinov2/image"][0]
    question = "What is the color of the red circles?"
    predicted = model.predict(image, question=question)[0]
    served = harness.exported(model, tmp_path)(image=image[None], question=[question])
    np.testing.assert_allclose(served["logits"][0], predicted.values["logits"], atol=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("model", ["vqa_attention", "vqa_recurrent", "vqa_self_attention"])
def test_cached_features_give_what_the_encoder_gives(model):
    job = harness.job(*harness.shallow(model), *tiny_text(), "model.dropout=0.3")
    batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
    cached = job.network(batch, training=False)["logits"]
    del batch["question_features"]
    assert_close(job.network(batch, training=False)["logits"], cached)


@pytest.mark.full
@pytest.mark.parametrize("setting", ["lora_rank=2", "frozen=false"])
def test_adapting_changes_the_adapters_alone_and_fine_tuning_all(setting, train):
    parts = ("backbone", "text_encoder")
    settings = (*SMALL_VQA, *tiny_image(), *tiny_text(), *(f"model.{p}.{setting}" for p in parts))
    start = {name: w.numpy() for name, w in harness.job(*settings).network.weights.items()}
    run = train(*settings, "trainer.steps=3", "optimizer.learning_rate=0.01")
    assert {"norms/backbone/block2", "norms/text_encoder/block2"} <= run.tags
    own = [name for name in start if name.startswith(parts) and "key/bias" not in name]
    moved = [name for name in own if (run.arrays("model/")[name] != start[name]).any()]
    adapters = [name for name in own if "_lora/" in name]
    assert (moved, len(adapters)) == ((adapters, 16) if "lora" in setting else (own, 0))


@pytest.mark.full
@pytest.mark.parametrize("model", ["taskonomy_dense", "siamese", "depth_pose"])
def test_the_other_families_reach_the_blocks(model):
    settings = (*tiny_image(), "model.backbone.frozen=false", "model.backbone.blocks=[1,2]")
    scales = ["model.num_scales=2"] if model == "depth_pose" else []
    job = harness.job(*harness.brief(model), *settings, *scales)
    batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
    with tf.GradientTape() as tape:
        total = sum(tf.reduce_sum(v**2) for v in job.network(batch, training=True).values())
    kernel = job.network.weights["backbone/block1/mlp_in/kernel"]
    assert np.abs(tape.gradient(total, kernel)).max() > 0


@pytest.mark.full
def test_a_snippet_s_cached_features_are_those_of_its_middle_frame_mirrored_or_not():
    settings = (*harness.brief("depth_pose"), *tiny_image(), "model.num_scales=2")
    job = harness.job(*settings, "data.flip=true")
    batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
    assert_close(job.network.built.backbone(batch["frames"][:, 1]).numpy(), batch["features"])
    cached = job.network(batch, training=False)["disparity_0"]
    del batch["features"]
    np.testing.assert_allclose(job.network(batch, training=False)["disparity_0"], cached, 1e-5)
    assert "features" not in harness.job(*settings, "data.zoom=1.2").batches.at(1)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("num_heads=4", "other sizes than the config. Add model.backbone.num_heads=2$"),
        (
            f"weights={FOLDER / 'vit'}",
            "has the model_type vit, but this encoder is built for dinov2",
        ),
        (f"weights={FOLDER}", "which has no config.json"),
        ("weights=/no/such/folder", "should be a folder, or a model on Hugging Face"),
        ("blocks=[3]", "the blocks are 1 to 2"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        loaded("backbone", (*tiny_image(), f"model.backbone.{change}"), THEIRS["dinov2/image"])


@pytest.mark.full
def test_a_run_without_an_encoder_lends_its_answers_but_not_its_words():
    plain, pretrained = (harness.job(*SMALL_VQA, *extra).data for extra in ((), tiny_text()))
    pieces, assets = pretrained.vocabulary.words, plain.assets()
    assets["vocabulary"]["answers"] = assets["vocabulary"]["answers"][::-1]
    pretrained.adopt(assets)
    assert pretrained.vocabulary.words == pieces
    assert pretrained.vocabulary.answers == assets["vocabulary"]["answers"]


def test_a_text_encoder_needs_a_vqa_model_and_its_own_words_but_no_weights():
    with pytest.raises(UserError, match="text_encoder needs a model that takes question"):
        harness.compose("model=siamese", "text_encoder=minilm")
    untrained = harness.compose(*SMALL_VQA, *tiny_text(), "model.text_encoder.weights=null")
    assert untrained.data["tokenizer"] is None


@pytest.mark.full
def test_counted_words_never_get_an_encoder_s_rows(real_data):
    with pytest.raises(UserError, match=r"word_embeddings.weight has shape \[30522, 384\]"):
        harness.job(*SMALL_VQA, "text_encoder=minilm", "data.tokenizer=null")


def test_a_foreign_tokenizer_is_refused(tmp_path):
    stored = json.loads((FOLDER / "bert" / "tokenizer.json").read_text())
    (tmp_path / "tokenizer.json").write_text(json.dumps(stored | {"normalizer": None}))
    with pytest.raises(UserError, match="should be BERT's WordPiece"):
        read_word_pieces(str(tmp_path), [])


@pytest.mark.full
def test_offline_a_missing_model_gets_one_message(tmp_path):
    arguments = harness.arguments_for(tmp_path / "run", *SMALL_VQA, "backbone=dinov2_small")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    _, err = harness.finish(harness.start(*arguments, env=offline), exit_code=2)
    assert "facebook/dinov2-small cannot be downloaded" in err
    assert "set model.backbone.weights to their folder" in err
    assert "Traceback" not in err
