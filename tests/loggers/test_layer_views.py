"""Which runs have their maps drawn for W&B as they end."""

from unittest.mock import MagicMock

import pytest

from normscope.diagnosis.live import LiveDiagnosis


@pytest.mark.parametrize(
    ("step", "seconds", "is_drawn"), [(199, 59, False), (200, 1, True), (3, 60, True)]
)
def test_only_a_short_run_goes_without_maps(step, seconds, is_drawn, monkeypatch):
    monkeypatch.setattr("normscope.diagnosis.live.diagnose", lambda run: [])
    run, logger = MagicMock(), MagicMock()
    run.state.return_value = {"step": step, "seconds": seconds}
    LiveDiagnosis(run, logger, MagicMock()).conclude()
    logger.write_findings.assert_called_once_with([], announce=False)
    assert logger.write_layer_views.called == is_drawn
