# @package _global_
# A VQA model reads its question through a pretrained encoder, in place of its own embedding.
data:
  tokenizer: ${model.text_encoder.weights}
  max_words: null
  max_question_length: 32  # In word pieces, with [CLS] and [SEP].

model:
  text_encoder:
    _target_: normscope.backbones.bert.Bert
    # On Hugging Face. Or a folder with config.json, model.safetensors and tokenizer.json, or null.
    weights: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    frozen: true  # The pretrained weights. Adapters train all the same.
    lora_rank: 0  # Above 0, each block's queries and values get an adapter.
    dropout: 0.1  # Only while some of it trains.
    hidden_dim: 384
    filter_dim: 1536
    num_layers: 6
    num_heads: 12
    max_positions: 512
    norm_epsilon: 1.0e-12
    spec:
      takes: [question]
      rules:
        weights: {type: str, nullable: true}
        lora_rank: {ge: 0}
        dropout: {ge: 0, lt: 1}
        hidden_dim: {ge: 1, multiple_of: num_heads}
        filter_dim: {ge: 1}
        num_layers: {ge: 1}
        num_heads: {ge: 1}
        max_positions: {ge: 1}
        norm_epsilon: {gt: 0}
