"""The programs that start containers. `protocol.py` is the seam, and `RUNTIMES` in `config/options.py` its table."""
