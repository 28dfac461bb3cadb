"""`normscope.watch`: hooking `measuring` into a training step that someone else owns."""
