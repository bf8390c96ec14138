"""The service's database: one schema and one set of queries for both SQLite and PostgreSQL."""
