"""The tabs of the dock, one module each, and their base class."""
