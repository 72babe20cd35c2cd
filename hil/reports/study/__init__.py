"""The study's page, picture and tables."""
