# Loaded by itself. Paths carry fingerprints of code and settings, so no other trigger is needed.
rerun-triggers: mtime
rerun-incomplete: true
scheduler: greedy
keep-going: true
show-failed-logs: true
