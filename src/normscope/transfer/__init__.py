"""`normscope transfer`: a study of Taskonomy's tasks, made of ordinary runs."""
