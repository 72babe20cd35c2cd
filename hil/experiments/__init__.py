"""What users start: learning, running, identifying, sweeps and the study."""
