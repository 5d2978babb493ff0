"""Configuration: the schema of every setting, and loading it from files and keywords."""
