"""Deploy: build and run an archive through a Project API server."""
