# @package data
image_size: [128, 128]  # Height and width. The whole image is resized, not cropped.
shift: 0  # Augmentation: the largest move, in pixels.
flip: false  # Augmentation. Wrong for questions about left and right.
blank_images: false  # The question-only baseline.
bit_depth: null  # The bits in use in 16-bit images, such as 12. Null finds it from the files.
skip_bad_images: false  # Leaves out missing and damaged images, instead of refusing them.
validation_fraction: 0.1
validation_by: image
max_question_length: 20
tokenizer: null  # For text_encoder=..., which sets it. By default, the training split's words.
max_words: null
max_answers: null
max_answer_words: null  # For head=words, which sets it.
workers: 1  # Threads that load batches. Results are the same for any number.
spec:
  of_the_loop: [workers]
  takes: [logits|words]
  gives: [image, question, answers, answer_words]
  breakdowns: [answer_type]
  kept: [image_size, bit_depth, max_question_length, blank_images, max_answer_words, columns, tokenizer]
  vocabularies: normscope.families.vqa.vocabularies
  rules:
    workers: {ge: 1, le: 256}
    bit_depth: {type: int, ge: 1, le: 32}
    image_size: {ge: 8, le: 4096, not_empty: true}
    shift: {ge: 0, le: 256}
    validation_fraction: {ge: 0, lt: 1}
    validation_by: {choices: [image, question]}
    test_fraction: {ge: 0, le: 1}
    max_question_length: {ge: 1}
    tokenizer: {type: str, nullable: true, hub_model: true}
    max_words: {type: int, ge: 1, nullable: true}
    max_answer_words: {type: int, ge: 1, nullable: true}
    max_answers: {type: int, ge: 1, nullable: true}
