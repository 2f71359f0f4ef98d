"""The Place view: the slider, the layer map, the lanes, and the details of the plan."""
