function drawAgainstSetting() {}
