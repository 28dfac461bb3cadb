"""Rules that read a run's history. docs/diagnosis.md says how their thresholds were set."""
