"""What makes a wrapper worth keeping. Code decides that, from rollouts."""
