"""The speed estimate.

Generating a token is bound by memory: its time is the bytes that it reads on each device over that
device's bandwidth, plus fixed costs for each layer and each change of device. `bandwidth` has the
bandwidths. `estimate` adds up the time, and scales it to match the user's measured runs.
"""
