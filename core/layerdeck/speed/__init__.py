"""The speed estimate.

Generating a token is bound by memory: its time is the bytes that it reads on each device over that
device's bandwidth, plus fixed costs for each layer and each change of device. `costs` has the
constants and `bandwidth` the bandwidths. `estimate` adds up a token's time, with the expert cache
and with `drafts`, and scales it to match the user's measured runs. `prompt` does so for prompts.

`timing` measures a real load, `records` keeps what was measured, and `prediction` gives a plan's
speeds as those runs correct them.
"""
