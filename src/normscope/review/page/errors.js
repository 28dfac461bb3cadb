function drawErrors() {}
