"""Any Keras model, on arrays, tables or a tf.data pipeline, with ready-made losses and metrics."""
