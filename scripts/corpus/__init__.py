"""Programs with and without bugs, on which `diagnosis_study.py` scores the diagnosis."""
