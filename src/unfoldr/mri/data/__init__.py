"""What a scan is: k-space, its sampling, its images and their place in the patient."""
