"""Many simulated runs, over seeds, settings and sampled rigs."""
