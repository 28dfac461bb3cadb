"""Runs several `train` commands in one process, which pays for TensorFlow's import once."""

import json
import sys

from normscope.commands.train import main
from normscope.config.option_files import CONF_DIR
from normscope.internals import quick_hydra
from normscope.startup import collect_garbage_less_often

if __name__ == "__main__":
    collect_garbage_less_often()
    quick_hydra.install(CONF_DIR)
    sys.exit(max(main(arguments) for arguments in json.loads(sys.argv[1])))
