"""Runs several `train` commands on one cluster, whose workers and servers share this process.

It is started inside a network namespace of its own, and prints each command's refusal, if any.
"""

import json
import os
import subprocess
import sys

from normscope.commands.train import main
from normscope.errors import UserError
from normscope.startup import collect_garbage_less_often, load_tensorflow

PORTS = {"chief": [2222], "worker": [2223, 2224], "ps": [2225, 2226, 2227]}

if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    cluster = {role: [f"127.0.0.1:{port}" for port in ports] for role, ports in PORTS.items()}
    task = {"type": "chief", "index": 0}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    collect_garbage_less_often()
    load_tensorflow()
    import tensorflow as tf

    tf.config.threading.set_inter_op_parallelism_threads(8)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    servers = [
        tf.distribute.Server(cluster, role, index, "grpc")
        for role in ("worker", "ps")
        for index in range(len(cluster[role]))
    ]
    outcomes = {}
    for name, arguments in json.loads(sys.argv[1]).items():
        try:
            outcomes[name] = main(arguments)
        except UserError as error:
            outcomes[name] = str(error)
    print(json.dumps(outcomes), flush=True)
    os._exit(0)  # TensorFlow cannot stop a server.
