"""The operator console: its web page, its HTTP server and the request handling in the mapper."""
