import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter

import harness
from harness import brief
from normscope import UserError, record
from normscope.config.components import build
from normscope.config.compose import Composer
from normscope.families.depth import tf1
from normscope.families.depth.losses.forward_backward import census_costs
from normscope.families.depth.losses.min_reprojection import ssim
from normscope.families.depth.losses.terms import below_ground, overhang
from normscope.measuring.naming import named_weights

RANDOM = np.random.default_rng(0)
FORWARD_BACKWARD = "loss=forward_backward model.pose_net=forward_backward"
K = np.float32([[[16, 0, 15.5], [0, 16, 7.5], [0, 0, 1]]])


def built(overrides, length=3, side=32):
    config = Composer().compose(overrides.split(), with_inputs=False).config.model
    model = build("model", config, **({"num_sources": length - 1} if "pose_net" in config else {}))
    frames = tf.zeros([1, length, side, side, 3], tf.uint8)
    model({"frames": frames, "intrinsics": tf.constant(K), "motion": tf.eye(4)[None]})
    return config, model


def loss_of(*overrides):
    loss = build("loss", harness.compose("model=depth_pose", *overrides, with_inputs=False).loss)

    def values(batch, outputs):
        terms = loss(*tf.nest.map_structure(tf.constant, (batch, outputs)), True)
        return {name: float(total / count) for name, (total, count) in terms.items()}

    return values


@pytest.mark.full
@pytest.mark.parametrize(
    ("overrides", "length", "side", "prefix", "expected"),
    [
        ("experiment=sfmlearner", 3, 32, "", 33_187_568),
        ("experiment=sfmlearner model.pose_net=batch_norm", 3, 32, "pose_net", 2_639_180),
        ("experiment=df_net", 3, 32, "pose_net", 1_593_752),
        ("experiment=df_net", 5, 32, "", 33_201_524),
        ("experiment=monodepth2", 3, 32, ("backbone", "depth_net"), 11_176_512 + 3_152_724),
        ("experiment=layered_kitti", 2, 128, "", 37_645_736),
        ("experiment=layered_kitti model.trunk=plain", 2, 256, "", 36_365_512),
    ],
)
def test_published_parameter_counts(overrides, length, side, prefix, expected, zero_weights):
    weights = named_weights(built(overrides, length, side)[1]).items()
    assert (
        sum(np.prod(w.shape) for n, w in weights if w.trainable and n.startswith(prefix))
        == expected
    )


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("forward_backward", {"pose_net/cnv7/biases", "pose_net/pred/weights"}),
        (
            "batch_norm",
            {"pose_exp_net/exp/upcnv1/BatchNorm/beta", "pose_exp_net/pose/cnv6/weights"},
        ),
    ],
)
def test_the_other_pose_nets_have_the_originals_names(kind, expected):
    small = "model.depth_net=dispnet model.pose_widths=[2,2,2,2,2,2,2]"
    config, model = built(f"model=depth_pose {small} model.pose_net={kind}")
    assert expected < {tf1.source_name(config, {}, name) for name in named_weights(model)}


@pytest.mark.full
@pytest.mark.parametrize(
    "overrides",
    [
        "model=depth_pose model.depth_net=dispnet model.pose_net=explainability "
        "data.snippet_length=5",
        "model=depth_pose model.pose_net=batch_norm model.num_scales=2 backbone=stem",
        f"model=depth_pose {FORWARD_BACKWARD} loss.occlusion_test=true",
        "model=depth_pose loss=min_reprojection backbone=keras "
        "model.backbone.application=MobileNet",
        "model=layered_scene model.trunk=plain model.num_layers=3",
        "model=layered_scene model.num_layers=1 model.own_stages=3",
    ],
)
def test_every_variant_reaches_every_weight_and_is_drawn(overrides):
    model, *rest = overrides.split()
    job = harness.job(*brief(model[6:]), *rest, "trainer.batch_size=4", "logger.samples=1")
    batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
    network = job.network
    with tf.GradientTape() as tape:
        terms = job.step.objective.terms(batch, network(batch, training=True), training=True)
        total = sum(term.total for term in terms.values())
    for name, gradient in tape.gradient(
        total, {n: w.value for n, w in network.trainable.items()}
    ).items():
        assert 0 < np.abs(gradient).max() < np.inf, name
    assert job.evaluator.samples("test")[0].picture.shape[1] == 3 * 192


def test_the_mean_and_spread_of_disparity_are_logged():
    job = harness.job(*brief("depth_pose"))
    with record("norms") as found:
        disparity = job.network(job.batches.at(1)[0], training=False)["disparity_0"].numpy()
    np.testing.assert_allclose(found["norms"]["disparity/mean"], disparity[..., 0], 1e-6)
    spread = disparity.std(axis=(1, 2, 3)) / disparity.mean(axis=(1, 2, 3))
    np.testing.assert_allclose(found["norms"]["disparity/spread"], spread, 1e-3)


@pytest.mark.full
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "model.depth_net=dispnet data.image_size=[40,32]",
            "DispNet needs multiples of 16, such as [32, 32]",
        ),
        ("model.pose_net=explainability data.image_size=48", "needs multiples of 32"),
        ("data.image_size=24", "decoder needs multiples of 16"),
        ("model.backbone.end_point=stage2", "halves the image only 2 times"),
        ("loss=forward_backward", "takes model.pose_net=forward_backward"),
        ("data=rooms", "The model's own choice is data=room_paths"),
    ],
)
def test_misfits_are_refused_before_the_first_step(overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        harness.job(*brief("depth_pose"), *overrides.split())


def sliding_wall(disparity=0.5, step=0.5):
    """A wall 2 m ahead, and a camera that moves 0.5 m, so 4 pixels, a frame."""
    wall = uniform_filter(np.random.default_rng(0).uniform(0, 255, (16, 40, 3)), (3, 3, 1))
    frames = np.float32([[wall[:, start : start + 32] for start in (0, 4, 8)]])
    pose = np.zeros((1, 2, 6), np.float32)
    pose[0, :, 0] = step, -step
    flat = np.full((1, 16, 32, 1), disparity, np.float32)
    outputs = {"pose": pose, "backward_pose": -pose, "disparity_0": flat}
    return {"frames": frames, "intrinsics": K}, outputs | {
        "source_disparity_0": np.stack([flat] * 2, 1)
    }


@pytest.mark.parametrize("name", ["sfmlearner", "min_reprojection", "forward_backward"])
def test_a_loss_is_lowest_at_the_true_depth(name):
    loss, term = loss_of(f"loss={name}"), "census" if "forward" in name else "photometric"
    near, true, far = (loss(*sliding_wall(disparity))[term] for disparity in (0.6, 0.5, 0.4))
    assert true < 0.5 * min(near, far)


def test_ssim_and_census_match_numpy():
    a, b = RANDOM.uniform(size=(2, 1, 7, 9, 1)).astype(np.float32)

    def mean(x):
        return uniform_filter(x.astype(float), (1, 3, 3, 1), mode="mirror")

    variances = mean(a * a) - mean(a) ** 2 + mean(b * b) - mean(b) ** 2
    expected = (2 * mean(a) * mean(b) + 0.01**2) * (2 * (mean(a * b) - mean(a) * mean(b)) + 0.03**2)
    expected /= (mean(a) ** 2 + mean(b) ** 2 + 0.01**2) * (variances + 0.03**2)
    np.testing.assert_allclose(ssim(tf.constant(a), tf.constant(b)), expected, atol=1e-4)
    windows = [sliding_window_view(9 * x[0, ..., 0], (5, 5)) for x in (a, b)]
    first, second = ((d := w - w[..., 2:3, 2:3]) / np.sqrt(0.81 + d**2) for w in windows)
    distances = ((first - second) ** 2 / (0.1 + (first - second) ** 2)).sum(axis=(2, 3))
    visible = np.float32(a > 0.3)
    expected = (visible[0, 2:-2, 2:-2, 0] * (distances**2 + 1e-6) ** 0.45).sum() / 63
    assert float(census_costs(*map(tf.constant, (9 * a, 9 * b, visible)), 2)) == pytest.approx(
        expected, 1e-4
    )


def test_min_reprojection_forgives_an_occluded_source_and_a_static_scene():
    batch, outputs = sliding_wall()
    outputs["pose"][0, 0] = 0
    batch["frames"][0, 0] = batch["frames"][0, 1]
    batch["frames"][0, 2] = 0
    assert (
        loss_of("loss=min_reprojection", "loss.automask=false")(batch, outputs)["photometric"]
        < 1e-4
    )
    assert (
        loss_of("loss=min_reprojection", "loss.minimum=false")(batch, outputs)["photometric"] > 0.1
    )
    batch, outputs = sliding_wall()
    batch["frames"][:] = batch["frames"][:, 1]
    assert loss_of("loss=min_reprojection")(batch, outputs)["photometric"] < 1e-4
    assert (
        loss_of("loss=min_reprojection", "loss.automask=false")(batch, outputs)["photometric"] > 0.1
    )


def test_depth_consistency_is_the_gap_between_visible_depths():
    batch, outputs = sliding_wall()
    outputs["source_disparity_0"] *= 0.8  # 2.5 m, so the flow back is 0.8 pixels short.
    assert loss_of("loss=forward_backward")(batch, outputs)["depth_consistency"] == pytest.approx(
        0.2 * 4 * 0.5, abs=0.1
    )
    outputs["source_disparity_0"] *= 0.5
    assert (
        loss_of("loss=forward_backward", "loss.occlusion_test=true")(batch, outputs)[
            "depth_consistency"
        ]
        == 0
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("choice", "changes"),
    [
        (
            "model.pose_net=explainability",
            "smoothness=1 explainability=1 normalize_disparity=false scale_anchor=1 "
            "overhang=1 outside=edge outside=grey",
        ),
        ("loss=min_reprojection", "ssim=0 smoothness=1 overhang=1 full_size=false"),
        (FORWARD_BACKWARD, "census=2 consistency=1 smoothness=1"),
        (
            "model=layered_scene model.geometry_first=false",
            "composite=2 best_layer=2 self_consistency=1 ordering=1 smoothness=1 margin=0.2",
        ),
    ],
)
def test_each_key_changes_the_loss(choice, changes):
    job = harness.job(*brief("depth_pose"), *choice.split(), "trainer.batch_size=2")
    batch = job.batches.at(1)[0]
    outputs = job.network(tf.nest.map_structure(tf.constant, batch), training=True)
    plain = loss_of(*choice.split())(batch, outputs)
    assert loss_of(*choice.split())(batch, outputs) == plain, "chance alone changes nothing"
    for change in changes.split():
        assert loss_of(*choice.split(), f"loss.{change}")(batch, outputs) != plain, change


def test_the_layered_loss_matches_numpy():
    job = harness.job(
        *brief("layered_scene"),
        "trainer.batch_size=2",
        "model.max_disparity=0.5",
        "model.background_disparity=0.25",
        "model.geometry_first=false",
    )
    batch = job.batches.at(1)[0]
    found = job.network(tf.nest.map_structure(tf.constant, batch), training=True)
    outputs = {name: value.numpy().astype(float) for name, value in found.items()}
    images, disparities = batch["frames"] / 255, outputs["disparities"]
    others = images[:, ::-1].reshape(2, 2, 16, 2, 16, 2, 3).mean(axis=(3, 5))
    weights = np.concatenate(
        [np.exp(50 * (disparities / 0.5 - 0.5)), np.ones((2, 2, 1, 32, 32, 1))], 2
    )
    colours = np.concatenate([outputs["colours"], np.ones((2, 2, 1, 32, 32, 3))], 2)
    mixed = (weights * (colours - images[:, :, None]) ** 2).sum(axis=2) / weights.sum(axis=2)
    by_layer = np.abs(outputs["rendered_layers"] - others[:, :, None]).mean(axis=-1)
    second = [
        np.abs(np.diff(np.diff(disparities, axis=a), axis=b)).mean() for a in (3, 4) for b in (3, 4)
    ]
    expected = {
        "composite": np.abs(outputs["rendered"] - others)[:, :, 1:-1, 1:-1].mean(),
        "best_layer": by_layer.min(axis=2)[..., 1:-1, 1:-1].mean(),
        "self_consistency": 10 * 0.5 * mixed.mean(),
        "ordering": 10 / 0.5 * np.diff(disparities, axis=2).clip(0).mean(),
        "smoothness": 0.01 / 0.25 * sum(second),
    }
    both_views = {name: 2 * value for name, value in expected.items()}
    assert loss_of("model=layered_scene")(batch, found) == pytest.approx(both_views, rel=1e-3)


def test_geometry_first_starts_from_the_input_on_planes_and_scores_the_nearest():
    job = harness.job(*harness.shallow("layered_scene"))
    batch = job.batches.at(1)[0]
    found = job.network(tf.nest.map_structure(tf.constant, batch), training=True)
    np.testing.assert_allclose(found["colours"][:, :, 0], batch["frames"] / 255, atol=1e-6)
    front, back = np.moveaxis(found["disparities"], 2, 0)
    assert front.min() > back.max() and front.std() < 0.01

    window = job.data.windows["test"][0]
    true = 1 / window.clip.read_depth(window.target.depth_path)
    batch = job.data.splits["test"].load(np.array([0]), None)
    outputs = {key: value.numpy()[:1] for key, value in found.items()}
    outputs["disparities"][0, 1, :, ..., 0] = [true, 0 * true]
    scorer = job.data.scorer("test")
    scorer.update(np.array([0]), batch, outputs)
    assert scorer.metrics()["abs_rel"] < 1e-4 < scorer.metrics()["baseline/abs_rel"]


@pytest.mark.parametrize("plain_heads", [False, True])
def test_the_back_layer_can_learn_where_it_lands_unless_the_heads_are_plain(plain_heads):
    _, model = built(f"model=layered_scene model.widths=[4,4] model.plain_heads={plain_heads}", 2)
    ramp = np.broadcast_to(8 * np.arange(32, dtype=np.uint8)[:, None], (1, 2, 32, 32, 3))
    sideways = np.eye(4, dtype=np.float32)[None]
    sideways[0, 0, 3] = 0.3
    batch = {"frames": ramp, "intrinsics": K, "motion": sideways}
    bias = model.predictors[1][1].bias.value
    with tf.GradientTape() as tape:
        found = model(tf.nest.map_structure(tf.constant, batch))
        grey_level = 255 * tf.reduce_mean(found["rendered_layers"][0, 0, 1, 4:-4, 4:-4])
    # Grey levels per pixel, pixels per disparity, and the slope of the sigmoid at the start.
    expected = 0 if plain_heads else -8 * (16 * 0.3) * 0.149
    assert float(tape.gradient(grey_level, bias)[3]) == pytest.approx(expected, abs=0.6)
    front = found["disparities"][0, 0, 0, ..., 0].numpy()
    assert np.array_equal(front[0], front[1]) != plain_heads


def test_overhang_spares_a_road_and_charges_a_hole_in_it():
    road = np.arange(1, 5, dtype=np.float32).reshape(1, 4, 1, 1)
    assert overhang(road) == 0
    road[0, 2] = 1
    assert float(overhang(road)) == pytest.approx(np.log(2) / 3)


def test_only_points_beyond_the_ground_plane_are_charged():
    rows = np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)
    plane = np.maximum((rows - 7.5) / 16 / 1.5, 0.01)  # Seen from a height of 1.5.
    assert below_ground(2 * plane, K, 1.5) == 0
    assert float(below_ground(plane / 2, K, 1.5)) == pytest.approx(np.log(2) / 2)
    low, high = (
        loss_of("loss.ground=1", f"loss.camera_height={h}")(*sliding_wall()) for h in (0.5, 1)
    )
    assert low["ground"] > high["ground"] == 0
