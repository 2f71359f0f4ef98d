"""Fit: the search for the fastest placement that fits.

Words used here:

- A *stage* is a layer, or the output. Its *home* is the device that the layer split gives it.
- A stage's *core* (attention, norms, router, KV cache) always goes to its home.
- A *piece* can go to any device: one expert or FFN projection of a layer, a layer's shared
  experts, or the output weights.
- A *reserve* is what a device needs beside weights and cache, mostly its compute buffer.
- A *packing* is a choice of homes with a device for each piece. Its *cost* is the predicted time
  of a token, with a small penalty for each pin and a huge one for each byte that doesn't fit.

From the top down:

1. `for_build` searches in the memory that is free now, and has the door check the result.
   For that, `goals.fit` chooses the settings to try and asks for the best placement at each.
   For a goal of speed, `choice` picks the `levers` from a `rough` version of their `space`,
   within the limits of `pinning`, and `speed_goal` makes the winner exact.
   `changes` describes the result and, if nothing fits, `ways_out` looks for settings that do.
2. `placement` takes the best result, by `ranking`, over the subsets of the devices. It skips those
   that their `bound` rules out, and tries the `plain` slider where a search finds nothing. If
   nothing fits, it searches again as if weights could come from disk; `paging` says if they can.
   For each subset, `rounds` alternates between searching and dry runs. Only the engine knows the
   `reserves`, and they depend on the placement, so each dry run corrects them for the next search.
3. `problem.Problem` turns the plan into numbers, so that the search needs no engine.
4. `search.Search` chooses the `homes`. It tries every split of a small problem. For a large one
   it takes a few guesses from `splits` and moves stages between devices while that helps.
5. `packing.Packing` prices one choice of homes, by placing the pieces greedily.
6. The best few packings are improved: `exchange` swaps pieces between two devices, and `margin`
   places the most doubtful pieces again by branch and bound.
7. `solution.to_plan` writes the winner as a plan: a layer split, a slider value and pins.

`balance` is no part of the search. It cuts the layer split anew when the user moves the slider.
`limits` finds the slider's mark and, by `context`, the longest context of a placement as it is.
`sessions` shares out what `for_build` has put on an NPU.
`refitting` says when Fit has to run again, and `against` compares a plan with llama.cpp's own.
"""
