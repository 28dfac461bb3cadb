"""The rate of a large float32 matrix product, which no step can beat."""

import sys

import tensorflow as tf

from benchmarks.worker import serve_steps

SIDE = 2048

if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[2]))
    matrix = tf.random.normal([SIDE, SIDE])
    serve_steps(lambda: float((matrix @ matrix)[0, 0]), parameters=0, flops=2 * SIDE**3)
