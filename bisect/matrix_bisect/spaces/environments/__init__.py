"""Ends that are whole environments: locks, pastes, CI logs or dates."""
