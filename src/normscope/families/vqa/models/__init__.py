"""The five VQA models, built from one set of blocks."""
