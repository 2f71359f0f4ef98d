"""The only code that loads llama.cpp. The app runs it in worker processes alone.

Words used here, which are llama.cpp's own except for the last two:

- A *device* is a card or the CPU. A *backend* is an opened device, which computes graphs.
- A *buffer type* makes buffers on one device, and says how many bytes a tensor takes there.
- The *scheduler* cuts a graph of *nodes* into *splits*, one for each run of nodes on a backend.
  To *reserve* is to size the compute buffers for a graph without computing it.
- The *Meta device* stands for all cards in split mode tensor, and gives each a slice of a tensor.
- A *dummy buffer* has no memory behind it.
- A *virtual device* is one of ours, made of callbacks that answer as a real card would.
- A *dry run* loads a model and reserves its graphs on virtual devices, allocating nothing.

From the top down:

1. `worker_main` takes requests from the app, and `jobs` names what it can do.
2. `dry_run` sizes a model. `speculation`, `projector` and `adapters` size its companions, the last
   two with `dummy_buffers`. `vocabulary` compares a draft's tokens with the model's.
3. `loading` makes their models and contexts, with `parameters` set as llama-server sets them.
   `measure` reads the sizes, `log` collects what the engine says, and `shortcuts` saves time.
4. In split mode tensor, `meta` has the weights sliced and `meta_compute` starts a graph. `aborts`
   turns a failed assertion in either into a refusal.
5. `virtual` builds a device, for which `operations` answers the scheduler. `cuda`, `metal` and
   `fusions` hold what those back ends' kernels refuse, take and fuse.
6. `ggml`, `structs` and `nodes` bind ggml's functions, internal structs and graphs.

Real loads are apart from all that: `session` chats through `llama` on the real `devices`, and
`routing` records which experts are chosen.

The emulation is frozen: for a new case, ask the build, add an allowance or say `unknown`. A
"Mirrors" line names the upstream code that a module follows; docs/engine.md says how it is used.
"""
