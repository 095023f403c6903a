"""The console: pages rendered on the server, and forms that act through the Service."""
