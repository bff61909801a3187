backend: process  # spawned local processes
count: null  # null fits the cores that this process may use
timeout: 300  # seconds of silence from a worker that fail the run
max_restarts: 3  # times in a row that a lost worker is replaced
