"""One reader for each way in which people write down an environment: locks, pastes and CI logs."""
