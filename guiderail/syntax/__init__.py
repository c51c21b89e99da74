"""Front ends: a regex, choices, a JSON Schema or a grammar becomes one expression tree."""

import threading

# Front ends are imported on first use, and share modules. Two threads that enter those by different routes
# would wait for each other, and Python then hands one of them a half-loaded module. So hold this to import.
LOADING = threading.RLock()
