"""Files that run an image elsewhere: Compose, Kubernetes, Apptainer, and the verifying Job."""
