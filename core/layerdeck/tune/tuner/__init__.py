"""The tuner: the search for the fastest settings, by real runs.

1. `fit.space` combines the values of `fit.levers`, and dry runs discard what has no room.
2. `forecasts` gives each candidate its predicted speeds, with the cache replayed from a trace.
3. `search` loads Fit's choice and then the most promising one, has it measured by `trials`, and
   tells the `surrogate`, which learns how the real speeds differ from the predicted ones. This
   goes on while any candidate may still be faster, and there is time.
4. `judging` measures the winner against the user's plan again, in turns and on other prompts.
5. `threshold` finds how short a prompt must be for the winner to leave it to the CPU.

A `journal` keeps the trials of a search that was cut short. `garbage` checks the replies.
`cache_trial` is a search of its own, between just two plans.
"""
