"""Trains a model: `python src/train.py model=vqa_recurrent`. See `--help`."""

import sys

from normscope.commands.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
