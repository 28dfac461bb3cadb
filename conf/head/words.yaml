# @package _global_
# A VQA model writes its answer word by word. shared/word_head.yaml explains the keys.
defaults:
  - /shared/word_head
  - override /loss: vqa_words
  - _self_
