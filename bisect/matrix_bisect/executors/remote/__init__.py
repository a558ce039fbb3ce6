"""What every executor needs that runs probes on another machine."""
