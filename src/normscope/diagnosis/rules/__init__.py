"""Rules that read a run's history. docs/diagnosis.md lists their thresholds."""
