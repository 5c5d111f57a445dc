"""The server's rules as plain data and functions, with no database: holds, quota, merges and trust."""
