"""HTTP routing, authentication and the OpenAPI document."""
