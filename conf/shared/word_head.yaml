# @package _global_
data:
  max_answer_words: 20

model:
  head:
    _target_: normscope.families.vqa.models.word_head.WordSettings
    variant: legacy
    hidden_dim: 128  # Of the LSTM.
    embedding_dim: 32
    memory_dim: 32  # Regions and question words are projected to this width, to be attended to.
    num_heads: 1
    initial_attention: false  # Reads the memory once before the first word.
    peepholes: false
    teacher_forcing: true  # False feeds the model its own best word in training too.
    dropout: ${model.dropout}  # Before the logits.
    memory_dropout: 0.0  # Of the regions and question words that it attends to.
    spec:
      rules:
        memory_dropout: {ge: 0, lt: 1}
        variant: {choices: [legacy, markup]}
        hidden_dim: {ge: 1}
        embedding_dim: {ge: 1}
        memory_dim: {ge: 2}
        num_heads: {ge: 1}
        dropout: {type: float, ge: 0, lt: 1}
  spec:
    gives: [word_logits, words]
