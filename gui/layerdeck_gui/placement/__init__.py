"""The slider, the layer map and the lanes."""
