"""What to change when a device runs out of memory."""

from normscope.config.schema import Config


def memory_advice(config: Config, replicas: int) -> str:
    shard, slices = config.trainer.batch_size // replicas, config.optimizer.accumulate
    larger = [n for n in range(slices + 1, shard + 1) if not shard % n]
    ways = []
    if larger:
        count = next((n for n in larger if n >= 2 * slices), larger[-1])
        ways.append(
            f"optimizer.accumulate={count}, which takes the same batch {shard // count} examples "
            f"at a time instead of {shard // slices}"
        )
    if config.hardware.precision == "float32":
        ways.append("hardware.precision=mixed_bfloat16")
    ways.append("computing layers again in the backward pass, by keras.RematScope in your model")
    return f"The device ran out of memory. Start again with {'; or '.join(ways)}."
