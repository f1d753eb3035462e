"""Results, and the folder that a run is saved in."""
