"""Reading the reference folders of the attention decoder, the latent bridge and feature columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import layout_of
from normscope.families.columns.encoded_rows import encoded_rows
from normscope.families.columns.encoding import ColumnEncoder, FeatureColumns
from normscope.families.columns.fitting import fitted_columns
from normscope.families.vqa.losses import VariationalSequenceLoss, sequence_losses
from normscope.interface import Arrays, Tensors
from normscope.layers.attention_decoder import AttentionDecoder, Decoded, DecoderSettings
from normscope.layers.latent import Bridge, Latent
from normscope.measuring.naming import named_weights
from normscope.patterns import rewritten
from normscope.runtime.devices import as_tensors
from normscope.tf1_checkpoint import Tf1Checkpoint
from originals.checkpoints import assign, gradients_by_source

Hparams = Mapping[str, Any]

_DECODER_RULES = {
    "legacy": (
        (r"attention_(\d+)/key/kernel", r"AttnW_\1"),
        (r"attention_(\d+)/score/kernel", r"AttnV_\1"),
        (r"attention_(\d+)/query", r"Attention_\1"),
        (r"^input/", ""),
        (r"lstm/gates", "basic_lstm_cell"),
        (r"^logits", "AttnOutputProjection"),
    ),
    "markup": (
        (r"attention_0/key/kernel", "AttnW"),
        (r"attention_0/score/kernel", "AttnV"),
        (r"attention_0/query", "Attention_0/Linear"),
        (r"lstm/gates/kernel", "LSTMCell/W_0"),
        (r"lstm/gates/bias", "LSTMCell/B"),
        (r"^output", "AttnOutputProjection/Linear"),
        (r"^logits", "AttnOutputProjection/FinalSoftmax/Linear"),
        (r"kernel$", "Matrix"),
        (r"bias$", "Bias"),
    ),
}
_DECODER_SCOPE = (
    (r"^", "embedding_attention_decoder/attention_decoder/"),
    (r"attention_decoder/embedding/table", "embedding"),
)


def attention_decoder(case: Arrays, hparams: Hparams, checkpoint: Tf1Checkpoint) -> Tensors:
    if hparams["cell"] != "lstm":
        raise UserError(f"hparams.json has cell={hparams['cell']}, but only lstm is built.")
    given = as_tensors({k.removeprefix("input/"): v for k, v in case.items()})
    memory, targets = given["attention_states"], given["targets"]
    settings = DecoderSettings(
        variant=hparams["variant"],
        hidden_dim=hparams["hidden"],
        embedding_dim=hparams["embedding_size"],
        memory_dim=memory.shape[-1],
        num_heads=hparams.get("num_heads", 1),
        initial_attention=hparams.get("initial_state_attention", False),
    )
    decoder = AttentionDecoder(settings, hparams["num_symbols"])
    symbols = given.get("decoder_inputs", tf.zeros_like(targets[:, :1]))

    def decode(symbols: Any) -> Decoded:
        state = (given["initial_c"], given["initial_h"])
        return decoder(memory, None, state, symbols, steps=targets.shape[1])

    decode(symbols)
    weights, rules = named_weights(decoder), (*_DECODER_RULES[hparams["variant"]], *_DECODER_SCOPE)
    sources = {name: rewritten(name, rules) for name in weights}
    assign(weights, sources, checkpoint)
    with tf.GradientTape() as tape:
        decoded, counted = decode(symbols), given.get("weights", tf.ones(targets.shape))
        loss = tf.reduce_mean(sequence_losses(decoded.logits, targets, counted))
    gradients = gradients_by_source(tape, loss, weights, sources, "gradient/")
    return {
        "output/logits": decoded.logits,
        "output/attention": decoded.attention,
        "output/final_c": decoded.cells[:, -1],
        "output/final_h": decoded.outputs[:, -1],
        "greedy/logits": decode(symbols[:, :1]).logits,
        "loss/sequence": loss,
    } | {
        name: tf.reshape(gradient, checkpoint.shapes[name.removeprefix("gradient/")])
        for name, gradient in gradients.items()
    }


def latent_decoder(case: Arrays, hparams: Hparams, checkpoint: Tf1Checkpoint) -> Tensors:
    state, noise = as_tensors([case["input/encoder_state"], case["input/noise"]])
    latent = Latent(hparams["latent_dim"], flow=True)
    width = hparams["num_layers"] * hparams["hidden"] * (2 if hparams["lstm"] else 1)
    bridge = Bridge(width, name="bridge")
    bridge(latent(state).mean)
    weights = named_weights(latent) | {f"bridge/{k}": v for k, v in named_weights(bridge).items()}
    rules = (
        *((r"^moments", "encoder_to_latent"), (r"^bridge", "latent_to_decoder")),
        *((r"dense/kernel", "w"), (r"dense/bias", "b"), (r"alpha", "prelu/alpha")),
        (r"^flow", "iaf/inverse_cholesky"),
    )
    sources = {name: rewritten(name, rules) for name in weights}
    assign(weights, sources, checkpoint)
    loss = VariationalSequenceLoss(free_nats=hparams["kl_min"], weight=1, warmup_steps=0)
    with tf.GradientTape() as tape:
        posterior = latent(state)
        objective = loss.objective(posterior.divergences(noise))
    return gradients_by_source(tape, objective, weights, sources, "gradient/") | {
        "output/mean": posterior.mean,
        "output/log_variance": posterior.log_variance,
        "output/latent": posterior.sample(noise),
        "output/decoder_state": bridge(posterior.sample(noise)),
        "loss/kl": tf.reduce_sum(posterior.divergences(noise)) / len(noise),
        "loss/kl_objective": objective,
    }


def feature_columns(case: Arrays, hparams: Hparams, checkpoint: Tf1Checkpoint) -> Tensors:
    """The case is written out as a table's cells first."""
    texts = {
        name: [";".join(row) for row in case[f"input/{name}"].astype(str)]
        for name in ("age", "site", "organ", "tags")
    }
    sizes = {f"size_{n}": part.astype(str) for n, part in enumerate(case["input/size"].T)}
    rows = np.arange(len(case["input/age"]))
    cells = Cells.of("case.npz", rows.tolist(), texts | sizes)
    kinds: dict[str, dict[str, Any]] = {
        "age": {"kind": "buckets", "boundaries": hparams["age_boundaries"]},
        "site": {"kind": "integer", "buckets": hparams["site_buckets"]},
        "organ": {"kind": "category", "categories": hparams["organ_keys"], "separator": ";"},
        "tags": {"kind": "hash", "buckets": hparams["tags_hash_buckets"], "separator": ";"},
    }
    entries, sources = dict[str, Any](), {}
    for name in hparams["column_order"]:
        column, table = name.split("_")[0], f"input_from_feature_columns/{name}/weights"
        if column == "size":
            entries |= {part: {"kind": "number", "standardize": False} for part in sizes}
            continue
        entries[name] = kinds[column] | {"column": column}
        if name.endswith("_embedding"):
            sources[f"{name}/table"] = table
            entries[name]["embedding"] = checkpoint.shapes[table][1]
            entries[name]["combiner"] = hparams.get(f"{column}_combiner", "mean")
    columns = fitted_columns(cells, entries, rows)
    encoded = encoded_rows(ColumnEncoder(columns, "columns"), cells)
    batch = {key: values[:] for key, values in encoded.items()}
    layer = FeatureColumns(layout_of(columns), "columns")
    assign(named_weights(layer), sources, checkpoint)
    return {"output/features": layer(batch), "output/tag_ids": batch["ids_tags_embedding"]}


SYSTEMS = {f.__name__: f for f in (attention_decoder, latent_decoder, feature_columns)}
