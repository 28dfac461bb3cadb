function drawBaseline() {}
