"""The names in metrics.jsonl, for the code that writes them and the code that reads them.

docs/collections.md says what each one measures.
"""

EXAMPLES_SEEN = "examples_seen"  # The tag of a second axis, in every row.

# Collections. A tag is `<collection>/<name>`, as in f"{NORMS}/{layer}".

# By activation.
NORMS = "norms"
NORMS_SPREAD = "norms_spread"
ACTIVATIONS_ZEROS = "activations_zeros"
RMS = "rms"
CHANGES = "changes"  # These two are of the probe batch.
EFFECTIVE_RANK = "effective_rank"

# By variable.
GRADIENTS = "gradients"
WEIGHTS = "weights"
UPDATES = "updates"
SPECTRAL_NORM = "spectral_norm"
STABLE_RANK = "stable_rank"

# In `collections.names`. The first turns on SPECTRAL_NORM, STABLE_RANK and EFFECTIVE_RANK.
SPECTRA = "spectra"
GRADIENT_NOISE = "gradient_noise"
GEOMETRY = (RMS, CHANGES, SPECTRA, GRADIENT_NOISE)

# By layer.
DEAD_UNITS = "dead_units"
KERNEL_GAIN = "kernel_gain"
KERNEL_SPREAD = "kernel_spread"
INPUTS_RMS = "inputs_rms"
INPUTS_RMS_MAX = "inputs_rms_max"
SATURATION = "saturation"
NORMALIZATION_GAP = "normalization_gap"
ATTENTION_ENTROPY = "attention_entropy"
ATTENTION_LOGIT_MAX = "attention_logit_max"
ATTENTION_AHEAD = "attention_ahead"

# By term of the loss.
LOSSES = "losses"
LOSSES_SAMPLED = "losses_sampled"
LOSSES_CONSTANT = "losses_constant"
LOSSES_FLOOR = "losses_floor"  # Only where even a perfect output has a loss, as for soft targets.

# Only in the row in which a watched run diverged.
BACKWARD_FAULT = "backward_fault"
NON_FINITE_TARGETS = "non_finite_targets"

# The metrics of a validation pass, and those of an epoch of Keras' `fit`.
EVAL = "eval"
EPOCH = "epoch"

# Names under NORMS that mean something to the diagnosis, in whichever model they are collected.
INNER_GRADIENT = "inner_gradient"  # In a step of an optimizer that runs inside the model.
DISPARITY_SPREAD = "disparity/spread"  # A disparity map's deviation over its mean.
EMBEDDING = "embedding"  # A vector that should differ from example to example.

# Single tags. A mean or a maximum is over the steps since the row before.

LOSS = "losses/total"
LOSS_MEAN = "losses_mean/total"
LOSS_MAX = "losses_max/total"
LOSS_MAX_STEP = "losses_max_step/total"
LOSS_MAX_SHARE = "losses_max_share/total"  # That batch's size over the usual one, if it was short.
WEIGHT_DECAY_LOSS = "losses/weight_decay"
AUXILIARY_LOSS = "losses/auxiliary"
EPOCH_LOSS = "epoch/loss"  # The mean over an epoch of Keras' `fit`.
VALIDATION_LOSS = "eval/losses/total"

GRADIENT_NORM = "gradients/global"
GRADIENT_NORM_MAX = "gradients_max/global"
GRADIENT_NORM_MAX_STEP = "gradients_max_step/global"
GRADIENT_NORM_MAX_SHARE = "gradients_max_share/global"  # As for the loss.
WEIGHT_NORM = "weights/global"
NOISE_SCALE = "gradient_noise/global"  # In examples.
NOISE_IS_BOUND = "gradient_noise/is_lower_bound"  # 1 where |G|^2 cannot be told from 0.
SUGGESTED_BATCH_SIZE = "gradient_noise/suggested_batch_size"
USED_BATCH_SIZE = "gradient_noise/used_batch_size"  # The examples in one update.

LEARNING_RATE = "optimizer/learning_rate"
SECOND_LEARNING_RATE = "optimizer/learning_rate_1"  # Of a second optimizer or group.
LOSS_SCALE = "optimizer/loss_scale"
