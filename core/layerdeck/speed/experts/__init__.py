"""Which experts a model really uses, and what the engine's expert cache would make of that.

A `trace` holds the experts that each token chose in each layer. `pools` says how a plan's cache is
divided, `policy` is the engine's rule for what stays in a pool, and `replay` runs a trace through
it. Without a trace, `guess` gives the range that other people have measured.

The engine's log calls the room for one expert a slot. Here that is an *expert slot*, since a plain
slot is one of a server's parallel requests.
"""
