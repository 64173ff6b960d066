"""The formats of requests, replies, logs and tables. `apis` and `logs` each have the table of theirs."""
