# This target is neither reachable nor calibrated, so a run spends no time on measuring latency.
UNTIMED = {"target": "raspberry-pi-4", "device": "cpu"}
