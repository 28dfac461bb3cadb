"""Diagnosis, comparison and the HTML report, from run directories alone and without TensorFlow."""
