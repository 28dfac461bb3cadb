"""Runs several `train` commands as the chief of one worker and three servers.

It is started inside a network namespace of its own, and prints each command's refusal, if any.
"""

import json
import os
import subprocess
import sys

from cluster import start_task, tf_config

from normscope.commands.train import main
from normscope.config.option_files import CONF_DIR
from normscope.errors import UserError
from normscope.internals import quick_hydra
from normscope.startup import collect_garbage_less_often

COUNTS = {"chief": 1, "worker": 1, "ps": 3}

if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    others = [
        start_task(["hardware.threads=1"], tf_config(COUNTS, role, index))
        for role in ("worker", "ps")
        for index in range(COUNTS[role])
    ]
    os.environ["TF_CONFIG"] = tf_config(COUNTS, "chief", 0)
    collect_garbage_less_often()
    quick_hydra.install(CONF_DIR)
    outcomes = {}
    try:
        for name, arguments in json.loads(sys.argv[1]).items():
            try:
                outcomes[name] = main(arguments)
            except UserError as error:
                outcomes[name] = str(error)
    finally:
        for task in others:
            task.kill()
    print(json.dumps(outcomes), flush=True)
    os._exit(0)
