# Install with: .venv/bin/pre-commit install
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: scripts/lint
        language: system
        pass_filenames: false
        stages: [pre-commit]
      - id: test
        name: tests
        entry: scripts/test
        language: system
        pass_filenames: false
        stages: [pre-push]
