import keras
import numpy as np
import pytest
import skimage.data
import tensorflow as tf
from safetensors.numpy import save_file

import harness
from normscope import UserError, record
from normscope.backbones.base import Backbone
from normscope.config.components import build

IMAGE = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3)).astype(np.uint8)


def backbone(name, **settings):
    own = harness.compose("model=vqa_recurrent", f"backbone={name}").model["backbone"]
    return build("backbone", own | settings)


def stage_shapes(network, images=IMAGE):
    """By stage, the side and the channels."""
    with record("norms", "end_points") as found:
        output = network(images)
    stages = {name: found["end_points"][name] for name in found["norms"]}
    np.testing.assert_array_equal(list(stages.values())[-1], output)
    return {name.removeprefix("backbone/"): tuple(x.shape[2:]) for name, x in stages.items()}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("resnet18", {"end_point": "logits"}, 11_689_512),
        ("resnet50", {"end_point": "logits"}, 25_557_032),
        ("resnet50", {"end_point": "logits", "style": "slim"}, 25_557_032),
        ("resnet101", {"end_point": "logits", "style": "slim"}, 44_549_160),
        ("resnet152", {"end_point": "logits", "style": "slim"}, 60_192_808),
        ("vgg11", {"end_point": "fc8"}, 132_863_336),
        ("vgg16", {"end_point": "fc8"}, 138_357_544),
        ("vgg19", {"end_point": "fc8"}, 143_667_240),
        ("vgg16_truncated", {}, 14_714_688),
        ("inception_v2", {"end_point": "logits"}, 11_178_336),
        ("inception_v4", {"end_point": "logits"}, 42_648_232),
        ("pnasnet_mobile", {"end_point": "logits"}, 5_064_487),
        ("pnasnet_large", {"end_point": "logits"}, 86_057_668),
        ("efficientnet_lite0", {"end_point": "logits"}, 4_652_008),
        ("efficientnet_lite1", {"end_point": "logits"}, 5_416_680),
        ("efficientnet_lite2", {"end_point": "logits"}, 6_092_072),
        ("efficientnet_lite3", {"end_point": "logits"}, 8_197_096),
        ("efficientnet_lite4", {"end_point": "logits"}, 13_006_568),
    ],
)
def test_parameter_counts(name, settings, count, zero_weights):
    network = backbone(
        name, frozen=False, **settings, **({"weights": None} if "res" in name else {})
    )
    side = 224 if "vgg" in name else 75 if name == "inception_v4" else 32
    network(IMAGE[:, :side, :side])
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == count


@pytest.mark.full
@pytest.mark.parametrize(
    ("style", "stride", "sides"),
    [
        ("timm", 32, [56, 28, 14, 7]),
        ("slim", 32, [28, 14, 7, 7]),
        ("slim", 16, [28, 14, 14, 14]),
        ("slim", 8, [28, 28, 28, 28]),
    ],
)
def test_resnet_stages(style, stride, sides):
    shapes = stage_shapes(backbone("resnet50", weights=None, style=style, output_stride=stride))
    prefix = "layer" if style == "timm" else "block"
    expected = {f"{prefix}{i + 1}": (side, 256 * 2**i) for i, side in enumerate(sides)}
    assert shapes == {"conv1": (112, 64)} | expected


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "style"), [("resnet50", "slim"), ("resnet50", "timm"), ("resnet18", "timm")]
)
@pytest.mark.parametrize("stride", [4, 16])
def test_a_dilated_resnet_computes_the_strided_one_at_more_places(name, style, stride):
    image = IMAGE[:, :65, :65]
    coarse, fine = (
        backbone(name, weights=None, style=style, output_stride=s) for s in (32, stride)
    )
    expected = coarse(image).numpy()
    fine(image)
    fine.set_weights(coarse.get_weights())
    sampled = fine(image)[:, :: 32 // stride, :: 32 // stride]
    np.testing.assert_allclose(sampled, expected, atol=1e-4 * expected.max())


def test_stem_and_vgg_stages():
    stem = backbone("stem", widths=[4, 6])
    assert stage_shapes(stem) == {"stage1": (56, 4), "stage2": (28, 6)}
    assert stage_shapes(backbone("vgg11"), IMAGE[:, :64, :64])["pool5"] == (2, 512)
    assert stage_shapes(backbone("vgg16_truncated"), IMAGE[:, :64, :64])["conv5"] == (4, 512)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "side", "shapes"),
    [
        ("inception_v3", 299, [(35, 288), (17, 768), (8, 2048)]),
        ("efficientnet_b0", 224, [(112, 96), (56, 144), (28, 240), (14, 672), (7, 1280)]),
        ("nasnet_mobile", 224, [(28, 264), (14, 528), (7, 1056)]),
        ("keras", 224, [(112, 96), (56, 144), (28, 192), (14, 576), (7, 1280)]),
    ],
)
def test_keras_application_stages(name, side, shapes):
    assert (
        list(stage_shapes(backbone(name), np.zeros((1, side, side, 3), np.uint8)).values())
        == shapes
    )


def test_a_keras_application_loads_its_weights_and_preprocesses_its_own_way(tmp_path):
    original = keras.applications.VGG16(include_top=False, weights=None, input_shape=(32, 32, 3))
    original.save_weights(tmp_path / "vgg.weights.h5")
    network = backbone(
        "keras",
        application="VGG16",
        weights=str(tmp_path / "vgg.weights.h5"),
        end_point="block2_pool",
    )
    image = IMAGE[:, :32, :32]
    network(image)
    network.load_pretrained()
    cut = keras.Model(original.input, original.get_layer("block2_pool").output)
    expected = cut(keras.applications.vgg16.preprocess_input(image.astype(np.float32)))
    np.testing.assert_allclose(network(image), expected, atol=1e-3)


@pytest.mark.full
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "backbone=resnet18 model.backbone.end_point=layer5",
            "^model.backbone.end_point is layer5",
        ),
        ("backbone=resnet18 model.backbone.style=slim", "timm's layout"),
        ("backbone=keras model.backbone.application=InceptionV33", "Did you mean InceptionV3"),
        ("backbone=inception_v3", "^data.image_size does not suit InceptionV3"),
        ("backbone=inception_v4", r"is \[64, 64\], but Inception v4 needs 75 pixels"),
        ("backbone=vgg11 model.backbone.end_point=fc7", "needs 224 pixels"),
    ],
)
def test_mistakes_get_one_message(overrides, message):
    with pytest.raises(UserError, match=message):
        harness.job("model=vqa_attention", *overrides.split())


def test_another_network_s_weights_are_refused(tmp_path):
    save_file({"conv1.weight": np.zeros((8, 3, 7, 7), np.float32)}, tmp_path / "other.safetensors")
    weights = f"model.backbone.weights={tmp_path / 'other.safetensors'}"
    with pytest.raises(UserError, match=r"conv1\.weight has shape \[7, 7, 3, 8\]"):
        harness.job("model=vqa_attention", "backbone=resnet18", weights)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "classes", "probabilities"),
    [
        ("resnet18", [285, 967, 285, 967], [0.99203, 0.99911, 0.97064, 0.99722]),
        ("resnet50", [285, 967, 282, 967], [0.99853, 0.99996, 0.49831, 0.99999]),
    ],
)
def test_imagenet_weights_reproduce_the_check_values(name, classes, probabilities, real_data):
    from huggingface_hub import hf_hub_download

    photos = [skimage.data.chelsea(), skimage.data.coffee()]
    images = [tf.image.resize(photo, (224, 224)) for photo in photos]
    images += [np.float32(tf.image.resize_with_crop_or_pad(photo, 224, 224)) for photo in photos]
    for weights in ("imagenet", hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")):
        network = backbone(name, weights=weights, end_point="logits")
        network(IMAGE[:, :32, :32])
        network.load_pretrained()
        found = tf.nn.softmax(network(np.stack(images)))[:, 0, 0].numpy()
        assert found.argmax(axis=-1).tolist() == classes
        np.testing.assert_allclose(found.max(axis=-1), probabilities, atol=5e-5)


@pytest.mark.full
def test_frozen_features_are_cached_by_weights_and_preprocessing(monkeypatch, tmp_path):
    monkeypatch.setenv("NORMSCOPE_CACHE", str(tmp_path))
    still = ("model=vqa_attention", "data.shift=0", "data.flip=false", "data.image_size=8")

    def entries(*overrides):
        job = harness.job(*still, *overrides)
        return job, len(list(tmp_path.glob("features/*")))

    trained, count = entries()
    assert count == 0
    frozen, count = entries("model.backbone.frozen=true")
    assert count == 1
    images, cached = trained.batches.at(1)[0]["image"], frozen.batches.at(1)[0]
    assert "image" not in cached
    direct = frozen.network.model.backbone(images, training=True)
    np.testing.assert_allclose(cached["features"], direct, atol=1e-5)

    with monkeypatch.context() as patch:
        calls, original = [], Backbone.call
        patch.setattr(Backbone, "call", lambda *a, **k: calls.append(1) or original(*a, **k))
        assert entries("model.backbone.frozen=true", "model.hidden_dim=16")[1] == 1
        assert calls == [1], "only the call that builds it"
    assert entries("model.backbone.frozen=true", "seed=1")[1] == 2
    assert entries("trainer.freeze=backbone", "data.image_size=9")[1] == 3
    assert "image" in entries("model.backbone.frozen=true", "data.flip=true")[0].batches.at(1)[0]


@pytest.mark.full
def test_efficientnet_keeps_the_rescaling_that_comes_with_its_imagenet_weights(
    tmp_path, monkeypatch
):
    """Generated weights stand in for the download."""
    options = {"include_top": False, "input_shape": (32, 32, 3)}
    generated = keras.applications.EfficientNetB0(weights=None, **options)
    generated.layers[2].set_weights([np.full(3, 0.4), np.full(3, 0.2), np.array(1)])
    path = str(tmp_path / "generated.weights.h5")
    generated.save_weights(path)
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", lambda *a, **k: path)
    original = keras.applications.EfficientNetB0(weights="imagenet", **options)
    cut = keras.Model(original.input, original.get_layer("block2a_expand_activation").output)
    job = harness.job(
        "model=vqa_attention",
        "backbone=efficientnet_b0",
        "data.image_size=32",
        "model.backbone.weights=imagenet",
        "model.backbone.end_point=block2a_expand_activation",
    )
    image = IMAGE[:, :32, :32]
    expected = cut(image.astype(np.float32)).numpy()
    found = job.network.model.backbone(image)
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())
