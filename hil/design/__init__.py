"""What follows from a task's model, limits and uncertainty, and the certificate."""
