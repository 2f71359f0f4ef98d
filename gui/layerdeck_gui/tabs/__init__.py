"""The tabs under the lanes."""
