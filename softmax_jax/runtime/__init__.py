"""The machine: its devices, peers, memory and compiler."""
