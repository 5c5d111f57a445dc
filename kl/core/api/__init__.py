"""The server's routes and their messages, declared once for the client, the server and the OpenAPI description."""
