"""Why no existing node takes a pod, and the fix: one module for each kind of cause."""
