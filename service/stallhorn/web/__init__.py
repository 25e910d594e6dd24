"""HTTP: ingest, the API, inbound hooks and pages."""
