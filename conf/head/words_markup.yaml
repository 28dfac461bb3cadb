# @package _global_
# The decoder of im2latex. The original also has model.head.teacher_forcing=false.
defaults:
  - /shared/word_head
  - override /loss: vqa_words
  - _self_

model:
  head:
    variant: markup
