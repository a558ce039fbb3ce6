"""Which GPUs a machine has, which of them a probe needs, and who holds each."""
